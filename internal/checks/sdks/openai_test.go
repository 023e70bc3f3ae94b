package sdks

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/circuitbreaker/circuitbreaker"
)

type provider struct {
	client openai.Client
	model  string
	cb     *circuitbreaker.CircuitBreaker // with Classify: classifyOpenAI
}

func classifyOpenAI(err error) circuitbreaker.Outcome {
	if reply, ok := errors.AsType[*openai.Error](err); ok && reply.StatusCode < 500 && reply.StatusCode != http.StatusTooManyRequests {
		return circuitbreaker.Success
	}
	return circuitbreaker.Failure
}

func chat(ctx context.Context, providers []provider, params openai.ChatCompletionNewParams, emit func(openai.ChatCompletionChunk)) error {
	var refusals error
	for _, p := range providers {
		permit, err := p.cb.Allow(ctx)
		if err != nil {
			refusals = errors.Join(refusals, err)
			continue
		}
		defer permit.Cancel() // counts only if emit panics
		params.Model = p.model
		stream := p.client.Chat.Completions.NewStreaming(permit.Context(), params)
		defer stream.Close()
		for stream.Next() {
			permit.Answered()
			emit(stream.Current())
		}
		permit.Done(stream.Err())
		return stream.Err()
	}
	return refusals
}

func newProvider(t *testing.T, status int, body string) (provider, *mock) {
	m := newMock(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Retry-After-Ms", "1") // keeps the SDK's pauses short
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
	return providerAt(m), m
}

func providerAt(m *mock) provider {
	client := openai.NewClient(option.WithBaseURL(m.URL), option.WithAPIKey("test"), option.WithHTTPClient(m.Client()))
	return provider{client, "model", circuitbreaker.MustNew(circuitbreaker.Settings{Classify: classifyOpenAI})}
}

var hello = openai.ChatCompletionNewParams{Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hello?")}}

func ask(t *testing.T, providers ...provider) (text string, err error) {
	err = chat(t.Context(), providers, hello, func(chunk openai.ChatCompletionChunk) { text += chunk.Choices[0].Delta.Content })
	return text, err
}

const (
	chunk      = `data: {"choices": [{"delta": {"content": "Hi"}}]}` + "\n\n"
	overloaded = `{"error": {"message": "overloaded"}}`
)

func TestOpenAIFailsOverInAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		body   string
	}{
		"503":                     {http.StatusServiceUnavailable, overloaded},
		"429":                     {http.StatusTooManyRequests, overloaded},
		"an error inside a 200":   {http.StatusOK, "data: " + overloaded + "\n\n"},
		"an error after one word": {http.StatusOK, chunk + "data: " + overloaded + "\n\n"},
	} {
		t.Run(name, func(t *testing.T) {
			first, m := newProvider(t, c.status, c.body)
			second, _ := newProvider(t, http.StatusOK, chunk+chunk+"data: [DONE]\n\n")
			wantOutage(t, first.cb, m, func() error {
				_, err := ask(t, first)
				return err
			})
			if text, err := ask(t, first, second); text != "HiHi" || err != nil {
				t.Errorf("got %q, %v", text, err)
			}
			second.cb.Trip(time.Hour)
			if _, err := ask(t, first, second); !errors.Is(err, circuitbreaker.ErrRejected) {
				t.Errorf("with both down: %v", err)
			}
		})
	}
}

func TestOpenAIBadRequestIsNoFailure(t *testing.T) {
	p, _ := newProvider(t, http.StatusBadRequest, `{"error": {"message": "too long"}}`)
	wantCallersFault(t, p.cb, func() error {
		_, err := ask(t, p)
		return err
	})
}

func TestOpenAIProbeClosesAtItsFirstWord(t *testing.T) {
	p, _ := newProvider(t, http.StatusOK, chunk)
	p.cb.Trip(time.Nanosecond)
	for p.cb.State() != circuitbreaker.StateHalfOpen {
		time.Sleep(time.Millisecond)
	}
	state := p.cb.State()
	err := chat(t.Context(), []provider{p}, hello, func(openai.ChatCompletionChunk) { state = p.cb.State() })
	if err != nil || state != circuitbreaker.StateClosed {
		t.Errorf("got %v, and at the first word the breaker was %v", err, state)
	}
}

func TestOpenAICallTimeoutEndsTheRequest(t *testing.T) {
	p := providerAt(newMock(t, func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-r.Context().Done():
		case <-time.After(10 * time.Second):
		}
	}))
	p.cb = circuitbreaker.MustNew(circuitbreaker.Settings{Classify: classifyOpenAI, CallTimeout: 50 * time.Millisecond})
	if _, err := ask(t, p); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestOpenAIPanicInEmitIsIgnored(t *testing.T) {
	p, _ := newProvider(t, http.StatusOK, chunk)
	defer func() {
		if v, totals := recover(), p.cb.Snapshot().Totals; v == nil || totals != (circuitbreaker.Counts{Requests: 1, Ignored: 1}) {
			t.Errorf("recovered %v, and the breaker has %+v", v, totals)
		}
	}()
	_ = chat(t.Context(), []provider{p}, hello, func(openai.ChatCompletionChunk) { panic("in the caller") })
}
