// Breakerctl shows and sets the circuit breakers that a fleet shares through Redis, PostgreSQL or a folder. It also
// guards a job with one, and holds one open while a health check fails. Run "breakerctl --help", or see
// docs/breakerctl.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"

	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
	"github.com/circuitbreaker/circuitbreaker/registry"
)

const description = `Show and set the circuit breakers that a fleet shares. The store is one of:

    /var/lib/breakers                                   a folder
    redis://user:password@host:6379/0                   one server; rediss for TLS
    redis+sentinel://host:26379?master_name=main        Sentinel
    redis+cluster://host:6379?addr=host2:6379           Cluster
    postgres://user:password@host:5432/database         PostgreSQL

Exit codes: 0 done, 1 the check failed, 2 wrong usage, 3 unknown name, 4 the store failed, 5 the breaker is forced, 75 the job was skipped.`

type commandLine struct {
	globals

	List        listCommand        `cmd:"" help:"List every breaker."`
	Show        showCommand        `cmd:"" help:"Show all that is stored about a breaker."`
	Watch       watchCommand       `cmd:"" help:"Print breakers, and then each change, until interrupted."`
	Trip        tripCommand        `cmd:"" help:"Open breakers for a time, after which they recover as usual."`
	ForceOpen   forceOpenCommand   `cmd:"" help:"Refuse every call, until reset."`
	ForceClosed forceClosedCommand `cmd:"" help:"Keep breakers from tripping, until reset."`
	Reset       resetCommand       `cmd:"" help:"Close breakers, lift any force and forget their failures."`
	Check       checkCommand       `cmd:"" help:"Test a TCP address, a URL or a command, and hold a breaker open if it fails."`
	Run         runCommand         `cmd:"" help:"Run a program unless a breaker is open, and count its result."`
}

type globals struct {
	storeFlags
	JSON bool `help:"Print JSON."`
}

func main() {
	logging.Disable() // go-redis's log bypasses complain, and the faults that matter come back as errors

	stoppers := []os.Signal{syscall.SIGTERM}
	if signal.Ignored(os.Interrupt) {
		// A shell starts a script's background job with both ignored, and a job of ours must inherit that. Go has
		// already put a handler in SIGQUIT's place, so SIGINT has to tell.
		signal.Ignore(syscall.SIGQUIT)
	} else {
		stoppers = append(stoppers, os.Interrupt)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stoppers...)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	err := run(ctx, os.Args[1:])
	if errors.Is(err, context.Canceled) {
		err = exitError{errors.New("interrupted"), exitInterrupted}
	}
	if err != nil && !errors.Is(err, errSilent) {
		complain(err)
	}
	os.Exit(exitCode(err))
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	var line commandLine
	parser := kong.Must(&line,
		kong.Name("breakerctl"), kong.Description(description), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Vars{"prefix": redisstore.DefaultPrefix, "table": sqlstore.DefaultTable},
		mapper("string", verbatim), mapper("duration", parseDuration), mapper("name", parseName),
		kong.BindFor(ctx), kong.Bind(&line.globals))
	command, err := parser.Parse(args)
	if err != nil {
		// The parser's errors quote arguments, so the one to show is the one that it finds with the secrets gone.
		concealed := make([]string, len(args))
		for i, arg := range args {
			concealed[i] = conceal(arg)
		}
		_, err = parser.Parse(concealed)
		if err == nil {
			err = errors.New("the arguments are not valid")
		}
		return usagef("%w (see breakerctl --help)", err)
	}
	return command.Run()
}

// mapper has kong read an argument with parse.
func mapper[T any](what string, parse func(typed string) (T, error)) kong.Option {
	return kong.TypeMapper(reflect.TypeFor[T](), kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		token, err := ctx.Scan.PopValue(what)
		if err != nil {
			return err
		}
		value, err := parse(fmt.Sprint(token.Value))
		target.Set(reflect.ValueOf(value))
		return err
	}))
}

// verbatim replaces kong's decoder of strings, which goes through JSON and so alters bytes that are not UTF-8.
func verbatim(typed string) (string, error) { return typed, nil }

// parseDuration reads a duration as a settings file has it.
func parseDuration(typed string) (time.Duration, error) {
	var d registry.Duration
	err := d.UnmarshalText([]byte(typed))
	return time.Duration(d), err
}
