package main

import (
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

// newGateway sends /NAME/ to the address upstreams[NAME], and shows the breakers at /status.
func newGateway(upstreams map[string]string, logger *slog.Logger) (http.Handler, error) {
	breakers, err := circuitbreaker.NewGroup(circuitbreaker.Settings{CallTimeout: 5 * time.Second, Logger: logger}, 0)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	for name, addr := range upstreams {
		mux.Handle("/"+name+"/", &httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: addr}) },
			Transport: &breakerhttp.Transport{
				Breakers: breakers,
				Key:      func(*http.Request) string { return name }, // easier to read than the default, the address
			},
			ErrorHandler: breakerhttp.ProxyErrorHandler,
		})
	}
	mux.Handle("/status", breakerhttp.StatusHandler(breakers.All()))
	mux.Handle("/{$}", http.RedirectHandler("/status", http.StatusFound))
	return mux, nil
}
