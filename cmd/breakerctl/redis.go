package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
)

// redisDialTimeout is go-redis's default, which it does not apply to a dialer of ours.
const redisDialTimeout = 5 * time.Second

func openRedis(raw, prefix string) (fleet.Store, error) {
	client, err := newRedisClient(raw)
	if err != nil {
		return nil, fmt.Errorf("the store: %w", err)
	}
	return redisstore.New(client, redisstore.Options{Prefix: prefix}), nil
}

func newRedisClient(raw string) (redis.UniversalClient, error) {
	u, err := parseStoreURL(raw)
	if err != nil {
		return nil, err
	}
	scheme, topology, _ := strings.Cut(u.Scheme, "+")
	connect, known := topologies[topology]
	if !known || scheme != "redis" && scheme != "rediss" && scheme != "unix" {
		return nil, errors.New("the scheme is none of redis, redis+sentinel, redis+cluster, the same with rediss, unix and postgres; " +
			"a folder is given as a plain path")
	}
	// go-redis would take it for localhost, but it is usually a variable that was not set.
	if scheme != "unix" && u.Hostname() == "" {
		return nil, errors.New("the URL has no host: write it like redis://localhost:6379")
	}
	if topology == "sentinel" && u.Query().Get("master_name") == "" {
		return nil, errors.New("a Sentinel URL needs ?master_name=NAME")
	}
	u.Scheme = scheme
	return parseDiscreetly(u, connect)
}

// topologies is keyed by what follows the + in a scheme.
var topologies = map[string]func(url string) (redis.UniversalClient, error){
	"": func(url string) (redis.UniversalClient, error) {
		o, err := redis.ParseURL(url)
		if err != nil {
			return nil, err
		}
		return redis.NewClient(o), nil
	},
	"sentinel": func(url string) (redis.UniversalClient, error) {
		o, err := redis.ParseFailoverURL(url)
		if err != nil {
			return nil, err
		}
		o.Dialer = nodeDialer(o.TLSConfig, o.DialTimeout)
		return redis.NewFailoverClient(o), nil
	},
	"cluster": func(url string) (redis.UniversalClient, error) {
		o, err := redis.ParseClusterURL(url)
		if err != nil {
			return nil, err
		}
		o.Dialer = nodeDialer(o.TLSConfig, o.DialTimeout)
		return redis.NewClusterClient(o), nil
	},
}

// nodeDialer accepts a node whose certificate is for the URL's host, to which go-redis has pinned config, or for the
// node's own address. Some services give all their nodes one certificate, and others give each its own.
func nodeDialer(config *tls.Config, timeout time.Duration) func(ctx context.Context, network, addr string) (net.Conn, error) {
	if config == nil {
		return nil
	}
	unpinned := config.Clone()
	unpinned.ServerName = ""
	timeout = cmp.Or(timeout, redisDialTimeout)
	asURL := redis.NewDialer(&redis.Options{TLSConfig: config, DialTimeout: timeout})
	asNode := redis.NewDialer(&redis.Options{TLSConfig: unpinned, DialTimeout: timeout})
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := asURL(ctx, network, addr)
		if errors.As(err, new(x509.HostnameError)) {
			return asNode(ctx, network, addr)
		}
		return conn, err
	}
}
