package breakerhttp

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// isMalformed reports whether a round trip failed because net/http would not send the request as it is. One
// user's input, such as a line break in a header, must not open the breaker for all.
func isMalformed(req *http.Request, p progress, err error) bool {
	defer func() { _ = recover() }() // the methods of a typed-nil error may panic
	switch p.stage {
	case unreported:
		// A Base that reports nothing gets here with every error, so net/http has to agree.
		invalid := validate(req)
		return invalid != nil && strings.Contains(err.Error(), invalid.Error())
	case connected:
		return !isLostConnection(err)
	case sent:
		return p.written && hasSmallBody(req) && hasWrongLength(req)
	default:
		return false
	}
}

// validator stops every request that passes net/http's first checks, before it looks for a connection.
var (
	validator = &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return nil, errValid }}
	errValid  = errors.New("valid request")
)

// validate returns the error with which net/http rejects req before it asks for a connection, if it does.
func validate(req *http.Request) error {
	dryRun := req.WithContext(context.Background())
	dryRun.Body = nil
	if _, err := validator.RoundTrip(dryRun); !errors.Is(err, errValid) {
		return err
	}
	return nil
}

// isLostConnection reports whether the upstream ended a connection before the headers could be written to it.
// net/http has two errors for that with no type. Both need the upstream to win a race, so if they are ever reworded,
// the requests that lose it still open the breaker.
func isLostConnection(err error) bool {
	if errors.Is(err, net.ErrClosed) {
		return false // HTTP/1 closes the connection on which it rejected a request, and may report only that
	}
	var network net.Error
	return errors.As(err, &network) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		strings.Contains(err.Error(), "server closed idle connection") ||
		strings.Contains(err.Error(), "client conn could not be established")
}

// hasWrongLength measures a small body, which was sent unwatched.
func hasWrongLength(req *http.Request) bool {
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	defer body.Close()
	n, err := io.Copy(io.Discard, io.LimitReader(body, req.ContentLength+1))
	return err == nil && n != req.ContentLength
}
