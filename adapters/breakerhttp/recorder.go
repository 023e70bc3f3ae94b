package breakerhttp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/circuitbreaker/circuitbreaker"
)

// A recorder wraps a handler's ResponseWriter, to learn how it answers. Handlers look for Flush, Hijack
// and the like by type assertion, so Unwrap alone would not do.
type recorder struct {
	http.ResponseWriter
	call   *circuitbreaker.Permit
	upload *upload // nil for a request without a body

	committed   bool  // the final status is decided
	err         error // what is wrong with that answer
	writeFailed bool
}

func (r *recorder) commit(code int) {
	if r.committed {
		return
	}
	r.committed = true
	if r.err != nil {
		return // reportCause knew better than the status
	}
	if isServerFault(code) {
		r.err = newStatusError(code, r.Header())
	} else if r.err = r.call.Context().Err(); r.err == nil {
		r.call.Answered()
	}
}

func (r *recorder) settle() {
	switch {
	case r.upload.unreadable():
		r.call.Cancel()
	case r.committed:
		r.call.Done(r.err)
	default:
		r.call.Done(r.call.Context().Err())
	}
}

func (r *recorder) clientGone() bool {
	return r.writeFailed || r.upload.unreadable() || r.call.Context().Err() == context.Canceled
}

// reportCause makes every Middleware around w count err in place of the status that is about to be written.
func reportCause(w http.ResponseWriter, err error) {
	for {
		if r, ok := w.(*recorder); ok && !r.committed {
			r.err = err
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return
		}
		w = wrapper.Unwrap()
	}
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *recorder) WriteHeader(code int) {
	r.ResponseWriter.WriteHeader(code) // first, as it panics at a code that is not valid
	if code >= http.StatusOK || code == http.StatusSwitchingProtocols {
		r.commit(code)
	}
}

func (r *recorder) Write(p []byte) (int, error) {
	r.commit(http.StatusOK)
	return r.wrote(r.ResponseWriter.Write(p))
}

func (r *recorder) WriteString(s string) (int, error) {
	r.commit(http.StatusOK)
	return r.wrote(io.WriteString(r.ResponseWriter, s))
}

func (r *recorder) wrote(n int, err error) (int, error) {
	if err != nil {
		r.writeFailed = true
	}
	return n, err
}

// ReadFrom keeps sendfile working for a handler that has set its status, as [http.ServeContent] does. Before that,
// a source that fails at once must leave the status open.
func (r *recorder) ReadFrom(src io.Reader) (int64, error) {
	if r.committed {
		return io.Copy(r.ResponseWriter, src)
	}
	return io.Copy(struct{ io.Writer }{r}, src)
}

func (r *recorder) Flush() { _ = r.FlushError() }

func (r *recorder) FlushError() error {
	err := http.NewResponseController(r.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		r.commit(http.StatusOK)
	}
	return err
}

func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.commit(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}
