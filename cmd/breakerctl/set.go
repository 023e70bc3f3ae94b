package main

import (
	"context"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// A target is the breaker that a command sets.
type target struct {
	Name   name `arg:"" help:"The breaker's name, as list prints it."`
	Create bool `help:"Create the breaker, and the store's folder, if missing."`
}

// apply returns the store as well, for further operations.
func (t target) apply(ctx context.Context, g *globals, op operation) (*store, fleet.Status, error) {
	s, err := g.open(t.Create)
	if err != nil {
		return nil, fleet.Status{}, err
	}
	if t.Create {
		op = creating(op)
	}
	status, err := s.do(ctx, op, t.Name)
	return s, status, err
}

func (t target) set(ctx context.Context, g *globals, op operation) error {
	_, status, err := t.apply(ctx, g, op)
	if err != nil {
		return err
	}
	return g.print(reportOf(status))
}

func creating(op operation) operation {
	return func(a *fleet.Admin, ctx context.Context, name string) (fleet.Status, error) {
		if status, err := a.Create(ctx, name); err != nil {
			return status, err
		}
		return op(a, ctx, name)
	}
}

func tripping(d time.Duration) operation {
	return func(a *fleet.Admin, ctx context.Context, name string) (fleet.Status, error) {
		return a.Trip(ctx, name, d)
	}
}

type (
	tripCommand struct {
		target
		Duration time.Duration `arg:"" help:"How long to stay open, such as 30s or 1h15m. An open period is never shortened."`
	}
	forceOpenCommand   struct{ target }
	forceClosedCommand struct{ target }
	resetCommand       struct{ target }
)

func (c tripCommand) Run(ctx context.Context, g *globals) error {
	if c.Duration <= 0 {
		return usagef("the duration is %v: it must be positive", c.Duration)
	}
	return c.set(ctx, g, tripping(c.Duration))
}

func (c forceOpenCommand) Run(ctx context.Context, g *globals) error {
	return c.set(ctx, g, (*fleet.Admin).ForceOpen)
}

func (c forceClosedCommand) Run(ctx context.Context, g *globals) error {
	return c.set(ctx, g, (*fleet.Admin).ForceClosed)
}

func (c resetCommand) Run(ctx context.Context, g *globals) error {
	return c.set(ctx, g, (*fleet.Admin).Reset)
}
