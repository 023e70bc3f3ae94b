// Package redisstore keeps a fleet's records in Redis: a single server, Sentinel or Cluster.
//
// Each record is one string key, and one sorted set lists them, so the keyspace is never scanned. The keys share a
// hash tag: in a Cluster they live on one node, whose clock is the fleet's.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// DefaultPrefix is the default of [Options.Prefix].
const DefaultPrefix = "circuitbreaker:"

// maxInFlight bounds the commands, and so the goroutines and connections, that a frozen server can tie up.
const maxInFlight = 8

// Options configure a [Store]. The zero value is good.
type Options struct {
	// Prefix starts every key and the channel. Fleets with different prefixes share nothing. In a Cluster, a hash tag
	// in it chooses the slot, and must not be empty. Default: "circuitbreaker:".
	Prefix string
}

// A Store is a [fleet.Store] in Redis.
type Store struct {
	client                  redis.UniversalClient
	records, index, channel string
	inFlight                chan struct{}
	silence                 time.Duration
}

var _ fleet.Store = (*Store)(nil)

// New returns a store that uses client, which stays the caller's to close, after the fleet. It does no I/O. It
// panics if client is nil.
func New(client redis.UniversalClient, o Options) *Store {
	if client == nil {
		panic("redisstore: the client is nil")
	}
	base := cmp.Or(o.Prefix, DefaultPrefix) + "{fleet}:"
	return &Store{
		client: client, records: base + "record:", index: base + "names", channel: base + "changes",
		inFlight: make(chan struct{}, maxInFlight), silence: silence,
	}
}

// The scripts read with MGET, for which a key of the wrong type is missing, and not an error.
var (
	loadScript = redis.NewScript(`
local values, limit = redis.call('MGET', unpack(KEYS)), tonumber(ARGV[1])
for i = 1, #KEYS do
	local value = values[i] or ''
	values[i] = #value > limit and string.sub(value, 1, limit) or value
end
local now = redis.call('TIME')
values[#KEYS + 1], values[#KEYS + 2] = now[1], now[2]
return values`)

	// The index is scored by expiry, and lives as long as its last member. A script is not rolled back, so the
	// record is set after all else that can fail it.
	swapScript = redis.NewScript(`
local record, index = KEYS[1], KEYS[2]
local name, old, new, ttl, limit, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local held = string.sub(redis.call('MGET', record)[1] or '', 1, tonumber(limit))
if held ~= old then
	return held == new and 'swapped' or 'kept'
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(n) return string.format('%.0f', n) end
redis.call('ZADD', index, ttl == '0' and '+inf' or whole(now + ttl), name)
redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. whole(now))
if redis.call('ZCOUNT', index, '+inf', '+inf') > 0 then
	redis.call('PERSIST', index)
else
	redis.call('PEXPIRE', index, whole(redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2] - now))
end

if ttl == '0' then
	redis.call('SET', record, new)
else
	redis.call('SET', record, new, 'PX', ttl)
end
if channel ~= '' then
	local sent = redis.pcall('PUBLISH', channel, name)
	if type(sent) == 'table' and sent.err then
		return sent.err
	end
end
return 'swapped'`)

	listScript = redis.NewScript(`
local time = redis.call('TIME')
return redis.call('ZRANGEBYSCORE', KEYS[1], string.format('%.0f', time[1] * 1000 + time[2] / 1000), '+inf')`)
)

// Load implements [fleet.Store].
func (s *Store) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = s.records + name
	}
	values, err := s.run(ctx, loadScript, keys, fleet.MaxRecordSize+1).StringSlice()
	if err != nil {
		return nil, time.Time{}, fmt.Errorf("redisstore: %w", err)
	}
	entries := make([]fleet.Entry, len(names))
	for i := range entries {
		entries[i].Data = []byte(values[i])
	}
	seconds, err1 := strconv.ParseInt(values[len(names)], 10, 64)
	micros, err2 := strconv.ParseInt(values[len(names)+1], 10, 64)
	return entries, time.Unix(seconds, micros*1000), errors.Join(err1, err2)
}

// Swap implements [fleet.Store].
func (s *Store) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	var channel string
	if w.Hint {
		channel = s.channel
	}
	ttl := w.TTL.Milliseconds()
	if w.TTL > 0 {
		ttl = max(ttl, 1)
	}
	keys := []string{s.records + name, s.index}
	reply, err := s.run(ctx, swapScript, keys, name, w.Old, w.New, ttl, fleet.MaxRecordSize+1, channel).Text()
	if err != nil {
		return false, fmt.Errorf("redisstore: %w", err)
	}
	if reply != "swapped" && reply != "kept" {
		return true, fmt.Errorf("redisstore: PUBLISH: %s", reply)
	}
	return reply == "swapped", nil
}

// List implements [fleet.Store].
func (s *Store) List(ctx context.Context) ([]string, error) {
	names, err := s.run(ctx, listScript, []string{s.index}).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return names, nil
}

// run returns when ctx ends, which the client does not: cancelling never interrupts its reads.
func (s *Store) run(ctx context.Context, script *redis.Script, keys []string, args ...any) *redis.Cmd {
	reply := make(chan *redis.Cmd, 1)
	select {
	case s.inFlight <- struct{}{}:
		go func() {
			defer func() { <-s.inFlight }()
			reply <- script.Run(ctx, s.client, keys, args...)
		}()
	case <-ctx.Done():
	}
	select {
	case cmd := <-reply:
		return cmd
	case <-ctx.Done():
		return redis.NewCmdResult(nil, fmt.Errorf("no answer from Redis: %w", ctx.Err()))
	}
}
