package rolling

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

const firstRelease = "ce27a40"

// commands has each command in an order in which it changes the state, and the state that it leaves.
var commands = []struct{ name, state string }{
	{"force-open", "open true"}, {"force-closed", "closed true"}, {"reset", "closed false"},
	{"trip", "open false"}, {"reset", "closed false"},
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, dir, program string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, t.Output(), append(os.Environ(), "GOWORK=")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v", program, args, err)
	}
	return out
}

// build returns a folder with the first release's breakerctl, and a worker built on that release.
func build(t *testing.T) string {
	source, bin := t.TempDir(), t.TempDir()
	archive := exec.CommandContext(t.Context(), "git", "archive", "--output", filepath.Join(bin, "source.tar"), firstRelease)
	archive.Dir = filepath.Join("..", "..", "..")
	shallow, _ := exec.CommandContext(t.Context(), "git", "rev-parse", "--is-shallow-repository").Output()
	if out, err := archive.CombinedOutput(); err != nil && os.Getenv("CI") != "" && string(shallow) != "true\n" {
		t.Fatalf("CI is set, so this test must run: %v: %s", err, out)
	} else if err != nil {
		t.Skipf("skipped, as it needs git and commit %s: %v: %s", firstRelease, err, out)
	}
	run(t, source, "tar", "-xf", filepath.Join(bin, "source.tar"))
	must(t, os.CopyFS(filepath.Join(source, "cmd", "breakerctl"), os.DirFS("testdata")))
	run(t, source, "go", "build", "-buildvcs=false", "-o", bin, "./cmd/breakerctl", "./cmd/breakerctl/worker")
	return bin
}

// A deploy is one store, as both releases reach it.
type deploy struct {
	*testing.T
	bin, address string
	store        fleet.Store
}

func TestRollingDeploy(t *testing.T) {
	bin := build(t)
	for name, open := range map[string]func(*testing.T) (string, fleet.Store){
		"folder": func(t *testing.T) (string, fleet.Store) {
			dir := t.TempDir()
			store, err := filestore.New(dir)
			must(t, err)
			return dir, store
		},
		"redis": func(t *testing.T) (string, fleet.Store) {
			address := redistest.Start(t).Addr
			client := redis.NewClient(&redis.Options{Addr: address})
			t.Cleanup(func() { client.Close() })
			return "redis://" + address, redisstore.New(client, redisstore.Options{})
		},
	} {
		for scene, play := range map[string]func(deploy){
			"what was stored opens whole":       storedOpensWhole,
			"old commands bind new processes":   oldCommandsBind,
			"new commands bind old processes":   newCommandsBind,
			"a late command is not fought over": lateCommandSettles,
		} {
			t.Run(name+"/"+scene, func(t *testing.T) {
				address, store := open(t)
				play(deploy{t, bin, address, store})
			})
		}
	}
}

func (d deploy) oldCtl(command, name string, more ...string) []byte {
	d.Helper()
	if command == "trip" {
		more = append(more, "1h")
	}
	return run(d.T, "", filepath.Join(d.bin, "breakerctl"), append([]string{"--store", d.address, "--json", command, name}, more...)...)
}

// oldWorker returns a function that gives a process of the first release a command, and returns its state.
func (d deploy) oldWorker(name string) func(command string) string {
	cmd := exec.CommandContext(d.Context(), filepath.Join(d.bin, "worker"), d.address, name)
	cmd.Stderr = os.Stderr
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	must(d.T, errors.Join(err1, err2, cmd.Start()))
	d.Cleanup(func() { _ = cmd.Wait() }) // the test's context kills it
	answers := bufio.NewScanner(out)
	return func(command string) string {
		if fmt.Fprintln(in, command); !answers.Scan() {
			d.Fatalf("the old process ended before it answered %q", command)
		}
		return answers.Text()
	}
}

// newFleet is today's. Its sync waits until the store has answered.
func (d deploy) newFleet() (f *fleet.Fleet, sync func()) {
	f = fleet.New(d.store, fleet.Options{})
	d.Cleanup(func() { f.Close() })
	return f, func() { fleettest.Eventually(d, "the store", func() bool { return f.Sync(d.Context()) == nil }) }
}

func (d deploy) newBreaker(name string) (cb *circuitbreaker.CircuitBreaker, sync func()) {
	f, sync := d.newFleet()
	cb = circuitbreaker.MustNew(circuitbreaker.Settings{Name: name, ConsecutiveFailures: 3, OpenTimeout: time.Hour})
	must(d.T, f.Share(d.Context(), cb))
	sync()
	return cb, sync
}

func (d deploy) expect(what, got, want string) {
	d.Helper()
	if got != want {
		d.Errorf("%s: the state and force are %q, want %q", what, got, want)
	}
}

func stateOf(cb *circuitbreaker.CircuitBreaker) string {
	s := cb.Snapshot()
	return fmt.Sprint(s.Generation.State, s.Forced)
}

// shown is what both releases can say of a record.
type shown struct {
	State          circuitbreaker.State
	Forced, Manual bool
	By             string
	Since          time.Time
	RetryAt        time.Time `json:"retry_at"`
	Failures       uint64
}

// expectSameView requires that the old breakerctl and today's Admin read s's record alike.
func (d deploy) expectSameView(s fleet.Status) {
	d.Helper()
	var old shown
	must(d.T, errors.Join(s.Err, json.Unmarshal(d.oldCtl("show", s.Name), &old)))
	if now := (shown{s.State, s.Forced, s.Manual, s.By, s.Since.UTC(), s.RetryAt.UTC(), s.Failures}); now != old {
		d.Errorf("%s: the first release shows %+v, and this one %+v", s.Name, old, now)
	}
}

func storedOpensWhole(d deploy) {
	want := map[string]string{"hosts/failing": "closed false", "hosts/failed": "open false"}
	for _, c := range commands[:4] {
		d.oldCtl(c.name, "hosts/"+c.name, "--create")
		want["hosts/"+c.name] = c.state
	}
	for name, failures := range map[string]int{"hosts/failing": 2, "hosts/failed": 3} {
		old := d.oldWorker(name)
		for range failures {
			old("fail")
		}
	}

	all, err := fleet.NewAdmin(d.store).List(d.Context())
	if must(d.T, err); len(all) != len(want) {
		d.Fatalf("listed %+v", all)
	}
	f, sync := d.newFleet()
	hosts, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "hosts", ConsecutiveFailures: 3, OpenTimeout: time.Hour}, 0)
	must(d.T, errors.Join(err, f.ShareGroup(d.Context(), hosts)))
	sync()
	for _, s := range all {
		d.expectSameView(s)
		d.expect(s.Name, stateOf(hosts.Get(filepath.Base(s.Name))), want[s.Name])
	}

	_ = hosts.Get("failing").Run(d.Context(), func(context.Context) error { return errors.New("failed") })
	sync()
	d.expect("after a third failure", stateOf(hosts.Get("failing")), "open false")
}

func oldCommandsBind(d deploy) {
	cb, sync := d.newBreaker("payments")
	old := d.oldWorker("payments")
	for who, give := range map[string]func(string){
		"breakerctl": func(command string) { d.oldCtl(command, "payments") },
		"a process":  func(command string) { old("state"); old(command) },
	} {
		for _, c := range commands {
			_ = cb.Run(d.Context(), func(context.Context) error { return nil }) // so that advice would not move it
			give(c.name)
			sync()
			d.expect(c.name+" by "+who, stateOf(cb), c.state)
		}
	}
}

func newCommandsBind(d deploy) {
	cb, sync := d.newBreaker("payments")
	old, admin := d.oldWorker("payments"), fleet.NewAdmin(d.store).WithNote("a field that the first release lacks")
	trip := func(ctx context.Context, name string) (fleet.Status, error) { return admin.Trip(ctx, name, time.Hour) }
	for _, c := range commands {
		s, err := map[string]func(context.Context, string) (fleet.Status, error){
			"force-open": admin.ForceOpen, "force-closed": admin.ForceClosed, "reset": admin.Reset, "trip": trip,
		}[c.name](d.Context(), "payments")
		must(d.T, err)
		d.expectSameView(s)
		d.expect(c.name+" by an Admin", old("state"), c.state)
	}
	for _, c := range commands {
		sync()
		map[string]func(){
			"force-open": cb.ForceOpen, "force-closed": cb.ForceClosed, "reset": cb.Reset, "trip": func() { cb.Trip(time.Hour) },
		}[c.name]()
		sync()
		d.expect(c.name+" by a process", old("state"), c.state)
	}
}

// lateCommandSettles has a Trip arrive after a later result, which an old process would put back if the Trip kept its
// older version.
func lateCommandSettles(d deploy) {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "payments"})
	cb.Trip(8 * time.Hour)
	time.Sleep(time.Second)
	old := d.oldWorker("payments")
	for range 3 {
		old("fail")
	}
	f, sync := d.newFleet()
	must(d.T, f.Share(d.Context(), cb))
	sync()
	old("state")
	if s, err := fleet.NewAdmin(d.store).Get(d.Context(), "payments"); err != nil || !s.Manual || s.Left < 7*time.Hour {
		d.Errorf("the record is %+v, %v", s, err)
	}
}
