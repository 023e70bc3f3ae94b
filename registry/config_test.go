package registry_test

import (
	"encoding/json"
	"go/version"
	"math"
	"math/rand"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/quick"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/registry"
)

func parse(t testing.TB, text string) (c registry.Config) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		t.Fatal(err)
	}
	return c
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, want one with %q", err, part)
		}
	}
}

// A field that is added to circuitbreaker.Settings fails this test until the registry knows of it.
func TestEverySettingIsWritableOrSurvivesAReload(t *testing.T) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[circuitbreaker.Settings]()) {
		switch field.Name {
		case "Name", "Classify", "ReadyToTrip", "Logger":
			continue
		}
		value := map[string]string{"int": "7", "float64": "0.5", "bool": "true", "Duration": `"7s"`}[field.Type.Name()]
		set := parse(t, `{"defaults": {"`+field.Name+`": `+value+`}}`).Defaults.Apply(circuitbreaker.Settings{})
		for _, other := range reflect.VisibleFields(reflect.TypeOf(set)) {
			if changed := !reflect.ValueOf(set).FieldByIndex(other.Index).IsZero(); changed != (other.Name == field.Name) {
				t.Errorf("setting %s: %s changed is %v", field.Name, other.Name, changed)
			}
		}
		zero, _ := json.Marshal(reflect.Zero(field.Type).Interface())
		if got := parse(t, `{"defaults": {"`+field.Name+`": `+string(zero)+`}}`).Defaults.Apply(set); !reflect.ValueOf(got).IsZero() {
			t.Errorf("%s was not put back to zero: %+v", field.Name, got)
		}
	}
}

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"2s": 2 * time.Second, " 2 S ": 2 * time.Second, "1m 30s": 90 * time.Second, "1.5h": 90 * time.Minute,
		"250MS": 250 * time.Millisecond, "3µs": 3 * time.Microsecond, "0": 0, "5min": 5 * time.Minute,
		" 2 Hours ": 2 * time.Hour, "1d": day, "0.7D": 7 * day / 10, "2 weeks": 14 * day, ".5s": time.Second / 2,
		"+1m": time.Minute, "-1h30m": -90 * time.Minute, "500 milliseconds": time.Second / 2,
		"2562047h47m16.854775807s": math.MaxInt64,
	} {
		d := registry.Duration(1)
		if err := d.UnmarshalText([]byte(text)); err != nil || time.Duration(d) != want {
			t.Errorf("%q is %v, %v, want %v", text, d, err, want)
		}
	}
	for text, cause := range map[string]string{
		"": "a number and a unit", "soon": "a number and a unit", "--1s": "a number and a unit", "1h-5m": "a number and a unit",
		"1 5s": "no unit", "1,5s": "no unit", "1h30": "no unit", "1mo": "unknown unit",
		"9999999h": "too long", "15000w 15000w": "too long", "2562047h47m16.854775808s": "too long",
	} {
		wantError(t, new(registry.Duration).UnmarshalText([]byte(text)), `"`+text+`" is not a duration`, cause, "such as 2s")
	}
}

func TestJSONErrorsNameTheKeyAndTheCause(t *testing.T) {
	// From Go 1.27 on, encoding/json no longer adds the key to the error of a value's own method.
	key := func(name string) string {
		if version.Compare(runtime.Version(), "go1.27") >= 0 {
			return ""
		}
		return name
	}
	for text, parts := range map[string][]string{
		`{"defaults": {"CallTimeout": 2000}}`:         {key("callTimeout"), "2000 is a bare number", "needs a unit"},
		`{"defaults": {"window": "1.5"}}`:             {key("window"), "1.5 is a bare number"},
		`{"defaults": {"rampUp": true}}`:              {key("rampUp"), "not a duration"},
		`{"overrides": {"db": {"slowCall": 2e3}}}`:    {`"db"`, key("slowCall"), "bare number"},
		`{"overrides": {"db": {"calTimeout": "2s"}}}`: {`"db"`, `unknown field "calTimeout"`},
		`{"overrides": [{"name": "db"}]}`:             {"must be a JSON object"},
	} {
		wantError(t, json.Unmarshal([]byte(text), new(registry.Config)), parts...)
	}
}

func TestConfigMarshalsBack(t *testing.T) {
	const text = `{"defaults":{"callTimeout":"2s","dryRun":true},"overrides":{"db":{"callTimeout":"0s","dryRun":false}}}`
	if got, err := json.Marshal(parse(t, text)); string(got) != text {
		t.Errorf("got %s, %v, want %s", got, err, text)
	}
	same := func(defaults, override registry.Settings) bool {
		c := registry.Config{Defaults: defaults, Overrides: registry.Overrides{"db": override}}
		data, err := json.Marshal(c)
		return err == nil && cmp.Equal(c, parse(t, string(data)))
	}
	if err := quick.Check(same, &quick.Config{Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}

func TestOverridesFromTextAddToThoseOfAFile(t *testing.T) {
	const file = `{"overrides": {"db": {"callTimeout": "2s", "maxProbes": 3}, "cache": {"dryRun": true}}}`
	c := parse(t, file)
	before := c
	if err := c.Overrides.UnmarshalText([]byte(`{"db": {"callTimeout": "5s"}, "pay": {"maxProbes": 2}}`)); err != nil {
		t.Fatal(err)
	}
	want := parse(t, `{"overrides": {"db": {"callTimeout": "5s", "maxProbes": 3}, "cache": {"dryRun": true}, "pay": {"maxProbes": 2}}}`)
	if diff := cmp.Diff(want, c) + cmp.Diff(parse(t, file), before); diff != "" {
		t.Error(diff)
	}
}

func TestNullInAnOverrideSetsNothing(t *testing.T) {
	const file = `{"overrides": {"db": {"callTimeout": "2s", "maxProbes": 3, "failureRate": 0.5, "dryRun": true}}}`
	for _, text := range []string{
		`null`, `{"db": null}`, `{"DB": {"callTimeout": null, "maxProbes": null, "failureRate": null, "dryRun": null}}`,
	} {
		c := parse(t, file)
		err := c.Overrides.UnmarshalText([]byte(text))
		if diff := cmp.Diff(parse(t, file), c); diff != "" || err != nil {
			t.Errorf("after %s: %v\n%s", text, err, diff)
		}
	}
}

func TestOverridesMergeHoweverTheNameIsSpelt(t *testing.T) {
	want := parse(t, `{"overrides": {"payments": {"callTimeout": "5s", "maxProbes": 3}}}`)
	for _, name := range []string{"Payments", " payments ", "PAYMENTS/"} {
		c := parse(t, `{"overrides": {"payments": {"callTimeout": "2s", "maxProbes": 3}}}`)
		err := c.Overrides.UnmarshalText([]byte(`{"` + name + `": {"callTimeout": "5s"}}`))
		if diff := cmp.Diff(want, c); diff != "" || err != nil {
			t.Errorf("with %q: %v\n%s", name, err, diff)
		}
	}
	// Within one source, neither spelling comes later.
	wantError(t, want.Overrides.UnmarshalText([]byte(`{"Payments": {}, "payments": {}}`)), `"Payments" and "payments"`)
}
