package porting

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// TestBothServicesAnswerAlike takes each version through an outage of a real upstream. The service runs in virtual
// time, which stands still while it waits on a socket.
func TestBothServicesAnswerAlike(t *testing.T) {
	var status atomic.Int32
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close") // an idle connection would stop the virtual clock
		w.WriteHeader(int(status.Load()))
	}))
	defer upstream.Close()

	const wait, cancel = 0, 1
	script := []int{200, 404, 500, cancel, 500, wait, wait, 500, 500, 500, 200, wait, 500, 200, wait, 200, 404, 500, 200}
	want := []int{200, 404, 502, 502, 502, 502, 502, 502, 503, 502, 503, 200, 404, 502, 200}
	for version, build := range map[string]func(time.Duration, func(name, from, to string)) guard{"before": newBefore, "after": newAfter} {
		for path, name := range map[string]string{"/price": "prices", "/export": "exports"} {
			synctest.Test(t, func(t *testing.T) {
				var changes []string
				var got []int
				service := newService(build(30*time.Second, func(name, _, to string) { changes = append(changes, name+" "+to) }), upstream.URL)
				for _, step := range script {
					if step == wait {
						time.Sleep(31 * time.Second)
						synctest.Wait()
						continue
					}
					ctx, stop := context.WithCancel(t.Context())
					if status.Store(int32(step)); step == cancel {
						stop()
					}
					w := httptest.NewRecorder()
					service.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
					stop()
					got = append(got, w.Code)
				}
				wantChanges := fmt.Sprintf("[%[1]s open %[1]s half-open %[1]s open %[1]s half-open %[1]s closed]", name)
				if !slices.Equal(got, want) || fmt.Sprint(changes) != wantChanges {
					t.Errorf("%s, %s: got %v and %v, want %v and %v", version, path, got, changes, want, wantChanges)
				}
			})
		}
	}
}
