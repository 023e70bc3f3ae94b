package sdks

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

const procedure = "/shop.Prices/Get"

type empty = emptypb.Empty

// newPricesClient stands in for the constructor that connect-go generates.
func newPricesClient(client connect.HTTPClient, url string, opts ...connect.ClientOption) *connect.Client[empty, empty] {
	return connect.NewClient[empty, empty](client, url+procedure, opts...)
}

func guardConnect(base http.RoundTripper, breakers *circuitbreaker.Group, url string, otherProtocol connect.ClientOption) *connect.Client[empty, empty] {
	httpClient := &http.Client{Transport: &breakerhttp.Transport{Base: base, Breakers: breakers}}
	prices := newPricesClient(httpClient, url, connect.WithGRPC())
	if otherProtocol != nil {
		prices = newPricesClient(httpClient, url, otherProtocol)
	}
	return prices
}

// newPrices returns a call to a server that fails with code: at once, or in a stream after one message.
func newPrices(t *testing.T, protocol connect.ClientOption, streams bool, code connect.Code) (*circuitbreaker.CircuitBreaker, *mock, func() error) {
	fault := connect.NewError(code, errors.New("no prices"))
	handler := connect.NewUnaryHandlerSimple(procedure, func(context.Context, *empty) (*empty, error) { return nil, fault })
	if streams {
		handler = connect.NewServerStreamHandlerSimple(procedure, func(_ context.Context, _ *empty, s *connect.ServerStream[empty]) error {
			return errors.Join(s.Send(new(empty)), fault)
		})
	}
	m, breakers := newMock(t, handler.ServeHTTP), newGroup(t, circuitbreaker.Settings{})
	prices := guardConnect(m.Client().Transport, breakers, m.URL, protocol)
	return breakers.Get(m.URL), m, func() error {
		if !streams {
			_, err := prices.CallUnary(t.Context(), connect.NewRequest(new(empty)))
			return err
		}
		stream, err := prices.CallServerStream(t.Context(), connect.NewRequest(new(empty)))
		if err != nil {
			return err
		}
		defer stream.Close()
		for stream.Receive() {
			_ = stream.Msg()
		}
		return stream.Err()
	}
}

func TestConnect(t *testing.T) {
	for name, c := range map[string]struct {
		protocol connect.ClientOption
		streams  bool
	}{
		"gRPC":            {nil, false},
		"gRPC stream":     {nil, true},
		"gRPC-Web":        {connect.WithGRPCWeb(), false},
		"gRPC-Web stream": {connect.WithGRPCWeb(), true},
		"Connect":         {connect.WithClientOptions(), false},
	} {
		t.Run(name, func(t *testing.T) {
			cb, m, call := newPrices(t, c.protocol, c.streams, connect.CodeUnavailable)
			wantOutage(t, cb, m, call)
			if code := connect.CodeOf(call()); code != connect.CodeUnavailable {
				t.Errorf("a refusal has the code %v", code)
			}
			cb, _, call = newPrices(t, c.protocol, c.streams, connect.CodeNotFound)
			wantCallersFault(t, cb, call)
		})
	}
}
