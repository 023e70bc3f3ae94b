package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	priceMethod = "/shop.Prices/Get"
	priceLife   = 10 * time.Minute
	maxReceipt  = 1 << 10 // bytes
)

var errDuplicate = errors.New("there is an order with that id")

// handleOrder serves PUT /orders/{id}?item=tea. The client chooses the id, so repeating a request never charges twice.
func (s *service) handleOrder(w http.ResponseWriter, r *http.Request) {
	err := s.place(r.Context(), r.PathValue("id"), r.URL.Query().Get("item"))
	code := http.StatusBadGateway
	switch {
	case err == nil:
		code = http.StatusCreated
	case status.Code(err) == codes.NotFound:
		code = http.StatusNotFound
	case errors.Is(err, errDuplicate):
		code = http.StatusConflict
	case errors.Is(err, errDeclined):
		code = http.StatusPaymentRequired
	case refused(err):
		code = http.StatusServiceUnavailable
	}
	w.WriteHeader(code)
}

// place records the order before it charges the card, so that no charge is without its order. One that stays unpaid
// has to be settled against the providers' statements.
func (s *service) place(ctx context.Context, id, item string) error {
	cents, err := s.price(ctx, item)
	if err != nil {
		return err
	}
	inserted, err := s.db.ExecContext(ctx, `INSERT INTO orders (id, item, cents) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, id, item, cents)
	if err != nil {
		return err
	}
	if n, _ := inserted.RowsAffected(); n == 0 {
		return errDuplicate
	}
	ctx = context.WithoutCancel(ctx) // a client that leaves must not interrupt its payment
	receipt, err := s.breakers.chargeOnce(ctx, s.to.providers, func(ctx context.Context, provider string) (string, error) {
		return charge(ctx, provider, id, cents)
	})
	if refused(err) { // no provider was asked, so the client may use the id again
		_, deleteErr := s.db.ExecContext(essential(ctx), `DELETE FROM orders WHERE id = $1`, id)
		return errors.Join(err, deleteErr)
	}
	if err != nil {
		return err
	}
	if _, err := s.db.ExecContext(essential(ctx), `UPDATE orders SET status = 'paid', receipt = $2 WHERE id = $1`, id, receipt); err != nil {
		// The card has been charged, so even a failure must not tell the client to order again.
		slog.Error("an order is paid, but not marked so", "id", id, "receipt", receipt, "err", err)
	}
	return nil
}

// price treats a cache that fails, or whose breaker refuses, like one that misses.
func (s *service) price(ctx context.Context, item string) (int64, error) {
	key := "price:" + item
	if cents, err := s.cache.Get(ctx, key).Int64(); err == nil {
		return cents, nil
	}
	var cents wrapperspb.Int64Value
	if err := s.prices.Invoke(ctx, priceMethod, wrapperspb.String(item), &cents); err != nil {
		return 0, err
	}
	s.cache.Set(ctx, key, cents.Value, priceLife)
	return cents.Value, nil
}

func charge(ctx context.Context, provider, order string, cents int64) (receipt string, err error) {
	form := url.Values{"order": {order}, "cents": {strconv.FormatInt(cents, 10)}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, provider+"/charges", strings.NewReader(form.Encode()))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		body, err := io.ReadAll(io.LimitReader(resp.Body, maxReceipt))
		return string(body), err
	case http.StatusPaymentRequired:
		return "", errDeclined
	}
	return "", fmt.Errorf("%s answered %s", provider, resp.Status)
}
