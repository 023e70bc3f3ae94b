package statuspage_test

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"
)

// A browser is one tab of headless Chromium, driven by the DevTools protocol over a pair of pipes.
type browser struct {
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	lastID   int
	session  string
}

type object = map[string]any

func startBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	}
	if err != nil || runtime.GOOS == "windows" {
		t.Skip("skipping the status page: it needs chromium on PATH, and a system that passes pipes to it")
	}
	// Not t.TempDir, which fails the test if one of Chromium's children is still writing there.
	profile := must(os.MkdirTemp("", "chromium"))
	t.Cleanup(func() { os.RemoveAll(profile) })
	cmd := exec.Command(path, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe", "--user-data-dir="+profile)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it will not start as root otherwise
	}
	itsInput, commands := pipe(t)
	replies, itsOutput := pipe(t)
	cmd.ExtraFiles = []*os.File{itsInput, itsOutput}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	itsOutput.Close()
	t.Cleanup(func() {
		commands.Close() // which makes it quit
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
	})

	b := &browser{commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	target := send[struct{ TargetID string }](t, b, "Target.createTarget", object{"url": "about:blank"})
	b.session = send[struct{ SessionID string }](t, b, "Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}).SessionID
	return b
}

func pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	return r, w
}

// send runs one command and returns its result. Each message is JSON, ended by a zero byte.
func send[T any](t *testing.T, b *browser, method string, params object) T {
	t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	must(b.commands.Write(append(must(json.Marshal(command)), 0)))
	_ = b.replies.SetReadDeadline(time.Now().Add(2 * patience))
	for {
		message, err := b.reader.ReadString(0)
		if err != nil {
			t.Fatalf("%s: %v", method, err)
		}
		reply := decode[struct {
			ID     int
			Error  *struct{}
			Result T
		}](t, strings.TrimSuffix(message, "\x00"))
		if reply.Error != nil {
			t.Fatalf("%s: %s", method, message)
		}
		if reply.ID == b.lastID {
			return reply.Result
		}
	}
}

type screen struct {
	width, height int
	touch         bool
}

var phone, laptop = screen{390, 844, true}, screen{1024, 600, false}

func (b *browser) emulate(t *testing.T, s screen, timeZone string) {
	send[object](t, b, "Emulation.setDeviceMetricsOverride", object{"width": s.width, "height": s.height, "deviceScaleFactor": 1.5, "mobile": s.touch})
	send[object](t, b, "Emulation.setTouchEmulationEnabled", object{"enabled": s.touch})
	send[object](t, b, "Emulation.setTimezoneOverride", object{"timezoneId": timeZone})
}

func (b *browser) open(t *testing.T, url string) {
	t.Helper()
	b.load(t, "Page.navigate", object{"url": url})
}

// load runs a command that loads a new document, and waits for that page's first report or error status.
func (b *browser) load(t *testing.T, method string, params object) {
	t.Helper()
	b.eval(t, `window.old = true`)
	send[object](t, b, method, params)
	b.await(t, `!window.old && (!report.hidden || problem.textContent.includes("HTTP"))`, "true")
}

// eval returns the value of a JavaScript expression as a string, or the exception.
func (b *browser) eval(t *testing.T, expression string) string {
	t.Helper()
	result := send[struct {
		Result struct{ Value, Description string }
	}](t, b, "Runtime.evaluate", object{"expression": "String(" + expression + ")"}).Result
	return result.Value + result.Description
}

func (b *browser) await(t *testing.T, expression, want string) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		got := b.eval(t, expression)
		if got == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s is %q, want %q", expression, got, want)
		}
	}
}

// awaitText waits for the elements' texts, joined by "|". A no-break space counts as a space, and a line end as " / ".
func (b *browser) awaitText(t *testing.T, selector, want string) {
	t.Helper()
	b.await(t, "[...document.querySelectorAll(`"+selector+"`)].map(e => e.textContent).join('|').replaceAll('\u00a0', ' ').replaceAll('\\n', ' / ')", want)
}

// press takes the name of a key, perhaps after "Shift+".
func (b *browser) press(t *testing.T, key string) {
	const shift = 8
	key, shifted := strings.CutPrefix(key, "Shift+")
	code := map[string]int{"Backspace": 8, "Tab": 9, "Enter": 13}[key]
	for _, kind := range []string{"keyDown", "keyUp"} {
		send[object](t, b, "Input.dispatchKeyEvent", object{
			"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": string(rune(code)), "modifiers": map[bool]int{true: shift}[shifted],
		})
	}
}

func (b *browser) tap(t *testing.T, selector string) {
	point := decode[object](t, b.eval(t, "(e => { e.scrollIntoView(); const r = e.getBoundingClientRect(); "+
		"return JSON.stringify({x: r.x + r.width / 2, y: r.y + r.height / 2}) })(document.querySelector(`"+selector+"`))"))
	send[object](t, b, "Input.dispatchTouchEvent", object{"type": "touchStart", "touchPoints": []object{point}})
	send[object](t, b, "Input.dispatchTouchEvent", object{"type": "touchEnd", "touchPoints": []object{}})
}
