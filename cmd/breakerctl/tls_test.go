package main

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// newTLSUpstream's certificate is for loopback, and is not trusted.
func newTLSUpstream(t *testing.T) *httptest.Server {
	up := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	up.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	up.StartTLS()
	t.Cleanup(up.Close)
	return up
}

// trust makes the program accept up's certificate for the rest of the test, which cannot be a parallel one.
func trust(t *testing.T, up *httptest.Server) {
	if runtime.GOOS == "windows" || runtime.GOOS == "darwin" {
		t.Skip("the rest is skipped, as this system does not read SSL_CERT_FILE")
	}
	path := filepath.Join(t.TempDir(), "root.pem")
	must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: up.Certificate().Raw}), 0o600))
	t.Setenv("SSL_CERT_FILE", path)
}

// withTLS returns an address that leads to addr through TLS.
func withTLS(t *testing.T, config *tls.Config, addr string) string {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	pipe := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			if back, err := net.Dial("tcp", addr); err == nil {
				go pipe(front, back)
				go pipe(back, front)
			}
		}
	}()
	return listener.Addr().String()
}

func TestCheckOverHTTPS(t *testing.T) {
	s, up := folderSite(t), newTLSUpstream(t)
	if out := s.expect(1, "certificate", "check", "a", "--create", patient, "--url", up.URL+"?key=hunter2"); strings.Contains(out, "hunter2") {
		t.Errorf("the query is shown: %s", out)
	}
	plain := "https://" + newUpstream(t).Listener.Addr().String()
	s.expect(1, http.ErrSchemeMismatch.Error(), "check", "b", "--create", patient, "--url", plain)

	trust(t, up)
	s.expect(0, "c is closed: health check passed", "check", "c", "--create", patient, "--url", up.URL)
}

func TestRedisOverTLS(t *testing.T) {
	server, up := redistest.Start(t), newTLSUpstream(t)
	s := serverSite(t, server)
	s.where = "rediss://" + withTLS(t, up.TLS, server.Addr)
	cb := s.share("db")
	s.expect(4, "certificate", "force-open", "db", "--store", s.where+"?max_retries=-1&dialer_retries=1")

	trust(t, up)
	s.run(0, "force-open", "db")
	awaitRefusal(t, cb)
}
