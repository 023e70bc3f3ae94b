package redisstore

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// Reads are scripts, so that one round trip brings the data and the time from the same node. Redis counts a script
// as a write to its keys, so a user who may only read is refused, and then reads with plain commands.
var (
	loadScript = redis.NewScript(`
local values, limit = redis.call('MGET', unpack(KEYS)), tonumber(ARGV[1])
for i = 1, #KEYS do
	local value = values[i] or ''
	values[i] = #value > limit and string.sub(value, 1, limit) or value
end
local now = redis.call('TIME')
values[#KEYS + 1] = now[1] * 1000000 + now[2]
return values`)

	listScript = redis.NewScript(`
local time = redis.call('TIME')
return redis.call('ZRANGEBYSCORE', KEYS[1], string.format('%.0f', time[1] * 1000 + time[2] / 1000), '+inf')`)
)

// refused tells an error that the server sent from one of the network.
func refused(err error) bool { return errors.As(err, new(redis.Error)) }

// Load implements [fleet.Store].
func (s *Store) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	keys := make([]string, len(names), len(names)+1)
	for i, name := range names {
		keys[i] = s.records + name
	}
	// MGET gives nothing for the index, but counts as a use of it, so a server that is short of memory keeps it.
	keys = append(keys, s.index)

	// The reply is a value for each key, and then the time in Unix microseconds.
	reply, err := ask(ctx, s, func() ([]any, error) {
		reply, err := loadScript.Run(ctx, s.client, keys, fleet.MaxRecordSize+1).Slice()
		if !refused(err) {
			return reply, err
		}
		return s.loadAsReader(ctx, keys)
	})
	if err != nil {
		return nil, time.Time{}, err
	}
	entries := make([]fleet.Entry, len(names))
	for i := range entries {
		data, _ := reply[i].(string)
		entries[i].Data = []byte(data[:min(len(data), fleet.MaxRecordSize+1)])
	}
	micros, _ := reply[len(keys)].(int64)
	return entries, time.UnixMicro(micros), nil
}

// loadAsReader gives loadScript's reply with plain commands.
func (s *Store) loadAsReader(ctx context.Context, keys []string) ([]any, error) {
	values, err := s.client.MGet(ctx, keys...).Result()
	if err != nil {
		return nil, err
	}
	now, err := s.readerTime(ctx)
	return append(values, now.UnixMicro()), err
}

// List implements [fleet.Store]. The names are in order of expiry.
func (s *Store) List(ctx context.Context) ([]string, error) {
	names, err := ask(ctx, s, func() ([]string, error) {
		names, err := listScript.Run(ctx, s.client, []string{s.index}).StringSlice()
		if !refused(err) {
			return names, err
		}
		now, err := s.readerTime(ctx)
		if err != nil {
			return nil, err
		}
		return s.client.ZRangeByScore(ctx, s.index, &redis.ZRangeBy{Min: strconv.FormatInt(now.UnixMilli(), 10), Max: "+inf"}).Result()
	})
	return slices.DeleteFunc(names, func(name string) bool { return name == fleet.BulletinName }), err
}

// readerTime returns the server's time or, as the category @read lacks TIME, this host's. Whoever cannot run scripts
// cannot write, so a wrong clock misleads nobody else.
func (s *Store) readerTime(ctx context.Context) (time.Time, error) {
	now, err := s.client.Time(ctx).Result()
	if redis.IsPermissionError(err) {
		return time.Now(), nil
	}
	return now, err
}
