package config_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caarlos0/env/v11"
	yaml3 "go.yaml.in/yaml/v3"
	yaml4 "go.yaml.in/yaml/v4"

	"github.com/circuitbreaker/circuitbreaker/registry"
)

var sample = registry.Config{
	Defaults: registry.Settings{CallTimeout: new(registry.Duration(2 * time.Second)), DryRun: new(true)},
	Overrides: registry.Overrides{
		"payments": {FailureRate: new(0.25), OpenTimeout: new(registry.Duration(90 * time.Second)), DryRun: new(false)},
		"reports":  {CallTimeout: new(registry.Duration(0)), MaxConcurrent: new(4)},
	},
}

var formats = map[string]struct {
	file   string
	decode func([]byte, any) error // strictly
	encode func(any) ([]byte, error)
}{
	"json": {"breakers.json", func(data []byte, v any) error {
		d := json.NewDecoder(bytes.NewReader(data))
		d.DisallowUnknownFields()
		return d.Decode(v)
	}, json.Marshal},
	"yaml v3": {"breakers.yaml", func(data []byte, v any) error {
		d := yaml3.NewDecoder(bytes.NewReader(data))
		d.KnownFields(true)
		return d.Decode(v)
	}, yaml3.Marshal},
	"yaml v4": {"breakers.yaml", func(data []byte, v any) error {
		return yaml4.Load(data, v, yaml4.WithKnownFields())
	}, yaml4.Marshal},
}

func wantConfig(t *testing.T, got registry.Config, err error, want registry.Config) {
	t.Helper()
	if err != nil || !reflect.DeepEqual(got, want) {
		g, _ := json.Marshal(got)
		w, _ := json.Marshal(want)
		t.Errorf("got %s, %v\nwant %s", g, err, w)
	}
}

func TestFiles(t *testing.T) {
	for name, format := range formats {
		t.Run(name, func(t *testing.T) {
			data, err := os.ReadFile(filepath.Join("testdata", format.file))
			if err != nil {
				t.Fatal(err)
			}
			encoded, err := format.encode(sample)
			if err != nil || !bytes.Contains(encoded, []byte("1m30s")) || bytes.Contains(encoded, []byte("null")) {
				t.Errorf("it marshals to %s, %v", encoded, err)
			}
			for _, text := range [][]byte{data, bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n")), encoded} {
				var got registry.Config
				err := format.decode(text, &got)
				wantConfig(t, got, err, sample)
			}

			for _, fault := range []struct{ old, new, want string }{
				{"2s", "2000", "2000 is a bare number"},
				{"1m30s", "90", "90 is a bare number"},
				{"1m30s", "soon", `"soon" is not a duration`},
				{"defaults", "default", "default"},
				{"callTimeout", "call_timeout", "call_timeout"},
				{"maxConcurrent", "maxConcurent", "maxConcurent"},
			} {
				err := format.decode(bytes.Replace(data, []byte(fault.old), []byte(fault.new), 1), new(registry.Config))
				if err == nil || !strings.Contains(err.Error(), fault.want) {
					t.Errorf("with %s for %s the error is %v", fault.new, fault.old, err)
				}
			}
		})
	}
}

func TestEachKeyIsItsFieldsNameInEveryFormat(t *testing.T) {
	for field := range reflect.TypeFor[registry.Settings]().Fields() {
		key := strings.ToLower(field.Name[:1]) + field.Name[1:] + ",omitempty"
		variable := strings.ToUpper(regexp.MustCompile(`\B[A-Z]`).ReplaceAllString(field.Name, "_$0"))
		if field.Tag.Get("json") != key || field.Tag.Get("yaml") != key || field.Tag.Get("env") != variable {
			t.Errorf("%s has the tag %s", field.Name, field.Tag)
		}
	}
}

func TestTheEnvironmentInsideAProgramsOwnStruct(t *testing.T) {
	parse := func(variables map[string]string) (registry.Config, error) {
		c, err := env.ParseAsWithOptions[struct {
			Breakers registry.Config `envPrefix:"SHOP_"`
		}](env.Options{Environment: variables})
		return c.Breakers, err
	}
	got, err := parse(map[string]string{
		"SHOP_BREAKER_CALL_TIMEOUT": "2s",
		"SHOP_BREAKER_DRY_RUN":      "true",
		"SHOP_BREAKER_RAMP_UP":      "",
		"SHOP_BREAKER_OVERRIDES": `{"payments": {"failureRate": 0.25, "openTimeout": "1m30s", "dryRun": false},
			"reports": {"callTimeout": 0, "maxConcurrent": 4}}`,
	})
	wantConfig(t, got, err, sample)

	for _, fault := range []struct{ variable, value, want string }{
		{"SHOP_BREAKER_CALL_TIMEOUT", "2000", "2000 is a bare number"},
		{"SHOP_BREAKER_OVERRIDES", "db.callTimeout=2s", "must be a JSON object"},
		{"SHOP_BREAKER_OVERRIDES", `{"db": {"timeout": "2s"}}`, `unknown field "timeout"`},
	} {
		if _, err := parse(map[string]string{fault.variable: fault.value}); err == nil || !strings.Contains(err.Error(), fault.want) {
			t.Errorf("with %s=%s the error is %v", fault.variable, fault.value, err)
		}
	}
}

func TestTheEnvironmentChangesSingleSettingsOfAFile(t *testing.T) {
	t.Setenv("BREAKER_DRY_RUN", "false")
	t.Setenv("BREAKER_OVERRIDES", `{"Payments": {"openTimeout": "5s", "failureRate": null}}`)
	breakers := registry.New(nil)
	if err := load(breakers, "testdata/breakers.yaml"); err != nil {
		t.Fatal(err)
	}
	if s := breakers.Breaker("payments").Settings(); s.OpenTimeout != 5*time.Second || s.FailureRate != 0.25 {
		t.Errorf("payments has %+v", s)
	}
	if s := breakers.Breaker("reports").Settings(); s.DryRun || s.MaxConcurrent != 4 {
		t.Errorf("reports has %+v", s)
	}
}

func loadText(t *testing.T, text string) (*registry.Registry, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "breakers")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	breakers := registry.New(nil)
	return breakers, load(breakers, path)
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"":                                   0,
		"# defaults:\n#   callTimeout: 1d\n": 0,
		"\ufeffdefaults:\r\n  callTimeout: 1d\r\n":                               day,
		"---\ndefaults:\n  callTimeout: 1d\n...\n":                               day,
		"\ufeff{\r\n\t\"defaults\": {\r\n\t\t\"callTimeout\":\"1d\"\r\n\t}\r\n}": day,
		"defaults: {callTimeout: 5min}\noverrides: {db: {callTimeout: null}}":    5 * time.Minute,
	} {
		breakers, err := loadText(t, text)
		if got := breakers.Breaker("db").Settings().CallTimeout; got != want || err != nil {
			t.Errorf("%q gives %v, %v, want %v", text, got, err, want)
		}
	}
}

func TestNoPartOfAFileIsIgnored(t *testing.T) {
	for text, want := range map[string]string{
		"defaults: {dryRun: true}\n---\ndefaults: {maxProbes: 2}\n": "2 documents",
		`{"defaults": {"dryRun": true}} {"defaults": {}}`:           "document",
		`{"defaults": {"dryRun": true, "dryRun": false}}`:           "dryRun",
		"defaults: {dryRun: true, maxProbes: 2.5}":                  "2.5",
		"overrides: {db: {dryRun: true}, DB: {maxProbes: 2}}":       `"DB" and "db"`,
	} {
		breakers, err := loadText(t, text)
		if err == nil || !strings.Contains(err.Error(), want) || breakers.Breaker("db").Settings().DryRun {
			t.Errorf("%q: the error is %v, want one with %q and nothing set", text, err, want)
		}
	}
}
