package breakerhttp

import (
	"math"
	"net/http"
	"reflect"

	"github.com/circuitbreaker/circuitbreaker"
)

// A requestBody is the upload that a handler reads, through a copy of the server's request.
type requestBody struct {
	upload
	original, inner *http.Request
}

var maxBytesReaderType = reflect.TypeOf(http.MaxBytesReader(nil, nil, 0))

// watchBody gives inner, a copy of r, a body that behaves as r's does.
func watchBody(permit *circuitbreaker.Permit, r, inner *http.Request) *upload {
	b := &requestBody{upload{permit: permit, body: r.Body, caller: r.Context(), declared: r.ContentLength}, r, inner}
	inner.Body = b
	if reflect.TypeOf(r.Body) == maxBytesReaderType {
		// ParseForm lifts its own limit of 10 MB only for a body of this type. The limit of r's still applies.
		inner.Body = http.MaxBytesReader(nil, b, math.MaxInt64)
	}
	return &b.upload
}

// Read passes on trailers that the client did not declare, for which the server gives the original a new map.
func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.upload.Read(p)
	if err != nil && b.inner.Trailer == nil && b.original.Trailer != nil {
		b.inner.Trailer = b.original.Trailer
	}
	return n, err
}
