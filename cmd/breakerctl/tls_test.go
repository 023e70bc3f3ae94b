package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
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
	"time"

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

// trust makes the program accept some certificates for the rest of the test, which cannot be a parallel one.
func trust(t *testing.T, certificates ...[]byte) {
	if runtime.GOOS == "windows" || runtime.GOOS == "darwin" {
		t.Skip("the rest is skipped, as this system does not read SSL_CERT_FILE")
	}
	path := filepath.Join(t.TempDir(), "root.pem")
	var text []byte
	for _, der := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	must(t, os.WriteFile(path, text, 0o600))
	t.Setenv("SSL_CERT_FILE", path)
}

// withTLS returns an address on host that leads to addr through TLS.
func withTLS(t *testing.T, config *tls.Config, host, addr string) string {
	listener, err := tls.Listen("tcp", host+":0", config)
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

	trust(t, up.Certificate().Raw)
	s.expect(0, "c is closed: health check passed", "check", "c", "--create", patient, "--url", up.URL)
}

func TestRedisOverTLS(t *testing.T) {
	server, up := redistest.Start(t), newTLSUpstream(t)
	s := serverSite(t, server)
	s.where = "rediss://" + withTLS(t, up.TLS, "127.0.0.1", server.Addr)
	cb := s.share("db")
	s.expect(4, "certificate", "force-open", "db", "--store", s.where+"?max_retries=-1&dialer_retries=1")

	trust(t, up.Certificate().Raw)
	s.run(0, "force-open", "db")
	awaitRefusal(t, cb)
}

func certificateFor(t *testing.T, ip string) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: ip}, IPAddresses: []net.IP{net.ParseIP(ip)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

func TestClusterOverTLS(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("skipped, as it needs several loopback addresses")
	}
	const entry, stranger = "127.0.0.10", "127.0.0.99"
	nodes := redistest.StartCluster(t)
	for _, c := range []struct {
		kind      string
		certified func(host string) string
		code      int
		want      string
	}{
		{"its own", func(host string) string { return host }, 0, "forced-open"},
		{"the URL's host", func(string) string { return entry }, 0, "forced-open"},
		{"another host", func(string) string { return stranger }, 4, "certificate is valid for " + stranger},
	} {
		t.Run(c.kind, func(t *testing.T) {
			var trusted [][]byte
			front := func(host, certified string, node *redistest.Server) string {
				certificate := certificateFor(t, certified)
				trusted = append(trusted, certificate.Certificate[0])
				return withTLS(t, &tls.Config{Certificates: []tls.Certificate{certificate}}, host, node.Addr)
			}
			s := site{t: t, where: "rediss+cluster://" + front(entry, entry, nodes[0]) + "?max_redirects=-1"}
			for i, node := range nodes {
				host := fmt.Sprint("127.0.0.", 11+i)
				_, port, _ := net.SplitHostPort(front(host, c.certified(host), node))
				node.Do("CONFIG", "SET", "cluster-announce-hostname", host, "cluster-announce-port", port, "cluster-preferred-endpoint-type", "hostname")
				eventually(t, "the address is known", func() bool { return strings.Contains(nodes[0].Do("CLUSTER", "SLOTS"), host+"\n"+port) })
			}
			trust(t, trusted...)
			s.expect(c.code, c.want, "force-open", "db", "--create")
		})
	}
}
