package main

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestRidesOutTheOutage(t *testing.T) {
	var out strings.Builder
	run(&out, 500*time.Millisecond)
	story := regexp.MustCompile(`(?s)fails.*closed -> open \(tripped: status 503\).*is back.*half-open -> closed \(recovered\)` +
		`.* 1 +closed +new .* closed +recovered .*total +[1-9]\d* +[1-9]\d* +[1-9]\d*`)
	if !story.MatchString(out.String()) {
		t.Errorf("the output does not tell the outage:\n%s", out.String())
	}
}
