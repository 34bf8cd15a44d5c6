package shared

import (
	"cmp"
	"time"

	"golang.org/x/time/rate"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/room"
)

const (
	maxOwnReads = 1024      // in flight
	maxOwnReply = 256 << 10 // in bytes

	// These bound the refills that follow an invalidation or max-age, and no client's write.
	refreshesPerSecond = 2000
	refreshBurst       = 256
)

// Refills sends the reads that no client waits for. A value is always read back from
// Redis, never taken from a write: another's write could come between that and the
// command that starts tracking.
type Refills struct {
	backend *backend.Backend
	order   *order.Policy
	bounds  *bounds
	calls   *readCalls

	read      coherence.Read // the plan of the read in hand
	usage     usage          // of that read
	inFlight  int
	refreshes *rate.Limiter
}

func newRefills(b *backend.Backend, policy *order.Policy, bounds *bounds, calls *readCalls) *Refills {
	return &Refills{
		backend:   b,
		order:     policy,
		bounds:    bounds,
		calls:     calls,
		refreshes: rate.NewLimiter(refreshesPerSecond, refreshBurst),
	}
}

// afterWrite reads a cached key back in the same batch as its write, if that has been
// paying. A store that renews a TTL or rewrites a value on every read would otherwise
// never get a hit.
func (r *Refills) afterWrite(conn *upstream.SharedConn, write *command.Spec, key localcache.Key) {
	if conn.Node().InvalidatesLocally() {
		return // the write's reply would drop what was read after it
	}
	reuse := r.backend.Store.Reuse
	entry, cached := conn.Cache.Inspect(key, r.backend.Now) // before the invalidation can arrive
	switch {
	case cached && entry.Bare == 0:
		// No read that takes only the key has been cached, so nothing says how to read it.
	case cached:
		onlyRetimed := entry.Hits > 0 && !write.Replaces
		if onlyRetimed || reuse.NoteWrite(key.Hash, entry) {
			r.refill(conn, key, entry)
		}
	case !write.Replaces:
		// A GET of it may be in the same pipeline, and not have been stored yet.
		beingRead := r.plan(conn, command.Get, [][]byte{nil, key.Name}, 0) && conn.Cache.Filling(&r.read)
		if beingRead && reuse.NoteWrite(key.Hash, entry) {
			r.refill(conn, key, localcache.Info{Bare: command.Get.ID})
		}
	}
}

// Refresh reads a key again whose entry has had enough hits to pay for that, within the budget.
func (r *Refills) Refresh(conn *upstream.SharedConn, key localcache.Key, entry localcache.Info) {
	now := time.Unix(0, int64(r.backend.Host.Now()))
	if r.refreshes.TokensAt(now) < 1 || !r.planRefill(conn, key, entry) || conn.Cache.Filling(&r.read) {
		return
	}
	r.refreshes.AllowN(now, 1)
	r.sendRefill(conn, entry)
}

// renew is Refresh for an entry that will soon pass max-age.
func (r *Refills) renew(conn *upstream.SharedConn, key localcache.Key) {
	entry, cached := conn.Cache.Inspect(key, r.backend.Host.Now())
	if cached && coherence.WorthRefill(entry) {
		r.Refresh(conn, key, entry)
	}
}

// afterTransaction fills a read of a transaction that could not be answered, if it has
// been seen before. The transaction itself cannot be a fill: it would need other commands in it.
func (r *Refills) afterTransaction(conn *upstream.SharedConn, read *request.Command) {
	now := r.backend.Host.Now()
	if !r.plan(conn, read.Spec, read.Args, 0) || r.read.Strict {
		return
	}
	if conn.Cache.WouldHit(&r.read, coherence.InTurn, now) || conn.Cache.Filling(&r.read) {
		return
	}
	if !r.backend.Store.Reuse.NoteRead(r.read.Keys[0].Hash) {
		return
	}
	call := r.calls.get(conn, fillRead, r)
	r.send(call, call.fill.Begin(conn.Cache, &r.read, read.Raw, coherence.StoreReply, now), read.Raw)
}

// selfCheck sends a read that has just hit, for comparison only.
func (r *Refills) selfCheck(conn *upstream.SharedConn, read *request.Command) {
	isTTL := read.Spec.Cache == command.Seconds || read.Spec.Cache == command.Millis
	if isTTL || !r.plan(conn, read.Spec, read.Args, 0) {
		return
	}
	call := r.calls.get(conn, comparedRead, r)
	replies := call.fill.Begin(conn.Cache, &r.read, read.Raw, coherence.CompareOnly, r.backend.Host.Now())
	r.send(call, replies, read.Raw)
}

// plan makes a command the read in hand, and reports whether it may be sent. The size is that of
// an entry which has just been dropped, or 0. Nobody waits for such a read, so it takes no turn.
func (r *Refills) plan(conn *upstream.SharedConn, spec *command.Spec, args [][]byte, size int) bool {
	conn.Cache.Plan(&r.read, spec, args, &r.backend.Config.Cache)
	if !r.read.Cacheable() || r.inFlight >= maxOwnReads || !conn.Room.IsFree() {
		return false
	}
	now := r.backend.Host.Now()
	entry, _ := conn.Cache.Inspect(r.read.Keys[0], now)
	size = max(size, entry.Size, r.bounds.Sizes.largeOf(spec, args))
	// The key has usually just changed, so its old size is no measure.
	r.usage = usage{replies: cmp.Or(size, r.bounds.limits.batchPart), unmeasured: 1}
	return r.usage.replies <= maxOwnReply && r.bounds.redisLimit.allows(conn, r.usage, now)
}

// planRefill is plan for the read of an entry that takes only its key, such as GET or HGETALL.
func (r *Refills) planRefill(conn *upstream.SharedConn, key localcache.Key, entry localcache.Info) bool {
	if entry.Bare == 0 {
		return false
	}
	spec := command.ByID(entry.Bare)
	return r.plan(conn, spec, [][]byte{[]byte(spec.Name), key.Name}, entry.Size) && !r.read.Strict
}

func (r *Refills) refill(conn *upstream.SharedConn, key localcache.Key, entry localcache.Info) {
	if r.planRefill(conn, key, entry) {
		r.sendRefill(conn, entry)
	}
}

// sendRefill sends the read in hand, in place of the entry described.
func (r *Refills) sendRefill(conn *upstream.SharedConn, entry localcache.Info) {
	raw := resp.AppendCommand(nil, r.read.Args...)
	call := r.calls.get(conn, fillRead, r)
	r.send(call, call.fill.BeginRefill(conn.Cache, &r.read, raw, entry, r.backend.Host.Now()), raw)
}

func (r *Refills) send(call *readCall, replies int, raw []byte) {
	r.inFlight++
	call.claim = room.Claim{Bulk: r.usage.replies, Output: r.usage.inRedis()}
	call.conn.Room.Take(call.claim)
	// What is stored will be shown, so it orders later reads as a client's own miss would.
	// safeguard: refill-orders
	orders := call.kind == fillRead && r.order.Configured(r.read.Spec, r.read.Args).CoversNode()
	load := upstream.Load{Replies: replies, Expected: r.usage.replies, Traits: upstream.Traits{Orders: orders}}
	call.sendFill(load, raw, r.backend.Host.Now())
}

// readDone implements readOwner.
func (r *Refills) readDone(call *readCall, _ *upstream.Hold, err error) {
	r.inFlight--
	if err != nil {
		return
	}
	if call.kind == comparedRead {
		r.backend.Counts.SelfChecks++
	}
	call.conn.NoteOwnReply(call.reply)
}
