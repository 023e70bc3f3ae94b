package breakerhttp_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func frame(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(io.WriteString(w, text))
	w.Close()
	return out.String()
}

// grpcPlaces are the ways to send a status and its message.
var grpcPlaces = map[string]func(w http.ResponseWriter, status, message string){
	"header": func(w http.ResponseWriter, status, message string) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", status)
		w.Header().Set("Grpc-Message", message)
	},
	"trailer": func(w http.ResponseWriter, status, message string) {
		w.Header().Set("Content-Type", "application/grpc+proto")
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", status)
		w.Header().Set(http.TrailerPrefix+"Grpc-Message", message)
	},
	"web": func(w http.ResponseWriter, status, message string) {
		w.Header().Set("Content-Type", "application/grpc-web+proto")
		_, _ = io.WriteString(w, frame(0x80, "grpc-status:"+status+"\r\ngrpc-message:"+message+"\r\n"))
	},
	"web, zipped, after a message that looks like trailers": func(w http.ResponseWriter, status, message string) {
		w.Header().Set("Content-Type", "application/grpc-web")
		_, _ = io.WriteString(w, frame(0, frame(0x80, "grpc-status: 13\r\n"))+frame(0, ""))
		_, _ = io.WriteString(w, frame(0x81, zipped("Grpc-Message: "+message+"\r\nGrpc-Status: "+status+"\r\n")))
	},
}

func TestGRPCStatusCountsWhereverItComes(t *testing.T) {
	for place, send := range grpcPlaces {
		t.Run(place, func(t *testing.T) {
			server := http2.serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				send(w, r.Header.Get("Status"), r.Header.Get("Message"))
			}))
			for answer, want := range map[string]counts{
				"0": success, "5": success, "12": success, "99": success, "x": success,
				"1": failure, "2": failure, "4": failure, "8": failure, "13": failure, "14": failure, "15": failure,
				"8 message%20larger%20than%20max": ignored, "8 message size 9 is larger than configured max 8": ignored,
				"14 message too large": failure,
			} {
				status, message, _ := strings.Cut(answer, " ")
				for _, read := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
					r, req := rigFor(server, settings{}), request(t.Context(), http.MethodPost, server.URL, nil)
					req.Header = http.Header{"Status": {status}, "Message": {message}}
					must(io.ReadAll(read(must(r.Do(req)).Body)))
					if got := r.cb.Snapshot().Totals; got != want {
						t.Errorf("%s: totals are %+v, want %+v", answer, got, want)
					}
				}
			}
		})
	}
}

func TestGRPCFailureAsTheProbeOpensAgain(t *testing.T) {
	for _, place := range []string{"header", "trailer", "web"} {
		r := http2.rig(t, settings{ProbeFailures: 1, OpenTimeout: time.Hour}, func(w http.ResponseWriter, _ *http.Request) {
			grpcPlaces[place](w, "14", "down")
		})
		halfOpen(t, r.cb)
		must(io.ReadAll(iotest.OneByteReader(must(r.get(t.Context())).Body)))
		if outage := r.cb.History(); r.cb.State() != circuitbreaker.StateOpen {
			t.Errorf("%s: %v, after %+v", place, r.cb.State(), outage)
		}
	}
}

func TestClassifySeesTheGRPCStatusAndItsPushback(t *testing.T) {
	var heard *breakerhttp.StatusError
	r := http1.rig(t, settings{Classify: func(err error) circuitbreaker.Outcome {
		errors.As(err, &heard)
		return circuitbreaker.Failure
	}}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Grpc-Retry-Pushback-Ms", "2500")
		grpcPlaces["header"](w, "14", "down")
	})
	must(readAll(must(r.get(t.Context()))))
	if heard == nil || heard.GRPCCode != 14 || heard.RetryAfter() != 2500*time.Millisecond || heard.Error() != "gRPC Unavailable" {
		t.Errorf("Classify heard %#v", heard)
	}
}

func TestOddGRPCWebBodiesArriveUnchanged(t *testing.T) {
	for name, c := range map[string]struct {
		body string
		want counts
	}{
		"huge trailers": {frame(0x80, "grpc-status: 14\r\nx: "+strings.Repeat("a", 1<<20)), failure},
		"no gzip":       {frame(0x81, "grpc-status: 14\r\n"), success},
		"cut short":     {"\x80\xff\xff", success},
	} {
		r := http1.rig(t, settings{}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/grpc-web")
			_, _ = io.WriteString(w, c.body)
		})
		if got := must(readAll(must(r.get(t.Context())))); got != c.body || r.cb.Snapshot().Totals != c.want {
			t.Errorf("%s: got %d bytes, and totals %+v", name, len(got), r.cb.Snapshot().Totals)
		}
	}
}
