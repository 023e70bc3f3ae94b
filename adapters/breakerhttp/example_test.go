package breakerhttp_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func overloaded(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Retry-After", "30")
	http.Error(w, "the database is away", http.StatusInternalServerError)
}

func ExampleTransport() {
	upstream := httptest.NewServer(http.HandlerFunc(overloaded))
	defer upstream.Close()

	client := &http.Client{Transport: &breakerhttp.Transport{}, Timeout: 10 * time.Second}
	for range 7 {
		resp, err := client.Get(upstream.URL)
		if errors.Is(err, circuitbreaker.ErrOpenState) {
			fmt.Println("refused, and not sent")
		} else if err == nil {
			fmt.Println(resp.Status)
			resp.Body.Close()
		}
	}
	// Output:
	// 500 Internal Server Error
	// 500 Internal Server Error
	// 500 Internal Server Error
	// 500 Internal Server Error
	// 500 Internal Server Error
	// 500 Internal Server Error
	// refused, and not sent
}

func ExampleTransport_settings() {
	upstream := httptest.NewServer(http.HandlerFunc(overloaded))
	defer upstream.Close()

	breakers, err := circuitbreaker.NewGroup(circuitbreaker.Settings{FailureRate: 0.5, CallTimeout: 5 * time.Second}, 0)
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: &breakerhttp.Transport{
		Breakers:  breakers,
		Key:       func(r *http.Request) string { return r.Header.Get("X-Tenant") },
		IsFailure: func(r *http.Response) bool { return r.StatusCode >= 500 },
	}}

	req, _ := http.NewRequest(http.MethodGet, upstream.URL, nil)
	req.Header.Set("X-Tenant", "acme")
	if resp, err := client.Do(req); err == nil {
		resp.Body.Close()
	}
	fmt.Println(breakers.Get("acme").Counts().Failures)
	// Output: 1
}

func ExampleTransport_longPolls() {
	transport := &breakerhttp.Transport{IsLongPoll: func(r *http.Request) bool {
		return r.URL.Query().Has("watch") || breakerhttp.IsLongPoll(r)
	}}

	for _, target := range []string{"/pods", "/pods?watch=1"} {
		fmt.Println(target, transport.IsLongPoll(httptest.NewRequest(http.MethodGet, target, nil)))
	}
	// Output:
	// /pods false
	// /pods?watch=1 true
}

func ExampleMiddleware() {
	mux, reports := http.NewServeMux(), http.HandlerFunc(overloaded)

	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "reports", MaxConcurrent: 100})
	mux.Handle("/reports", breakerhttp.Middleware(cb)(reports))

	var w *httptest.ResponseRecorder
	for range 7 {
		w = httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/reports", nil))
	}
	fmt.Println(w.Code, cb.State())
	// Output: 503 open
}

func ExampleProxyErrorHandler() {
	upstream := httptest.NewServer(http.HandlerFunc(overloaded))
	defer upstream.Close()
	target, _ := url.Parse(upstream.URL)

	proxy := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:    &breakerhttp.Transport{},
		ErrorHandler: breakerhttp.ProxyErrorHandler,
	}

	var w *httptest.ResponseRecorder
	for range 7 {
		w = httptest.NewRecorder()
		proxy.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	}
	fmt.Print(w.Code, " ", w.Body)
	// Output: 503 Service Unavailable
}
