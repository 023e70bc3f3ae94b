package breakerhttp

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"net/http"
	"net/textproto"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// grpcFaults are the gRPC codes that are a server's own fault.
var grpcFaults = map[int]string{
	1: "Canceled", 2: "Unknown", 4: "DeadlineExceeded", resourceExhausted: "ResourceExhausted", 13: "Internal",
	14: "Unavailable", 15: "DataLoss",
}

const resourceExhausted = 8

// oversized matches how gRPC servers say that one message is over their limit, under the code of an overload. Keep it
// the same as breakergrpc's tooLarge.
var oversized = regexp.MustCompile(`(?i)\b(message|metadata)\b.*(larger than|too large|exceeds .*\bsize|size exceeds)`)

// grpcError returns the error for the Grpc-Status among a response's headers or trailers, or nil if it is no fault.
func grpcError(resp *http.Response, h http.Header) error {
	if len(h["Grpc-Status"]) == 0 {
		return nil
	}
	code, _ := strconv.Atoi(h.Get("Grpc-Status"))
	if grpcFaults[code] == "" {
		return nil
	}
	pushback, _ := parseWait(h.Get("Grpc-Retry-Pushback-Ms"), time.Millisecond)
	err := &StatusError{StatusCode: resp.StatusCode, GRPCCode: code, retryAfter: pushback}
	message, _ := url.PathUnescape(h.Get("Grpc-Message"))
	if code == resourceExhausted && oversized.MatchString(message) {
		return circuitbreaker.Mark(err, circuitbreaker.Ignored)
	}
	return err
}

// A gRPC-Web body is frames, each with a byte of flags and four of length in front. The last one holds the trailers.
const (
	framePrefix    = 5
	compressedFlag = 0x01
	trailerFlag    = 0x80
	maxTrailer     = 64 << 10 // what is kept of that frame; servers send a few hundred bytes
)

// webFrames looks for the trailers in a gRPC-Web body as it is read.
type webFrames struct {
	frame []byte // the prefix of the next frame, or the trailers' frame, as far as it has come
	skip  uint32 // what has yet to come of a message
}

// inTrailer reports whether the messages are over. w may be nil.
func (w *webFrames) inTrailer() bool {
	return w != nil && len(w.frame) > 0 && w.frame[0]&trailerFlag != 0
}

// scan takes the next bytes of the body, and returns the trailers once they are complete.
func (w *webFrames) scan(p []byte) http.Header {
	for len(p) > 0 && len(w.frame) < maxTrailer {
		if w.skip > 0 {
			n := min(w.skip, uint32(len(p)))
			p = p[n:]
			w.skip -= n
			continue
		}
		w.frame = append(w.frame, p[0])
		p = p[1:]
		if len(w.frame) < framePrefix {
			continue
		}
		length := binary.BigEndian.Uint32(w.frame[1:])
		if !w.inTrailer() {
			w.frame, w.skip = w.frame[:0], length
		} else if uint32(len(w.frame)-framePrefix) == min(length, maxTrailer-framePrefix) {
			return parseTrailer(w.frame)
		}
	}
	return nil
}

func parseTrailer(frame []byte) http.Header {
	var text io.Reader = bytes.NewReader(frame[framePrefix:])
	if frame[0]&compressedFlag != 0 {
		unzipped, err := gzip.NewReader(text)
		if err != nil {
			return nil
		}
		text = io.LimitReader(unzipped, maxTrailer)
	}
	h, _ := textproto.NewReader(bufio.NewReader(text)).ReadMIMEHeader() // no empty line ends them, so there is always an error
	return http.Header(h)
}
