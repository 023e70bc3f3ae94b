package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"
)

const (
	// bulletinTTL is how long the bulletin outlives the last command: far longer than a poll.
	bulletinTTL = time.Hour
	// postTimeout is how long a caller waits for the bulletin of a quick store, when its command is stored already.
	postTimeout = 500 * time.Millisecond
	// maxUnposted bounds the names that wait to be posted. It is more than the bulletin holds, so losing some still tells
	// its readers that they have missed commands.
	maxUnposted = 128
)

// A bulletin lists the names that have had the latest commands. By reading it, a process finds a command at once among
// any number of breakers, even with no hints. It only says where to look: the records hold the commands.
type bulletin struct {
	// These make it a sound and idle record, for a release that knows no bulletin.
	Format   int      `json:"format"`
	Decision decision `json:"decision"`

	Notices []notice `json:"notices"`          // oldest first
	Dropped int64    `json:"dropped,omitzero"` // the At of the last notice for which there was no room
}

type notice struct {
	At   int64  `json:"at"` // Unix microseconds, or one more than the notice before if that is later
	Name []byte `json:"name"`
}

// decodeBulletin takes data that is damaged for an empty bulletin.
func decodeBulletin(data []byte) bulletin {
	var b bulletin
	err := json.Unmarshal(data, &b)
	if err != nil || b.latest() > maxVersion {
		b = bulletin{}
	}
	b.Format, b.Decision = format, undecided
	return b
}

func (b bulletin) latest() int64 {
	if len(b.Notices) == 0 {
		return b.Dropped
	}
	return b.Notices[len(b.Notices)-1].At
}

// with returns the bulletin's data with notices of names, less the oldest ones if there is no room for them.
func (b bulletin) with(names []string, now time.Time) ([]byte, error) {
	for _, name := range names {
		b.Notices = append(b.Notices, notice{At: max(b.latest()+1, now.UnixMicro()), Name: []byte(name)})
	}
	for {
		data, err := json.Marshal(b)
		if len(data) <= MaxRecordSize {
			return data, err
		}
		b.Dropped, b.Notices = b.Notices[0].At, b.Notices[1:]
	}
}

// readBulletin queues the names that are new in it. If some have come and gone unseen, it reads everything.
func (f *Fleet) readBulletin(v view) {
	b := decodeBulletin(v.data)
	seen := cmp.Or(f.bulletinSeen, v.toStore(f.started).UnixMicro())
	for _, n := range slices.Backward(b.Notices) {
		if name := string(n.Name); n.At > seen && checkName(name) == nil {
			f.hear(incoming, name)
		}
	}
	if b.Dropped > seen {
		f.hear(advice, "")
		f.scanAtNextPoll()
	}
	f.bulletinSeen = b.latest()
}

// A poster puts names in the bulletin, in one write for all that have gathered during the one before.
type poster struct {
	turn chan struct{} // holds a value during a write

	mu       sync.Mutex
	unposted []string
}

func (p *poster) add(names ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unposted = append(p.unposted, names...)
	p.unposted = p.unposted[max(len(p.unposted)-maxUnposted, 0):]
}

func (p *poster) takeAll() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	names := p.unposted
	p.unposted = nil
	return names
}

// postLimit returns how long to wait for the post of commands that were begun then and are now stored. A post takes about
// as long as a command, and may lose a race.
func postLimit(began time.Time) time.Duration { return postTimeout + 2*time.Since(began) }

// post writes the names that are waiting, within limit. If that fails they wait for the next post, and until then the
// other processes find the commands by hints and polls.
func (c client) post(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	select {
	case c.poster.turn <- struct{}{}:
		defer func() { <-c.poster.turn }()
	case <-ctx.Done():
		return
	}
	names := c.poster.takeAll()
	if len(names) == 0 {
		return
	}
	written := c.writeBulletin(ctx, names)
	if !written {
		c.poster.add(names...)
	}
}

// writeBulletin starts again if another write comes first.
func (c client) writeBulletin(ctx context.Context, names []string) (written bool) {
	for ctx.Err() == nil {
		views, err := c.load(ctx, BulletinName)
		if err != nil {
			return false
		}
		v := views[0]
		data, err := decodeBulletin(v.data).with(names, v.store)
		if err != nil {
			return false
		}
		written, err = c.store.Swap(ctx, BulletinName, Write{Old: v.data, New: data, TTL: bulletinTTL, Hint: true})
		if written || err != nil {
			return written
		}
	}
	return false
}

// announce posts a command that has been stored. While more Trips or repairs are queued it leaves that to the last of
// them and to the polls, so that a flood of them does not bring a flood of posts.
func (f *Fleet) announce(name string, p priority) {
	f.poster.add(name)
	f.mu.Lock()
	defer f.mu.Unlock()
	if p == ownForce || f.reads[p].waiting.len()+f.writes[p].waiting.len() == 0 {
		signal(f.postDue)
	}
}
