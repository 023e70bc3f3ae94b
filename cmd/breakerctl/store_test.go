package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

func TestTopologies(t *testing.T) {
	t.Parallel()
	for kind, open := range map[string]func(*testing.T) site{
		"as typed": func(t *testing.T) site {
			addr := redistest.Start(t).Addr
			return clientSite(t, " REDIS://"+addr+"/3/ ", redis.NewClient(&redis.Options{Addr: addr, DB: 3}), "app:")
		},
		"sentinel": func(t *testing.T) site {
			sentinel, master, _ := redistest.StartSentinel(t)
			where := "redis+sentinel://" + sentinel.Addr + "?master_name=" + redistest.MasterName
			return clientSite(t, where, redis.NewClient(&redis.Options{Addr: master.Addr}), "app:")
		},
		"cluster": func(t *testing.T) site {
			nodes := redistest.StartCluster(t)
			client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[2].Addr}})
			return clientSite(t, "redis+cluster://"+nodes[0].Addr+"?addr="+nodes[1].Addr, client, "app:")
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := open(t)
			cb := s.share("db")
			s.run(3, "force-open", "db")
			s.run(0, "force-open", "db", "--prefix=app:")
			awaitRefusal(t, cb)

			cmd := s.command("show", "db")
			cmd.Env = append(cmd.Env, "BREAKERCTL_PREFIX=app:")
			must(t, cmd.Run())
		})
	}
}

func TestMissingFolder(t *testing.T) {
	t.Parallel()
	s := site{t: t, where: filepath.Join(t.TempDir(), "mistyped")}
	for _, args := range [][]string{{"list"}, {"show", "db"}, {"watch"}, {"reset", "db"}, {"check", "db", "--tcp=DECOY"}} {
		s.expect(4, "mistyped does not exist", args...)
	}
	s.run(2, "trip", "db", "0s", "--create")
	if _, err := os.Stat(s.where); err == nil {
		t.Error("the folder was created")
	}
	s.expect(2, "redis://host:port", "reset", "db", "--create", "--store", "DECOY")
	s.run(0, "reset", "db", "--create")
	s.run(0, "show", "db")

	other := folderSite(t)
	other.run(0, "show", "db", "--store", s.where) // the flag outranks the environment
}

func TestHomeFolder(t *testing.T) {
	home := t.TempDir()
	t.Chdir(t.TempDir())
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	s := site{t: t, where: "~/x"}
	s.run(0, "reset", "db", "--create")
	s.run(0, "show", "db", "--store=~/x/")
	s.run(0, "show", "db", "--store", filepath.Join(home, "x"))
	s.expect(2, "no-such-user is not known", "reset", "db", "--create", "--store=~no-such-user/x")
	s.expect(2, "no shell has expanded", "reset", "db", "--create", "--store=$HOME/x")
	if left, err := os.ReadDir("."); err != nil || len(left) > 0 {
		t.Errorf("the working folder holds %v, %v", left, err)
	}
}

func TestURLWithNoHost(t *testing.T) {
	t.Parallel()
	_, port, _ := strings.Cut(decoy, ":")
	for _, where := range []string{
		"redis://:PORT", "rediss://:secret@:PORT/0", "redis+cluster://:PORT", "redis+sentinel://:PORT?master_name=m", "postgres://u@:PORT/db",
	} {
		site{t: t, where: strings.Replace(where, "PORT", port, 1)}.expect(2, "no host: write it like", "list")
	}
}

func TestTable(t *testing.T) {
	t.Parallel()
	s := postgresSite(t)
	for _, args := range [][]string{{"list"}, {"reset", "db"}, {"list"}} {
		s.expect(4, "the table public.Staging does not exist", append(args, "--table=public.Staging")...)
	}
	s.run(0, "force-open", "db", "--create", "--table=public.Staging")
	s.expect(0, "forced-open", "show", "db", "--table=staging", "--store", strings.Replace(s.where, "postgres:", " PostgreSQL:", 1))
	s.run(3, "show", "db")
	s.expect(2, "a prefix is for Redis", "list", "--prefix=p")
}

func TestBehindAPooler(t *testing.T) {
	t.Parallel()
	requireUnix(t)
	s := site{t: t, where: pgtest.Start(t).StartPooler()}
	s.run(0, "force-open", "backup", `"a\x00\\\xff"`, "--create")
	for range 3 { // each process meets a session that an earlier one has used
		s.expect(75, "skipped, as backup is forced-open", "run", "backup", "--", "true")
		s.expect(0, `"a\x00\\\xff"`, "list")
	}
	s.run(0, "reset", "*")
	s.expect(1, "ran", "run", "backup", "--failures=1", "--", "sh", "-c", "echo ran >&2; false")
	s.expect(75, "skipped, as backup is open", "run", "backup", "--", "true")
}

func TestBadTable(t *testing.T) {
	t.Parallel()
	requireUnix(t)
	s := site{t: t, where: "postgres://DECOY/db"}
	for _, table := range []string{"breakers-prod", "a.b.c", `"breakers"`, strings.Repeat("t", 64), "password=" + secret} {
		for _, args := range [][]string{{"list"}, {"reset", "db", "--create"}, {"run", "db", "--", "true"}} {
			s.expectDiscreet(2, "--table", append([]string{"--table", table, "--store-timeout=1s"}, args...)...)
		}
	}
}

func TestAConnectionStringIsNoFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, where := range []string{
		"DECOY,password=hunter2", "Server=127.0.0.1;Password=hunter2", "Data Source=db; Pwd = hunter2", "DECOY,DECOY",
		"password = hunter2", "user/hunter2@db", "user:hunter2@tcp(DECOY)/app", "./redis.sock,password=a/hunter2",
		`{"password": "hunter2"}`, `"breakers"`, "DECOY/0 hunter2", "%BREAKERS%",
	} {
		s := site{t: t, where: where}
		s.expectDiscreet(2, "the store is no folder", "list")
		s.expectDiscreet(2, "the store is no folder", "reset", "db", "--create")
	}
	if left, err := os.ReadDir("."); err != nil || len(left) > 0 {
		t.Errorf("the working folder holds %v, %v", left, err)
	}

	must(t, os.Mkdir("ann@corp", 0o700))
	for _, where := range []string{"ann@corp", "ann@corp/new", "état 2/my_app-v1.0/"} {
		site{t: t, where: where}.run(0, "reset", "db", "--create")
	}
}

func TestReadingLeavesAFolderAsItWas(t *testing.T) {
	t.Parallel()
	s := site{t: t, where: t.TempDir()}
	s.run(0, "list")
	s.run(3, "show", "db")
	s.run(3, "reset", "db")
	if left, err := os.ReadDir(s.where); err != nil || len(left) > 0 {
		t.Errorf("the folder holds %v, %v", left, err)
	}
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	requireUnix(t)
	dir, err := os.MkdirTemp("", "") // a socket's path must be short
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "redis.sock")
	server := redistest.Start(t, "--unixsocket", socket)
	s := clientSite(t, "unix://"+socket+"?db=2", redis.NewClient(&redis.Options{Addr: server.Addr, DB: 2}), "")
	cb := s.share("db")
	s.run(0, "force-open", "db")
	awaitRefusal(t, cb)
}

func TestStoreFaults(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := serverSite(t, server)
	s.run(0, "reset", "db", "--create")
	watch := s.start("watch")
	watch.await("closed")
	server.Do("FLUSHALL")
	watch.await("gone", "db")

	server.Freeze()
	s.expect(4, "no answer from Redis", "list", "--store-timeout=100ms")
	server.Kill()
	watch.await("breakerctl:")
	s.expect(4, "refused", "list", "--store", s.where+"?max_retries=-1")
}
