package breakerhttp

import (
	"hash/maphash"
	"net/url"
	"strings"
	"sync/atomic"
)

// An originCache spares most requests the work of building their default key. Each host has one slot, which it may
// have to share.
type originCache [64]atomic.Pointer[origin]

type origin struct{ scheme, host, key string }

var slotSeed = maphash.MakeSeed()

func (c *originCache) key(u *url.URL) string {
	slot := &c[maphash.String(slotSeed, u.Host)%uint64(len(c))]
	if o := slot.Load(); o != nil && o.host == u.Host && o.scheme == u.Scheme {
		return o.key
	}
	scheme := strings.ToLower(u.Scheme)
	// A URL's parts share their bytes with all of it, and a query may be long or secret.
	o := &origin{strings.Clone(u.Scheme), strings.Clone(u.Host), scheme + "://" + canonicalHost(scheme, u.Host)}
	slot.Store(o)
	return o.key
}

// canonicalHost spells alike the hosts that net/http dials alike.
func canonicalHost(scheme, host string) string {
	switch scheme {
	case "http":
		host = strings.TrimSuffix(host, ":80")
	case "https":
		host = strings.TrimSuffix(host, ":443")
	}
	return strings.ToLower(strings.TrimSuffix(host, ":"))
}
