package main

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/circuitbreaker/circuitbreaker/fleet/plaintext"
)

var (
	// A password may be anywhere in a URL that is mistyped, so only a flag's name and the scheme are safe to show.
	urlLike  = regexp.MustCompile(`[@?]|://`)
	harmless = regexp.MustCompile(`^(--[\w-]+=|--?)?([\w+.-]+://)?`)

	// In a connection string such as Server=db;Pwd=secret, any value may be one. It matches up to the first.
	firstKey = regexp.MustCompile(`^(--[\w-]+=|[^-])[^=]*=`)

	// A Redis that does not know a command quotes its arguments, even those of AUTH.
	echoedArguments = regexp.MustCompile(`(?s), with args beginning with.*`)

	// It takes the rest of the URL, since a password may hold an & that was not encoded.
	passwordOnward = regexp.MustCompile(`(?is)(password=).*`)

	// An @ past the host usually means that a password holds one of the characters that end the host. A part of it
	// would then be taken for the address, and be both dialled and shown.
	strayAt = regexp.MustCompile(`(?s)://.*[/?#].*@`)

	// An option that is not where options go, or is run together with another, would become part of the host, the
	// user or the database, which errors quote.
	strayOption = regexp.MustCompile(`(?i)^[^?]*=|[?&][^&=]*=[^&]*(password|pwd)=`)
)

// conceal returns what may be shown of something that the user typed.
func conceal(arg string) string {
	if urlLike.MatchString(arg) {
		return harmless.FindString(arg) + "xxxxx"
	}
	if key := firstKey.FindString(arg); key != "" {
		return key + "xxxxx"
	}
	return arg
}

// joinLines is for joined errors, and for pgx's indented list of the addresses that it tried.
var joinLines = strings.NewReplacer(":\n\t", ": ", "\n\t", "; ", "\n", "; ")

// message returns an error as one line that is fit to print.
func message(err error) string {
	return plaintext.Text(joinLines.Replace(echoedArguments.ReplaceAllString(err.Error(), "")))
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

// parseStoreURL is parseURL for a URL whose path holds no options either.
func parseStoreURL(raw string) (*url.URL, error) {
	u, err := parseURL(raw)
	if err == nil && strayOption.MatchString(u.Redacted()) {
		return nil, errors.New("an option is out of place: write the URL like scheme://user:password@host/database?option=1&other=2")
	}
	return u, err
}

// parseDiscreetly calls a client's parser of URLs. That quotes the option that is wrong, so the only error to show is
// one that it also finds with the password gone.
func parseDiscreetly[T any](u *url.URL, parse func(url string) (T, error)) (T, error) {
	parsed, err := parse(u.String())
	if err == nil {
		return parsed, nil
	}
	if _, err := parse(passwordOnward.ReplaceAllString(u.String(), "${1}xxxxx")); err != nil {
		return parsed, err
	}
	return parsed, errors.New("the password option, or one after it, is not valid: put the password last, and percent-encode it (& is %26)")
}

// programName returns what may be shown of a program that the user named, in case it is a whole command line.
func programName(arg string) string {
	program, _, hasArguments := strings.Cut(conceal(arg), " ")
	if hasArguments {
		return program + " ..."
	}
	return program
}
