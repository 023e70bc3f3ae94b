package breakerhttp_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func ExampleStatusHandler() {
	hosts, _ := circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0)
	db := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db"})
	cache := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "cache"})

	admin := http.NewServeMux()
	admin.Handle("/breakers/hosts", breakerhttp.StatusHandler(hosts.All()))
	admin.Handle("/breakers/stores", breakerhttp.StatusHandler(slices.Values([]*circuitbreaker.CircuitBreaker{db, cache})))

	db.ForceOpen()
	w := httptest.NewRecorder()
	admin.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/breakers/stores", nil))
	var status struct{ States map[string]int }
	if err := json.NewDecoder(w.Body).Decode(&status); err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.States)
	// Output: map[closed:1 half-open:0 open:1]
}
