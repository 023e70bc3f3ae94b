package porting

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

var errNotFound = errors.New("no such item")

// A guard is the part of the service that knows about breakers.
type guard interface {
	// price fetches one small answer.
	price(ctx context.Context, fetch func(context.Context) (string, error)) (string, error)
	// export streams a long one.
	export(ctx context.Context, stream func(context.Context) error) error
	refused(error) bool
}

// newService returns a shop front over the catalogue at upstream.
func newService(g guard, upstream string) http.Handler {
	reply := func(w http.ResponseWriter, body string, err error) {
		switch {
		case err == nil:
			_, _ = io.WriteString(w, body)
		case errors.Is(err, errNotFound):
			w.WriteHeader(http.StatusNotFound)
		case g.refused(err):
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			w.WriteHeader(http.StatusBadGateway)
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /price", func(w http.ResponseWriter, r *http.Request) {
		price, err := g.price(r.Context(), func(ctx context.Context) (string, error) { return get(ctx, upstream+"/price") })
		reply(w, price, err)
	})
	mux.HandleFunc("GET /export", func(w http.ResponseWriter, r *http.Request) {
		var all string
		err := g.export(r.Context(), func(ctx context.Context) (err error) {
			all, err = get(ctx, upstream+"/export")
			return err
		})
		reply(w, all, err)
	})
	return mux
}

func get(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return "", errNotFound
	}
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %d", resp.StatusCode)
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
