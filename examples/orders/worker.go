package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// takeJob puts the order off for longer than a try takes. So no other worker takes it meanwhile, and one that fails
// goes behind the rest.
const takeJob = `UPDATE orders SET next_try = now() + interval '3 seconds'
WHERE id = (SELECT id FROM orders WHERE status = 'paid' AND next_try <= now() ORDER BY next_try LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING id`

// pollInterval is the pause when the queue is empty or cannot be read.
const pollInterval = 100 * time.Millisecond

// work ships paid orders until ctx ends. It takes none from the queue while the warehouse is down. Customers' calls
// come before its own, at the database too.
func (s *service) work(ctx context.Context) {
	ctx = circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityBackground)
	for s.awaitWarehouse(ctx) == nil {
		var id string
		err := s.db.QueryRowContext(ctx, takeJob).Scan(&id)
		if err == nil {
			err = s.ship(ctx, id)
		} else {
			time.Sleep(pollInterval)
		}
		if err != nil && !errors.Is(err, sql.ErrNoRows) && !refused(err) && ctx.Err() == nil {
			slog.Warn("shipping failed, and will be tried again", "id", id, "err", err)
		}
	}
}

// ship is safe to repeat, as the warehouse makes one shipment for an id.
func (s *service) ship(ctx context.Context, id string) error {
	address, err := url.JoinPath(s.to.warehouse, "shipments")
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, address+"?order="+url.QueryEscape(id), nil)
	if err != nil {
		return err
	}
	resp, err := s.warehouse.Do(req)
	if err != nil {
		return err
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the warehouse answered %s", resp.Status)
	}
	_, err = s.db.ExecContext(essential(ctx), `UPDATE orders SET status = 'shipped' WHERE id = $1`, id)
	return err
}
