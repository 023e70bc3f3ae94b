package breakerhttp_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

func TestBodyThatCannotBeSentIsIgnored(t *testing.T) {
	stream := func(r io.Reader, length int64) func(*http.Request) {
		return func(req *http.Request) { req.Body, req.GetBody, req.ContentLength = io.NopCloser(r), nil, length }
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, spoil := range map[string]func(*http.Request){
			"body fails":               stream(io.MultiReader(strings.NewReader("part"), iotest.ErrReader(errors.New("disk"))), -1),
			"body too short":           stream(strings.NewReader("part"), 100),
			"body too long":            stream(strings.NewReader("too much"), 2),
			"too long, in memory":      func(req *http.Request) { req.ContentLength = 2 },
			"too short, in memory":     func(req *http.Request) { req.ContentLength = 100 },
			"far too short, in memory": func(req *http.Request) { req.ContentLength = 1 << 20 },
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
