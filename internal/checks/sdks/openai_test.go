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
	client := openai.NewClient(option.WithBaseURL(m.URL), option.WithAPIKey("test"), option.WithHTTPClient(m.Client()))
	return provider{client, "model", circuitbreaker.MustNew(circuitbreaker.Settings{Classify: classifyOpenAI})}, m
}

func ask(t *testing.T, providers ...provider) (text string, err error) {
	params := openai.ChatCompletionNewParams{Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hello?")}}
	err = chat(t.Context(), providers, params, func(chunk openai.ChatCompletionChunk) { text += chunk.Choices[0].Delta.Content })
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
