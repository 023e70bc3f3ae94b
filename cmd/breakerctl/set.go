package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// setFlags are those of every command that sets a breaker.
type setFlags struct {
	Create bool   `help:"Create the breaker, and the store's folder or table, if missing."`
	Note   string `placeholder:"TEXT" help:"Say why. list and show print it until the breaker next changes."`
}

// open returns a store whose commands carry the note.
func (f setFlags) open(g *globals) (*store, error) {
	note := strings.TrimSpace(f.Note)
	if len(note) > fleet.MaxNoteSize || !utf8.ValidString(note) {
		return nil, usagef("a note is up to %d bytes of UTF-8, and this one has %d bytes", fleet.MaxNoteSize, len(note))
	}
	s, err := g.open(f.Create)
	if err == nil {
		s.admin = s.admin.WithNote(note)
	}
	return s, err
}

// set applies op to the named breakers and prints them. It changes none unless it finds all.
func (f setFlags) set(ctx context.Context, g *globals, given []name, op operation) error {
	s, err := f.open(g)
	if err != nil {
		return err
	}
	names, err := s.resolve(ctx, given, f.Create)
	if err != nil {
		return err
	}
	if f.Create {
		op = creating(op)
	}
	if len(given) > 1 || given[0].isPattern() {
		done, err := s.doEach(ctx, op, names)
		return errors.Join(err, g.print(done))
	}
	status, err := s.do(ctx, op, names[0])
	if err != nil {
		return err
	}
	return g.print(reportOf(status))
}

// doEach goes on past a breaker that cannot be set, but stops when the store fails.
func (s *store) doEach(ctx context.Context, op operation, names []string) (table, error) {
	done := table{}
	var fault error
	for _, name := range names {
		status, err := s.do(ctx, op, name)
		if err == nil {
			done = append(done, reportOf(status))
			continue
		}
		ofOneBreaker := errors.Is(err, fleet.ErrForced) || errors.Is(err, fleet.ErrNewerFormat) || errors.Is(err, fleet.ErrUnknown)
		if !ofOneBreaker {
			fault = err
			break
		}
		fault = cmp.Or(fault, err)
	}
	if fault != nil {
		fault = fmt.Errorf("%d of %d breakers were not set: %w", len(names)-len(done), len(names), fault)
	}
	return done, fault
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

// tripCommand parses its own arguments, as kong allows none after a list.
type tripCommand struct {
	Args []string `arg:"" name:"name-and-duration" help:"Names, or patterns such as 'pay/*', and last how long to stay open, such as 30s or 1h15m. An open period is never shortened."`
	setFlags
}

func (c tripCommand) Run(ctx context.Context, g *globals) error {
	last := len(c.Args) - 1
	if last == 0 {
		return usagef("trip needs a <name> and then a <duration>, as in: trip payments 5m")
	}
	d, err := parseDuration(conceal(c.Args[last]))
	if err != nil {
		return usagef("<duration>: %w", err)
	}
	if d <= 0 {
		return usagef("the duration is %v: it must be positive", d)
	}
	names := make([]name, last)
	for i, arg := range c.Args[:last] {
		if _, err := parseDuration(arg); err == nil && i > 0 {
			return usagef("%s is taken for a name: write the duration as one argument, such as 1h30m", arg)
		}
		names[i], err = parseName(arg)
		if err != nil {
			return usage(err)
		}
	}
	return c.set(ctx, g, names, tripping(d))
}

// targets are the breakers that a command sets.
type targets struct {
	Names []name `arg:"" name:"name" help:"Names as list prints them, or patterns such as 'pay/*'."`
	setFlags
}

type (
	forceOpenCommand   struct{ targets }
	forceClosedCommand struct{ targets }
	resetCommand       struct{ targets }
)

func (c forceOpenCommand) Run(ctx context.Context, g *globals) error {
	return c.set(ctx, g, c.Names, (*fleet.Admin).ForceOpen)
}

func (c forceClosedCommand) Run(ctx context.Context, g *globals) error {
	return c.set(ctx, g, c.Names, (*fleet.Admin).ForceClosed)
}

func (c resetCommand) Run(ctx context.Context, g *globals) error {
	return c.set(ctx, g, c.Names, (*fleet.Admin).Reset)
}
