package outagesim

import (
	"image/color"
	"os"
	"testing"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

var fates = []struct {
	name   string
	colour color.Color
}{
	served:  {"served", color.RGBA{0x00, 0x72, 0xb2, 0xff}},
	failed:  {"failed", color.RGBA{0xd5, 0x5e, 0x00, 0xff}},
	refused: {"refused", color.RGBA{0xc4, 0xc4, 0xc4, 0xff}},
}

// plotOutage draws each second's calls in one outage, through our breaker and through gobreaker.
func plotOutage(t *testing.T, path string) {
	panels := [][]*plot.Plot{{panel(t, contenders[0])}, {panel(t, contenders[1])}}
	panels[1][0].X.Label.Text = "seconds (the upstream is down between the dashed lines)"
	canvas := vgimg.NewWith(vgimg.UseWH(9*vg.Inch, 5*vg.Inch), vgimg.UseDPI(110))
	tiles := draw.Tiles{Rows: 2, Cols: 1, PadY: 10, PadTop: 6, PadBottom: 6, PadLeft: 6, PadRight: 10}
	for i, line := range plot.Align(panels, tiles, draw.New(canvas)) {
		panels[i][0].Draw(line[0])
	}
	f, err := os.Create(path)
	check(t, err)
	_, err = vgimg.PngCanvas{Canvas: canvas}.WriteTo(f)
	check(t, err)
	check(t, f.Close())
}

func panel(t *testing.T, c contender) *plot.Plot {
	const seed, seconds, top = 1, 100, 260
	var calls [3][seconds]float64
	halfMinute.play(t, c, seed, 200, func(at time.Duration, f fate, _ bool) {
		if second := at / time.Second; second < seconds {
			calls[f][second]++
		}
	})
	p := plot.New()
	p.Title.Text, p.Y.Label.Text = c.name+", default settings", "calls a second"
	var below *plotter.BarChart
	for f, look := range fates {
		bars, err := plotter.NewBarChart(plotter.Values(calls[f][:]), 4.4)
		check(t, err)
		bars.Color, bars.LineStyle.Width = look.colour, 0
		if below != nil {
			bars.StackOn(below)
		}
		below, bars.XMin = bars, 0.5
		p.Add(bars)
		p.Legend.Add(look.name, bars)
	}
	for _, edge := range halfMinute.timeline(seed) {
		line, err := plotter.NewLine(plotter.XYs{{X: edge.Seconds()}, {X: edge.Seconds(), Y: top}})
		check(t, err)
		line.Dashes = []vg.Length{4, 3}
		p.Add(line)
	}
	p.Y.Tick.Marker = plot.ConstantTicks{{Value: 0, Label: "0"}, {Value: 100, Label: "100"}, {Value: 200, Label: "200"}}
	p.Legend.Top, p.X.Min, p.X.Max = true, 0, seconds+14
	return p
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
