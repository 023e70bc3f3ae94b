package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start runs the program, and returns the gateway's URL as it was printed.
func start(t *testing.T) string {
	ctx, cancel := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, 0, time.Second, out)
		out.Close()
	}()
	t.Cleanup(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	line, _ := bufio.NewReader(printed).ReadString('\n')
	go func() { _, _ = io.Copy(io.Discard, printed) }()
	url := strings.TrimSuffix(strings.TrimPrefix(line, "Status page: "), "/status\n")
	if !strings.HasPrefix(url, "http://127.0.0.1:") {
		t.Fatalf("printed %q, want an address on loopback", line)
	}
	return url
}

// await asks for url until the answer has that status and contains that text.
func await(t *testing.T, url string, status int, text string) http.Header {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		resp, err := http.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		if resp.StatusCode == status && strings.Contains(string(body), text) {
			return resp.Header
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s answers %d %q, want %d with %q", url, resp.StatusCode, body, status, text)
		}
	}
}

func TestOneUpstreamComesAndGoes(t *testing.T) {
	url := start(t)
	if h := await(t, url+"/stock/", 503, "Service Unavailable"); h.Get("Retry-After") == "" {
		t.Error("the refusal has no Retry-After")
	}
	await(t, url+"/users/", 200, "hello from users")
	await(t, url+"/orders/", 200, "hello from orders")
	await(t, url+"/stock/", 200, "hello from stock")
	await(t, url+"/status?q=stock", 200, `"reason":"recovered"`)
	await(t, url+"/status?q=stock", 200, `"concern":"recovered"`)
	await(t, url+"/status?q=orders", 200, `"whyClosed":"the others are still served"`)
	await(t, url+"/status?q=users", 200, `"trips":0`)
	await(t, url+"/", 200, `"total":3`)
}

func TestBadFlags(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	if err := run(t.Context(), taken.Addr().(*net.TCPAddr).Port, time.Second, io.Discard); err == nil ||
		!strings.Contains(err.Error(), taken.Addr().String()) {
		t.Errorf("with a port that is taken: %v", err)
	}
	if err := run(t.Context(), 0, 0, io.Discard); err == nil || !strings.Contains(err.Error(), "-period") {
		t.Errorf("with no period: %v", err)
	}
}
