//go:build go1.26

package breakerhttp_test

import (
	"net/http"
	"testing"
	"time"
)

func TestTimeoutInTheQueueForAStreamIsIgnored(t *testing.T) {
	server := http2.serveWith(t, http.HandlerFunc(streaming), func(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1} })
	r := rigFor(server, settings{})
	r.base().HTTP2 = &http.HTTP2Config{StrictMaxConcurrentRequests: true}
	defer must(r.get(t.Context())).Body.Close()
	r.Timeout = 250 * time.Millisecond
	r.offer(1, 0, nil)
	wantTotals(t, r.cb, counts{Requests: 2, Ignored: 1})
}
