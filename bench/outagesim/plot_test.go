package outagesim

import (
	"flag"
	"image/color"
	"os"
	"path/filepath"
	"testing"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

var plotFolder = flag.String("plot", "", "run TestPlot, which writes outage.png and overload.png into this folder")

// A figure shows each second's calls in one row, in a panel for each contender.
type figure struct {
	file       string
	row        scenario
	contenders []contender
	caption    string
	seconds    int
}

func TestPlot(t *testing.T) {
	if *plotFolder == "" {
		t.Skip("the plots are drawn with -plot")
	}
	figure{
		"outage.png", halfMinute.at(200)[0], []contender{ours, sony},
		"seconds (the upstream is down between the dashed lines)", 100,
	}.write(t)
	figure{
		"overload.png", threefold.row(), []contender{ours, fsLimiter, sony, none},
		"seconds (between the dashed lines, an upstream that can serve 100 calls a second is offered 300)", 160,
	}.write(t)
}

func (f figure) write(t *testing.T) {
	var panels [][]*plot.Plot
	for _, c := range f.contenders {
		panels = append(panels, []*plot.Plot{f.panel(t, c)})
	}
	panels[len(panels)-1][0].X.Label.Text = f.caption
	canvas := vgimg.NewWith(vgimg.UseWH(9*vg.Inch, vg.Length(2+1.5*float64(len(panels)))*vg.Inch), vgimg.UseDPI(110))
	tiles := draw.Tiles{Rows: len(panels), Cols: 1, PadY: 10, PadTop: 6, PadBottom: 6, PadLeft: 6, PadRight: 10}
	for i, line := range plot.Align(panels, tiles, draw.New(canvas)) {
		panels[i][0].Draw(line[0])
	}
	file, err := os.Create(filepath.Join(*plotFolder, f.file))
	check(t, err)
	_, err = vgimg.PngCanvas{Canvas: canvas}.WriteTo(file)
	check(t, err)
	check(t, file.Close())
}

var layers = []struct {
	name   string
	colour color.Color
	fates  []fate
}{
	{"served", color.RGBA{0x00, 0x72, 0xb2, 0xff}, []fate{served}},
	{"failed", color.RGBA{0xd5, 0x5e, 0x00, 0xff}, []fate{failed, givenUp}},
	{"refused", color.RGBA{0xc4, 0xc4, 0xc4, 0xff}, []fate{refused}},
}

func (f figure) panel(t *testing.T, c contender) *plot.Plot {
	calls := series{step: time.Second}
	w := world{contender: c, seed: 1, scale: fullSize, watch: func(r result) {
		r.ended = r.sent // so that each bar is as tall as the calls offered
		calls.add(r)
	}}
	w.play(t, f.row)

	p := plot.New()
	p.Title.Text, p.Y.Label.Text = c.name, "calls a second"
	if c.key != none.key {
		p.Title.Text += ", default settings"
	}
	var below *plotter.BarChart
	for _, layer := range layers {
		heights := make(plotter.Values, f.seconds)
		for second := range heights {
			for _, fate := range layer.fates {
				heights[second] += float64(calls.intervals[second].fates[fate])
			}
		}
		bars, err := plotter.NewBarChart(heights, 440/vg.Length(f.seconds))
		check(t, err)
		bars.Color, bars.LineStyle.Width = layer.colour, 0
		if below != nil {
			bars.StackOn(below)
		}
		below, bars.XMin = bars, 0.5
		p.Add(bars)
		p.Legend.Add(layer.name, bars)
	}
	for _, edge := range w.trouble {
		line, err := plotter.NewLine(plotter.XYs{{X: edge.Seconds()}, {X: edge.Seconds(), Y: 1.3 * f.row.rate}})
		check(t, err)
		line.Dashes = []vg.Length{4, 3}
		p.Add(line)
	}
	p.Y.Tick.Marker = plot.ConstantTicks{{Value: 0, Label: "0"}, {Value: 100, Label: "100"}, {Value: 200, Label: "200"}, {Value: 300, Label: "300"}}
	p.Legend.Top, p.X.Min, p.X.Max = true, 0, 1.14*float64(f.seconds)
	return p
}
