package session

import (
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

const (
	maxOwnReads = 1024 // in flight
	// Refreshes are limited to 2,000 a second, in bursts of 256.
	refreshCost, refreshBurst = 500 * time.Microsecond, 256
)

// refills sends the reads that no client waits for. A value is always read back from
// Redis, never taken from a write: another's write could come between that and the
// command that starts tracking.
type refills struct {
	hub        *Frontend
	read       coherence.Read
	inFlight   int
	spentUntil time.Duration // when the refreshes so far will have been earned back
}

// plan reports whether a read of the proxy's own may be sent, and returns its expected size.
func (r *refills) plan(line *upstream.SharedConn, spec *command.Spec, args [][]byte) (size int, ok bool) {
	h := r.hub
	line.Cache.Plan(&r.read, spec, args, &h.env.Config.Cache)
	size = h.sizes.expectOf(spec, args, modestReply)
	return size, r.read.Cached() && r.inFlight < maxOwnReads && size <= largeReply && line.Expected()+size <= upstream.SharedBudget
}

// again reads a key once more, in the way that takes only its name.
func (r *refills) again(line *upstream.SharedConn, key localcache.Key, entry localcache.Info, evenIfFilling bool) bool {
	if entry.Bare == 0 || entry.Size > largeReply {
		return false
	}
	spec := command.ByID(entry.Bare)
	args := [][]byte{[]byte(spec.Name), key.Name}
	size, ok := r.plan(line, spec, args)
	if !ok || r.read.Strict || (!evenIfFilling && line.Cache.Filling(&r.read)) {
		return false
	}
	raw, f := resp.AppendCommand(nil, args...), r.hub.newFetch(line, nil)
	r.send(f, f.fill.Again(line.Cache, &r.read, raw, entry, r.hub.env.Host.Now()), size, raw)
	return true
}

func (r *refills) send(f *fetch, replies, size int, raw []byte) {
	r.inFlight++
	// What is stored will be shown, so it orders later reads as a client's own miss would.
	// safeguard: refill-news
	orders := !f.compare && r.hub.order.configured(r.read.Spec, r.read.Args).CoversNode()
	f.send(upstream.Load{Replies: replies, Expected: size, Orders: orders}, raw, r.hub.env.Host.Now())
}

// afterWrite reads a cached key back in the same batch as its write, if that has been
// paying. A store that renews a TTL or rewrites a value on every read would otherwise
// never get a hit.
func (r *refills) afterWrite(line *upstream.SharedConn, spec *command.Spec, key localcache.Key, now time.Duration) {
	reuse := r.hub.env.Store.Reuse
	entry, cached := line.Cache.Inspect(key, now) // before the invalidation can arrive
	switch {
	case line.Node().InvalidatesLocally():
	case cached:
		if entry.Bare != 0 && ((entry.Hits > 0 && !spec.Replaces) || reuse.Written(key.Hash, entry)) {
			r.again(line, key, entry, true)
		}
	case !spec.Replaces: // the read may be in the same pipeline
		if _, ok := r.plan(line, command.Get, [][]byte{nil, key.Name}); ok && line.Cache.Filling(&r.read) && reuse.Written(key.Hash, entry) {
			r.again(line, key, localcache.Info{Bare: command.Get.ID}, true)
		}
	}
}

// refresh reads a key again whose entry has paid for that, within the budget.
func (r *refills) refresh(line *upstream.SharedConn, key localcache.Key, entry localcache.Info) {
	now := r.hub.env.Host.Now()
	if r.spentUntil = max(r.spentUntil, now); r.spentUntil-now < refreshBurst*refreshCost && r.again(line, key, entry, false) {
		r.spentUntil += refreshCost
	}
}

// renew is refresh for an entry that will soon pass max-age.
func (r *refills) renew(line *upstream.SharedConn, key localcache.Key) {
	if entry, cached := line.Cache.Inspect(key, r.hub.env.Host.Now()); cached && coherence.WorthRefill(entry) {
		r.refresh(line, key, entry)
	}
}

// afterTransaction fills a read of a transaction that could not be answered, if it has
// been seen before. The transaction itself cannot be a fill: it would need other commands in it.
func (r *refills) afterTransaction(line *upstream.SharedConn, spec *command.Spec, args [][]byte) {
	now, m := r.hub.env.Host.Now(), line.Cache
	size, ok := r.plan(line, spec, args)
	if !ok || r.read.Strict || m.WouldHit(&r.read, coherence.InTurn, now) || m.Filling(&r.read) || !r.hub.env.Store.Reuse.SeenBefore(r.read.Keys[0].Hash) {
		return
	}
	raw, f := resp.AppendCommand(nil, args...), r.hub.newFetch(line, nil)
	r.send(f, f.fill.Begin(m, &r.read, raw, true, now), size, raw)
}

// selfCheck sends a read that has just hit, for comparison only.
func (r *refills) selfCheck(line *upstream.SharedConn, read *coherence.Read, raw []byte) {
	if size, ok := r.plan(line, read.Spec, read.Args); ok && read.Spec.Cache != command.Seconds && read.Spec.Cache != command.Millis {
		f := r.hub.newFetch(line, nil)
		f.compare = true
		r.send(f, f.fill.Begin(line.Cache, &r.read, raw, false, r.hub.env.Host.Now()), size, raw)
	}
}
