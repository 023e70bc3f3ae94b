package breakersql

import (
	"context"
	"errors"

	"github.com/circuitbreaker/circuitbreaker"
)

// runLasting is [run] for a step whose result keeps the step's context, as rows and transactions do. CallTimeout ends
// that context only while the step runs. release is nil without CallTimeout, and must otherwise be called when the
// result has been closed.
func runLasting[T any](ctx context.Context, c *conn, permit *circuitbreaker.Permit, s step[T]) (value T, release func(), err error) {
	timeout := permit.Context()
	if same(timeout, ctx) || timeout.Done() == ctx.Done() {
		value, err = run(ctx, c, permit, timeout, s)
		return value, nil, err
	}
	lasting, cancel := context.WithCancelCause(ctx)
	defer context.AfterFunc(timeout, func() { cancel(timeout.Err()) })()
	if value, err = run(ctx, c, permit, timedOut{lasting}, s); err != nil {
		cancel(nil)
		return value, nil, err
	}
	return value, func() { cancel(nil) }, nil
}

// timedOut makes a context that CallTimeout has cancelled report a passed deadline, which drivers pass on to callers.
type timedOut struct{ context.Context }

func (c timedOut) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}
