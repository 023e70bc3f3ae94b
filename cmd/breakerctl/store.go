package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
)

type storeFlags struct {
	Store        string        `short:"s" env:"BREAKERCTL_STORE" placeholder:"URL|FOLDER" help:"Where the breakers are kept."`
	Prefix       string        `env:"BREAKERCTL_PREFIX" placeholder:"TEXT" help:"What the keys in Redis start with, if not \"${prefix}\"."`
	StoreTimeout time.Duration `default:"10s" help:"How long to wait for the store."`
}

// A store lasts as long as the process, whose end closes its connections.
type store struct {
	admin   *fleet.Admin
	records fleet.Store
	timeout time.Duration
}

// open makes a folder that is missing only if create is set.
func (f storeFlags) open(create bool) (*store, error) {
	var records fleet.Store
	var err error
	switch where := strings.TrimSpace(f.Store); {
	case where == "":
		return nil, usagef("no store: give --store or set BREAKERCTL_STORE, to a Redis URL or a folder")
	case f.StoreTimeout <= 0:
		return nil, usagef("--store-timeout is %v: it must be positive", f.StoreTimeout)
	case strings.Contains(where, "://"):
		client, err := newRedisClient(where)
		if err != nil {
			return nil, usagef("the store: %w", err)
		}
		records = redisstore.New(client, redisstore.Options{Prefix: f.Prefix})
	case f.Prefix != "":
		return nil, usagef("a prefix is for Redis, and the store is a folder")
	default:
		records, err = openFolder(where, create)
	}
	return &store{admin: fleet.NewAdmin(records), records: records, timeout: f.StoreTimeout}, err
}

// An operation is a method of [fleet.Admin] on one breaker.
type operation func(*fleet.Admin, context.Context, string) (fleet.Status, error)

func (s *store) do(ctx context.Context, op operation, n name) (fleet.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	status, err := op(s.admin, ctx, string(n))
	return status, s.explainUnknown(ctx, n, err)
}

// addressLike matches a Redis address whose scheme was forgotten or mistyped.
var addressLike = regexp.MustCompile(`(?i):.*@|^[^/]*@|:\d+(/\d*)?$|\?|^rediss?[+:]`)

func openFolder(path string, create bool) (fleet.Store, error) {
	_, err := os.Stat(path)
	switch {
	case err != nil && addressLike.MatchString(path):
		return nil, usagef("the store is no folder, and Redis is given as redis://host:port")
	case errors.Is(err, fs.ErrNotExist) && !create:
		return nil, fmt.Errorf("the folder %s does not exist", conceal(path))
	}
	return filestore.New(path)
}

// passwordOnward takes the rest of the URL, since a password may hold an & that was not encoded.
var passwordOnward = regexp.MustCompile(`(?is)(password=).*`)

func newRedisClient(raw string) (redis.UniversalClient, error) {
	u, err := parseURL(raw)
	if err != nil {
		return nil, err
	}
	scheme, topology, _ := strings.Cut(u.Scheme, "+")
	connect, known := topologies[topology]
	if !known {
		return nil, errors.New("the scheme is none of redis, redis+sentinel, redis+cluster, the same with rediss, and unix")
	}
	u.Scheme = scheme
	client, err := connect(u.String())
	if err == nil || errors.Is(err, errNoMaster) {
		return client, err
	}
	// go-redis quotes the option that is wrong, so show only an error that it finds with the password gone.
	if _, err := connect(passwordOnward.ReplaceAllString(u.String(), "${1}xxxxx")); err != nil && !errors.Is(err, errNoMaster) {
		return nil, err
	}
	return nil, errors.New("an option after the password is not valid: put the password last, and write an & in it as %26")
}

var errNoMaster = errors.New("a Sentinel URL needs ?master_name=NAME")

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
		if o.MasterName == "" {
			return nil, errNoMaster
		}
		return redis.NewFailoverClient(o), nil
	},
	"cluster": func(url string) (redis.UniversalClient, error) {
		o, err := redis.ParseClusterURL(url)
		if err != nil {
			return nil, err
		}
		return redis.NewClusterClient(o), nil
	},
}
