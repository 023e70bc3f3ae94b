package main

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/circuitbreaker/circuitbreaker/internal/plaintext"
)

var (
	// A password may be anywhere in a URL that is mistyped, so only a flag's name and the scheme are safe to show.
	secretive = regexp.MustCompile(`[@?]|://|(?i:password=)`)
	harmless  = regexp.MustCompile(`^(--[\w-]+=|--?)?([\w+.-]+://)?`)

	// A Redis that does not know a command quotes its arguments, even those of AUTH.
	echoedArguments = regexp.MustCompile(`(?s), with args beginning with.*`)

	// An @ past the host usually means that a password holds one of the characters that end the host. A part of it
	// would then be taken for the address, and be both dialled and shown.
	strayAt = regexp.MustCompile(`(?s)://.*[/?#].*@`)
)

// conceal returns what may be shown of something that the user typed.
func conceal(arg string) string {
	if !secretive.MatchString(arg) {
		return arg
	}
	return harmless.FindString(arg) + "xxxxx"
}

// message returns an error as one line that is fit to print.
func message(err error) string {
	return plaintext.Text(strings.ReplaceAll(echoedArguments.ReplaceAllString(err.Error(), ""), "\n", "; "))
}

// parseURL has errors that, unlike those of url.Parse, quote nothing.
func parseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || strayAt.MatchString(raw) {
		return nil, errors.New("not a valid URL: check the host and port, and percent-encode the password " +
			"and any @ after the host (/ is %2F, ? %3F, # %23, @ %40, % %25)")
	}
	return u, nil
}
