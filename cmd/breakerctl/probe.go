package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
)

type probeFlags struct {
	TCP     string   `placeholder:"HOST:PORT" help:"Pass if this address accepts a connection."`
	URL     string   `placeholder:"URL" help:"Pass if a GET of this URL has a status from 200 to 399."`
	Command []string `arg:"" optional:"" help:"After --: a program and its arguments. Pass if it exits with 0."`
}

// A probe returns nil if the upstream is well. Its errors hold no secret.
type probe func(context.Context) error

// probe refuses what could never pass, or a typing mistake would open the breaker for a whole fleet.
func (f probeFlags) probe() (probe, error) {
	switch tcp, url, command := f.TCP != "", f.URL != "", len(f.Command) > 0; {
	case tcp && !url && !command:
		return tcpProbe(strings.TrimSpace(f.TCP))
	case url && !tcp && !command:
		return urlProbe(strings.TrimSpace(f.URL))
	case command && !tcp && !url:
		return commandProbe(f.Command)
	}
	return nil, errors.New("check needs exactly one of --tcp, --url and a command after --")
}

func tcpProbe(address string) (probe, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || !validPort(port) || conceal(address) != address {
		return nil, errors.New("--tcp must be HOST:PORT, with a port from 1 to 65535")
	}
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}, nil
}

func validPort(port string) bool {
	n, err := net.LookupPort("tcp", port)
	return err == nil && n > 0
}

func urlProbe(raw string) (probe, error) {
	u, err := parseURL(raw)
	if err != nil {
		return nil, fmt.Errorf("--url: %w", err)
	}
	if u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.Port() != "" && !validPort(u.Port()) {
		return nil, errors.New("--url must be http:// or https://, a host and, if any, a port from 1 to 65535")
	}
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	// Each check connects anew: a connection that was kept says nothing of whether the server accepts others.
	request := &http.Request{Method: http.MethodGet, URL: u, Header: http.Header{"User-Agent": {"breakerctl"}}, Close: true}
	return func(ctx context.Context) error {
		response, err := client.Do(request.Clone(ctx))
		if err != nil {
			return fmt.Errorf("%s: %w", u.Host, withoutURL(err))
		}
		defer response.Body.Close()
		if code := response.StatusCode; code < http.StatusOK || code >= http.StatusBadRequest {
			return fmt.Errorf("%s: HTTP %d", u.Host, code)
		}
		return nil
	}, nil
}

// withoutURL keeps only causes that are known to be safe. The client's error quotes the URL, and its complaints
// about a response quote the server, which may in turn have quoted the request.
func withoutURL(err error) error {
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cause
	}
	for _, cause := range []error{context.DeadlineExceeded, http.ErrSchemeMismatch} {
		if errors.Is(err, cause) {
			return cause
		}
	}
	return errors.New("no valid HTTP response")
}

// commandProbe discards the command's output, and shows none of its arguments: either may hold a password.
func commandProbe(args []string) (probe, error) {
	program := programName(args[0])
	if _, err := exec.LookPath(args[0]); err != nil {
		return nil, cannotStart(args[0], err)
	}
	return func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		killWithChildren(cmd)
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", program, cmp.Or(ctx.Err(), err))
		}
		return nil
	}, nil
}
