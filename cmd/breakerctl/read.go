package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

type listCommand struct{}

func (listCommand) Run(ctx context.Context, g *globals) error {
	s, err := g.open(false)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	statuses, unlisted := s.admin.List(ctx)
	if unlisted != nil && len(statuses) == 0 {
		return unlisted
	}
	var unreadable []error
	reports := make(table, len(statuses))
	for i, status := range statuses {
		reports[i] = reportOf(status)
		if status.Err != nil {
			unreadable = append(unreadable, status.Err)
		}
	}
	if err := g.print(reports); err != nil {
		return err
	}
	if len(unreadable) == 0 {
		return unlisted
	}
	return errors.Join(fmt.Errorf("%d of %d records cannot be read; the first: %w", len(unreadable), len(statuses), unreadable[0]), unlisted)
}

type showCommand struct {
	Name name `arg:"" help:"The breaker's name, as list prints it."`
}

func (c showCommand) Run(ctx context.Context, g *globals) error {
	s, err := g.open(false)
	if err != nil {
		return err
	}
	status, err := s.get(ctx, c.Name)
	if err != nil {
		return err
	}
	return g.print(reportOf(status))
}

type watchCommand struct {
	Names []name `arg:"" optional:"" help:"The breakers to watch; all if none is named."`
}

func (c watchCommand) Run(ctx context.Context, g *globals) error {
	s, err := g.open(false)
	if err != nil {
		return err
	}
	names := make([]string, len(c.Names))
	for i, n := range c.Names {
		if err := s.verify(ctx, n, false); err != nil {
			return err
		}
		names[i] = n.text
	}
	if !g.JSON {
		fmt.Printf(changeFormat, "TIME", heading)
	}
	watching, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err = s.admin.Watch(watching, func(status fleet.Status) {
		if status.Name == "" { // some breakers cannot be listed
			complain(status.Err)
		} else if err := g.print(change{Time: time.Now().UTC(), report: reportOf(status)}); err != nil {
			fail(err)
		}
	}, names...)
	fail(err) // an earlier cause stays
	if ctx.Err() != nil {
		return nil // a signal is how a watch is meant to end
	}
	return context.Cause(watching)
}
