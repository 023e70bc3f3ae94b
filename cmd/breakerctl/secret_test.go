package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

const secret = "hunter2"

func (s site) expectDiscreet(code int, want string, args ...string) {
	s.t.Helper()
	out := s.expect(code, want, args...)
	if strings.Contains(strings.ToLower(out), secret) || code != 0 && strings.Count(out, "breakerctl: ") != 1 {
		s.t.Errorf("%q on %q shows the password, or does not complain once:\n%s", args, s.where, out)
	}
}

func TestNoPasswordFromABadStore(t *testing.T) {
	t.Parallel()
	for where, want := range map[string]string{
		"redis://:hunter2%zz@DECOY":                                   "not a valid URL",
		"redis://user:hunter2":                                        "not a valid URL",
		"redis://:hunter2 x@DECOY":                                    "not a valid URL",
		"redis://DECOY/hunter2@DECOY":                                 "percent-encode",
		"redis://DECOY?hunter2@DECOY":                                 "percent-encode",
		"redis://DECOY#hunter2@DECOY":                                 "percent-encode",
		"redis://:hunter2@DECOY/one":                                  "invalid database number",
		"redis://DECOY/0&password=hunter2":                            "out of place",
		"redis://DECOY/0,pwd=hunter2":                                 "out of place",
		"redis://DECOY,password=hunter2":                              "not a valid URL",
		"redis://password=hunter2,DECOY":                              "out of place",
		"redis://DECOY?db=0,Password=hunter2":                         "out of place",
		"postgres://DECOY/db;Pwd=hunter2":                             "out of place",
		"postgres://DECOY/db?user=u;pwd=hunter2":                      "out of place",
		"jdbc:postgresql://DECOY/db?password=hunter2":                 "the scheme is none of",
		"redis://DECOY?password=x&hunter2":                            "unexpected option: password",
		"reddis://:hunter2@DECOY":                                     "the scheme is none of",
		"redis+ring://:hunter2@DECOY":                                 "the scheme is none of",
		"redis+cluster://:hunter2@DECOY?colour=red":                   "unexpected option: colour",
		"redis+sentinel://:hunter2@DECOY":                             "master_name",
		"redis+sentinel://DECOY?master_name=m&password=x&hunter2&db=": "put the password last",
		"postgres://u:hunter2%zz@DECOY/db":                            "not a valid URL",
		"postgres://u:hunter2":                                        "not a valid URL",
		"postgres://DECOY/hunter2@DECOY/db":                           "percent-encode",
		"postgres://u:hunter2@DECOY/db?sslmode=yes":                   "sslmode is invalid",
		"postgresql://DECOY/db?sslmode=yes&password=hunter2":          "sslmode is invalid",
		"postgres://DECOY/db?password=x&hunter2":                      "put the password last",
		"postgres://DECOY/db?password=hunter2%zz":                     "put the password last",
		"postgres://DECOY/db&password=hunter2":                        "out of place",
		"postgres://DECOY/db?user=u;password=hunter2":                 "out of place",
		"postgres:/u:hunter2@DECOY":                                   "postgres://user@host/database",
		"dbname=app password=hunter2":                                 "postgres://user@host/database",
		"redis:/:hunter2@DECOY":                                       "redis://host:port",
		"user:hunter2@DECOY":                                          "redis://host:port",
	} {
		site{t: t, where: where}.expectDiscreet(2, want, "list")
	}
}

func TestNoPasswordFromUsage(t *testing.T) {
	t.Parallel()
	const url = "redis://:hunter2@DECOY"
	site{t: t, where: url}.expectDiscreet(0, "BREAKERCTL_STORE", "list", "--help", "--store", url)
	s := folderSite(t)
	for want, args := range map[string][]string{
		"unexpected argument redis://xxxxx": {url, "list"},
		"unexpected argument xxxxx":         {"list", "--store", "redis://:a", "hunter2@DECOY"},
		"unexpected argument Pwd=xxxxx":     {"list", "--store", "Server=db;", "Pwd=hunter2"},
		"unknown flag --stor":               {"list", "--stor=" + url},
		"unknown flag":                      {"list", "--store:" + url},
		"unknown flag --password":           {"list", "--password", secret},
		"--store-timeout":                   {"list", "--store-timeout", url},
		"--json":                            {"list", "--json=" + url},
		"<duration>":                        {"trip", "db", "http://DECOY/?key=hunter2"},
		"--tcp":                             {"check", "db", "--tcp", "hunter2@DECOY"},
		"--url: not a valid":                {"check", "db", "--url", "http://u:hunter2%@DECOY"},
		"http://xxxxx is not a program":     {"check", "db", "http://u:hunter2@DECOY"},
		"mysqladmin ... is not a program":   {"check", "db", "--", "mysqladmin -phunter2 ping"},
		"PASS=xxxxx is not a program":       {"check", "db", "--", "PASS=hunter2", "true"},
	} {
		s.expectDiscreet(2, want, args...)
	}
	s.expectDiscreet(3, "redis://xxxxx: the store has no", "show", url)
}

func TestNoPasswordFromRedis(t *testing.T) {
	t.Parallel()
	guarded := redistest.Start(t, "--requirepass", secret)
	s := site{t: t, where: "redis://:" + secret + "@" + guarded.Addr + "?max_retries=-1"}
	s.expectDiscreet(0, "closed", "reset", "db", "--create")
	s.expectDiscreet(4, "WRONGPASS", "list", "--store", "redis://:"+secret+"x@"+guarded.Addr)

	quoting := redistest.Start(t, "--rename-command", "HELLO", "", "--rename-command", "AUTH", "")
	s.expectDiscreet(4, "unknown command", "list", "--store", "redis://:"+secret+"@"+quoting.Addr)

	guarded.Kill()
	if out := s.expect(4, "refused", "list"); strings.Count(out, "\n") != 1 || strings.Contains(out, secret) {
		t.Errorf("go-redis's log is not off, or the password shows:\n%s", out)
	}
}

func TestNoPasswordFromPostgreSQL(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s := site{t: t, where: "postgres://nobody:" + secret + "@" + server.Addr + "/postgres"}
	s.expectDiscreet(4, `"nobody"`, "list")
	s.expectDiscreet(4, `"nobody"`, "reset", "db", "--create", "--store", "postgres://"+server.Addr+"/postgres?user=nobody&password="+secret)
	s.expectDiscreet(4, `"nobody"`, "list", "--store", "postgres://nobody:"+secret+"==@"+server.Addr+"/postgres?options=-c%20work_mem%3D1MB")
	server.Kill()
	s.expectDiscreet(4, "refused", "list")
}

func TestNoPasswordFromACheck(t *testing.T) {
	t.Parallel()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != secret || r.FormValue("key") != secret {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if r.URL.Path == "/garbled" {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "GET "+r.RequestURI+" HTTP/1.1\r\n\r\n")
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	addr := web.Listener.Addr().String()
	s := folderSite(t)
	check := func(want, path string) {
		t.Helper()
		for _, format := range []string{"--json", "--json=false"} {
			s.expectDiscreet(1, want, "check", "api", "--create", format, patient, "--url", "http://u:hunter2@"+addr+path+"?key=hunter2")
		}
	}
	check("HTTP 503", "/")
	check("no valid HTTP response", "/garbled")
	web.Close()
	check("refused", "/")

	requireUnix(t)
	s.expectDiscreet(1, "sh: exit status 7", "check", "api", patient, "--", "sh", "-c", "echo hunter2; echo hunter2 >&2; exit 7")
}
