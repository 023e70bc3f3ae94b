package breakerhttp

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	eventStream = "text/event-stream"
	grpcType    = "application/grpc" // which begins the types of gRPC-Web too
	grpcWebType = "application/grpc-web"
)

// hasType reports whether the response's Content-Type begins with prefix.
func hasType(resp *http.Response, prefix string) bool {
	types := resp.Header["Content-Type"]
	return len(types) > 0 && len(types[0]) >= len(prefix) && strings.EqualFold(types[0][:len(prefix)], prefix)
}

// IsLongPoll reports whether a request says that its answer may be long in coming: it accepts text/event-stream,
// or its Prefer header has a wait (RFC 7240).
func IsLongPoll(req *http.Request) bool {
	return acceptsEvents(req) || listsItem(req.Header["Prefer"], "wait")
}

func acceptsEvents(req *http.Request) bool { return listsItem(req.Header["Accept"], eventStream) }

// listsItem looks for a name in a comma-separated header, whatever value or parameters follow it.
func listsItem(values []string, name string) bool {
	return slices.ContainsFunc(values, func(value string) bool {
		for item := range strings.SplitSeq(value, ",") {
			if end := strings.IndexAny(item, ";="); end >= 0 {
				item = item[:end]
			}
			if strings.EqualFold(strings.TrimSpace(item), name) {
				return true
			}
		}
		return false
	})
}

// longWait is so short that even under heavy traffic few calls are within it at once.
const longWait = 50 * time.Millisecond

// A waitTimer runs while a call waits for something other than an answer, such as a free connection or the rest of
// an upload. If that takes longWait, the call's silence says nothing about the upstream.
type waitTimer struct {
	timer atomic.Pointer[time.Timer]
}

// start does nothing if the timer is running.
func (w *waitTimer) start(excuse func()) {
	if w.timer.Load() != nil {
		return
	}
	if timer := time.AfterFunc(longWait, excuse); !w.timer.CompareAndSwap(nil, timer) {
		timer.Stop()
	}
}

func (w *waitTimer) stop() {
	if timer := w.timer.Swap(nil); timer != nil {
		timer.Stop()
	}
}
