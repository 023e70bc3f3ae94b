package breakerhttp_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

func TestCallersFaultsAreIgnored(t *testing.T) {
	stream := func(r io.Reader, length int64) func(*http.Request) {
		return func(req *http.Request) { req.Body, req.GetBody, req.ContentLength = io.NopCloser(r), nil, length }
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, spoil := range map[string]func(*http.Request){
			"body fails":          stream(io.MultiReader(strings.NewReader("part"), iotest.ErrReader(errors.New("disk"))), -1),
			"body too short":      stream(strings.NewReader("part"), 100),
			"body too long":       stream(strings.NewReader("too much"), 2),
			"too long, in memory": func(req *http.Request) { req.ContentLength = 2 },
			"header value":        func(req *http.Request) { req.Header.Set("X-User", "a\nb") },
			"header name":         func(req *http.Request) { req.Header.Set("X User", "a") },
			"trailer":             func(req *http.Request) { req.Trailer = http.Header{"X-Sum": {"a\nb"}} },
			"method":              func(req *http.Request) { req.Method = "NO GOOD" },
		} {
			t.Run(name, func(t *testing.T) {
				r := p.rig(t, settings{}, func(w http.ResponseWriter, r *http.Request) {
					if _, err := io.ReadAll(r.Body); err != nil {
						panic(http.ErrAbortHandler)
					}
					hanging(w, r)
				})
				req := request(t.Context(), http.MethodPost, r.url, strings.NewReader("order"))
				spoil(req)
				if _, err := r.Do(req); err == nil {
					t.Error("no error")
				}
				wantTotals(t, r.cb, ignored)
			})
		}
	})
}

func TestCallersFaultsThatOnlyHTTP1Checks(t *testing.T) {
	for _, spoil := range []func(*http.Request){
		func(req *http.Request) { req.URL.RawQuery = "q=a\nb" },
		func(req *http.Request) { req.ContentLength = 5 },
	} {
		r := http1.rig(t, settings{}, hanging)
		req := request(t.Context(), http.MethodPost, r.url, nil)
		spoil(req)
		if _, err := r.Do(req); err == nil {
			t.Error("no error")
		}
		wantTotals(t, r.cb, ignored)
	}
}

// About once in 4,000 times, net/http reports only that it has closed the connection.
func TestCallersFaultsAreFoundBehindAClosedConnection(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*http.Request)
		want  counts
	}{
		"sound":           {func(*http.Request) {}, failure},
		"sound, streamed": {func(req *http.Request) { req.GetBody = nil }, failure},
		"URL":             {func(req *http.Request) { req.URL.RawQuery = "q=a\nb" }, ignored},
		"URL, streamed":   {func(req *http.Request) { req.URL.RawQuery, req.GetBody = "q=a\nb", nil }, ignored},
		"no body":         {func(req *http.Request) { req.Body = nil }, ignored},
		"too long":        {func(req *http.Request) { req.ContentLength = 2 }, ignored},
	} {
		t.Run(name, func(t *testing.T) {
			transport, cb := stubbed(settings{}, func(r *http.Request) (*http.Response, error) {
				_ = r.Write(io.Discard)
				return nil, &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
			})
			req := request(t.Context(), http.MethodPost, stubURL, strings.NewReader("order"))
			c.spoil(req)
			if _, err := transport.RoundTrip(req); !errors.Is(err, net.ErrClosed) {
				t.Errorf("got %v", err)
			}
			wantTotals(t, cb, c.want)
		})
	}
}

func TestUploadThatFailsAfterTheAnswerIsIgnored(t *testing.T) {
	r := http2.rig(t, settings{}, streaming)
	body, sender := io.Pipe()
	resp := must(r.Post(r.url, "text/plain", body))
	sender.CloseWithError(errors.New("disk"))
	if _, err := readAll(resp); err == nil {
		t.Error("no error")
	}
	wantTotals(t, r.cb, ignored)
}

func TestUpstreamThatDropsAnUploadIsAFailure(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		r := p.rig(t, settings{}, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		endless := readFunc(func(p []byte) (int, error) { return len(p), nil })
		if _, err := r.Post(r.url, "text/plain", endless); err == nil {
			t.Error("no error")
		}
		wantTotals(t, r.cb, failure)
	})
}

func TestReadThatFailsBecauseBaseClosedTheBodyIsNoExcuse(t *testing.T) {
	transport, cb := stubbed(settings{}, func(r *http.Request) (*http.Response, error) {
		r.Body.Close()
		_, err := io.ReadAll(r.Body)
		return nil, errors.Join(errors.New("connection reset"), err)
	})
	body, _ := io.Pipe()
	if _, err := transport.RoundTrip(request(t.Context(), http.MethodPost, stubURL, body)); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
	wantTotals(t, cb, failure)
}

func TestWhoIsToBlameWhenTimeRunsOutInAnUpload(t *testing.T) {
	for sending, want := range map[time.Duration]counts{time.Millisecond: failure, time.Minute: ignored} {
		synctest.Test(t, func(t *testing.T) {
			transport, cb := stubbed(settings{}, func(r *http.Request) (*http.Response, error) {
				hanging(nil, r)
				return nil, r.Context().Err()
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, _ = transport.RoundTrip(request(ctx, http.MethodPost, stubURL, readFunc(func([]byte) (int, error) {
				time.Sleep(sending)
				return 0, io.EOF
			})))
			wantTotals(t, cb, want)
		})
	}
}
