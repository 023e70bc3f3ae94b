// Package redisstore keeps a fleet's records in Redis: a single server, Sentinel, Cluster or Ring.
//
// Each record is one string key, and one sorted set lists them, so the keyspace is never scanned. The keys share a
// hash tag: in a Cluster or a Ring they live on one node, whose clock is the fleet's.
package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/abandon"
)

// DefaultPrefix is the default of [Options.Prefix].
const DefaultPrefix = "circuitbreaker:"

// reloadAfter is how long a command may go unanswered before its node is suspected. It is less than a default poll, so
// that each poll of a frozen master asks again.
const reloadAfter = 500 * time.Millisecond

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
	limit                   abandon.Limit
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
		limit: abandon.NewLimit("Redis"), silence: silence,
	}
}

// The index is scored by expiry, and lives as long as its last member. A script is not rolled back, so the record is
// set after all else that can fail it. A repeated write is carried out again, in case the index was evicted. For MGET
// a key of the wrong type is missing, and not an error.
var swapScript = redis.NewScript(`
local record, index = KEYS[1], KEYS[2]
local name, old, new, ttl, limit, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local held = string.sub(redis.call('MGET', record)[1] or '', 1, tonumber(limit))
if held ~= old and held ~= new then
	return 'kept'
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
	reply, err := ask(ctx, s, func() (string, error) {
		return swapScript.Run(ctx, s.client, keys, name, w.Old, w.New, ttl, fleet.MaxRecordSize+1, channel).Text()
	})
	if err != nil {
		return false, err
	}
	if reply != "swapped" && reply != "kept" {
		return true, fmt.Errorf("redisstore: PUBLISH: %s", reply)
	}
	return reply == "swapped", nil
}

// ask runs commands and returns when ctx ends, which the client does not: cancelling never interrupts its reads.
func ask[T any](ctx context.Context, s *Store, commands func() (T, error)) (T, error) {
	slow := time.AfterFunc(reloadAfter, s.reloadSlots)
	defer slow.Stop()
	reply, err := abandon.Wait(ctx, s.limit, commands)
	if err != nil {
		return reply, fmt.Errorf("redisstore: %w", err)
	}
	return reply, nil
}

// reloadSlots has a Cluster's client ask which nodes are the masters. A master that is frozen sends no error, so by itself
// the client would take a minute to find that a replica has taken over.
func (s *Store) reloadSlots() {
	if cluster, ok := s.client.(interface{ ReloadState(context.Context) }); ok {
		cluster.ReloadState(context.Background())
	}
}
