package breakerredis

import (
	"strings"

	"github.com/redis/go-redis/v9"
)

// A role is how a command is guarded.
type role int

const (
	housekeeping role = iota // neither refused nor counted
	ordinary
	blocking // the server may hold back its reply
)

func greatestRole(cmds []redis.Cmder) role {
	greatest := housekeeping
	for _, cmd := range cmds {
		greatest = max(greatest, roleOf(cmd))
	}
	return greatest
}

func roleOf(cmd redis.Cmder) role {
	switch cmd.Name() {
	// A subscription's handshake belongs to no call. The client discards a connection that it cannot UNWATCH.
	case "hello", "auth", "select", "client", "readonly", "unwatch", "discard":
		return housekeeping
	case "blpop", "brpop", "brpoplpush", "blmove", "blmovem", "blmpop", "bzpopmin", "bzpopmax", "bzmpop", "bzmove",
		"wait", "waitaof":
		return blocking
	case "xread":
		return blockingIfAsked(cmd.Args(), 1)
	case "ts.read": // key timestamp
		return blockingIfAsked(cmd.Args(), 3)
	case "xreadgroup": // GROUP group consumer
		return blockingIfAsked(cmd.Args(), 4)
	}
	return ordinary
}

// blockingIfAsked looks for BLOCK among a command's options, which lie between args[first] and the word STREAMS.
func blockingIfAsked(args []any, first int) role {
	for _, arg := range args[min(first, len(args)):] {
		word, _ := arg.(string)
		if strings.EqualFold(word, "block") {
			return blocking
		}
		if strings.EqualFold(word, "streams") {
			break
		}
	}
	return ordinary
}
