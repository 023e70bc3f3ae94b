package main

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestRidesOutEachOutage(t *testing.T) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler)) // so that -v shows the breakers' log alone
	w := startWorld(t)
	sold := w.orderUntil(t, "tea", http.StatusCreated)
	database, cache, prices := w.breaker(t, "database"), w.breaker(t, "cache"), w.breaker(t, "prices")
	provider, warehouse := w.breaker(t, "payments/"+w.first.url), w.breaker(t, "warehouse")
	if unused := w.breakers.Unused(); len(unused) > 0 {
		t.Errorf("breakers.yaml names no breaker with %v", unused)
	}

	t.Run("bad orders are no outage", func(t *testing.T) {
		for i := range 20 {
			w.orderUntil(t, "unicorn", http.StatusNotFound) // and a miss in the cache
			await(t, "a repeat is turned away", func() bool { return w.put(sold, "tea") == http.StatusConflict })
			await(t, "a card is declined", func() bool {
				return w.put("broke"+strconv.Itoa(i)+time.Now().Format(".150405.000"), "tea") == http.StatusPaymentRequired
			})
		}
		for _, cb := range []*circuitbreaker.CircuitBreaker{database, prices, provider} {
			if s := cb.Snapshot(); s.Trips > 0 || s.Totals.Failures > 5 { // a busy machine may cause a timeout
				t.Errorf("%s took them for failures: %+v", s.Name, s)
			}
		}
	})

	for name, outage := range map[string][2]func(){"killed": {w.redis.Kill, w.redis.Restart}, "frozen": {w.redis.Freeze, w.redis.Thaw}} {
		t.Run("Redis is "+name, func(t *testing.T) {
			before := cache.Snapshot().Totals.Rejected
			outage[0]()
			await(t, "an order is taken without waiting for the cache", func() bool {
				_, code := w.order("tea")
				return code == http.StatusCreated && cache.Snapshot().Totals.Rejected > before
			})
			outage[1]()
			w.awaitRecovery(t, cache)
		})
	}

	t.Run("the prices fail", func(t *testing.T) {
		await(t, "tea is cached", func() bool { w.order("tea"); return w.redis.Do("GET", "price:tea") == "420" })
		w.pricesDown.Store(true)
		w.orderUntil(t, "coffee", http.StatusServiceUnavailable)
		w.orderUntil(t, "tea", http.StatusCreated)
		w.pricesDown.Store(false)
		w.awaitRecovery(t, prices)
	})

	t.Run("the payment providers fail", func(t *testing.T) {
		w.first.down.Store(true)
		if id := w.orderUntil(t, "tea", http.StatusCreated); w.second.heardOf(id) != 1 {
			t.Errorf("order %s was not charged by the second provider", id)
		}
		w.second.down.Store(true)
		refused := w.orderUntil(t, "tea", http.StatusServiceUnavailable)
		w.first.down.Store(false)
		w.second.down.Store(false)
		w.awaitRecovery(t, provider)
		if code := w.put(refused, "tea"); code != http.StatusCreated {
			t.Errorf("an order that no provider could take gets %d when it is repeated", code)
		}
		if id := w.orderUntil(t, "tea", http.StatusCreated); w.first.heardOf(id) != 1 {
			t.Errorf("order %s did not go back to the first provider", id)
		}
	})

	t.Run("the database's breaker opens during a payment", func(t *testing.T) {
		open := func() { database.ForceOpen() }
		w.first.meanwhile.Store(&open)
		defer database.Reset()
		id := w.orderUntil(t, "tea", http.StatusCreated)
		var status string
		check(t, w.db.QueryRowContext(essential(t.Context()), `SELECT status FROM orders WHERE id = $1`, id).Scan(&status))
		if status != "paid" {
			t.Errorf("order %s was charged, and is %s", id, status)
		}
	})

	t.Run("the warehouse fails", func(t *testing.T) {
		w.awaitShipping(t)
		w.shipments.down.Store(true)
		var queued []string
		await(t, "two probes have failed", func() bool {
			queued = append(queued, w.orderUntil(t, "tea", http.StatusCreated))
			outage, _ := warehouse.Outage()
			return outage.Probes > 2
		})
		w.shipments.down.Store(false)
		w.awaitShipping(t)
		for _, id := range queued {
			if w.shipments.heardOf(id) == 0 {
				t.Errorf("order %s was not shipped", id)
			}
		}
		if n := warehouse.Snapshot().Totals.Rejected; n > 0 {
			t.Errorf("the worker took %d jobs only to be refused", n)
		}
	})

	for name, outage := range map[string][2]func(){"killed": {w.postgres.Kill, w.postgres.Restart}, "frozen": {w.postgres.Freeze, w.postgres.Thaw}} {
		t.Run("PostgreSQL is "+name, func(t *testing.T) {
			outage[0]()
			if id := w.orderUntil(t, "tea", http.StatusServiceUnavailable); w.first.heardOf(id) > 0 {
				t.Errorf("order %s was turned away, and charged", id)
			}
			outage[1]()
			w.awaitRecovery(t, database)
		})
	}

	w.awaitShipping(t)
	for _, id := range w.placed {
		if n := w.first.heardOf(id) + w.second.heardOf(id); n > 1 {
			t.Errorf("order %s was charged %d times", id, n)
		}
	}
	page := httptest.NewRecorder()
	w.handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/debug/breakers", nil))
	if !strings.Contains(page.Body.String(), warehouse.Name()) {
		t.Errorf("the status page lacks %s: %s", warehouse.Name(), page.Body)
	}
}

func TestReload(t *testing.T) {
	b, path := newBreakers(nil), filepath.Join(t.TempDir(), "breakers.yaml")
	check(t, b.load("breakers.yaml"))
	cache := b.Breaker("cache")
	for _, c := range []struct {
		file, fault string
		want        time.Duration
	}{
		{"defaults: {calTimeout: 1s}", "calTimeout", 250 * time.Millisecond},
		{"defaults: {callTimeout: 1s}", "", time.Second},
		{"# nothing is set", "", 0},
	} {
		check(t, os.WriteFile(path, []byte(c.file), 0o600))
		if err := b.load(path); (err != nil) != (c.fault != "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("loading %q: %v", c.file, err)
		}
		if got := cache.Settings().CallTimeout; got != c.want {
			t.Errorf("after %q, CallTimeout is %v, want %v", c.file, got, c.want)
		}
	}
}
