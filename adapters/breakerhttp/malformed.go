package breakerhttp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// isMalformed reports whether a round trip failed because net/http would not send the request as it is. One
// user's input, such as a line break in a header, must not open the breaker for all.
func isMalformed(req *http.Request, err error) bool {
	text := fmt.Sprint(err) // which survives a typed-nil error
	dryRun := req.WithContext(context.Background())
	dryRun.Body = nil
	if _, invalid := validator.RoundTrip(dryRun); !errors.Is(invalid, errValid) {
		return strings.Contains(text, invalid.Error()) // another Base may accept what net/http does not
	}
	if hasBody(req) {
		dryRun.ContentLength = 0
	}
	return dryRun.Write(io.Discard) != nil || badHeader.MatchString(text) || hasSmallBody(req) && hasWrongLength(req)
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

// validator stops every request that passes net/http's first checks, before it looks for a connection.
var (
	validator = &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return nil, errValid }}
	errValid  = errors.New("valid request")
)

// badHeader matches the rejections that no dry run shows, most of them HTTP/2's. They have no type, so a test holds
// net/http to these words.
var badHeader = regexp.MustCompile(`invalid (\S+ request header|Host header|request :path|Trailer key)|request header list larger`)
