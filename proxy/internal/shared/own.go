package shared

import (
	"cmp"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/room"
)

const (
	maxOwnReads = 1024      // in flight
	maxOwnReply = 256 << 10 // in bytes
)

// ownReads sends the reads that no client waits for: self-checks, whatever is read ahead, and the fills for
// ttl-slack. A value is always read back from Redis, never taken from a write: another's write could come between that and the
// command that starts tracking.
type ownReads struct {
	backend *backend.Backend
	order   *order.Policy
	bounds  *bounds
	calls   *readCalls

	read     coherence.Read // the plan of the read in hand
	usage    usage          // of that read
	inFlight int
}

// selfCheck sends a read that has just hit, for comparison only.
func (r *ownReads) selfCheck(conn *upstream.SharedConn, read *request.Command) {
	isTTL := read.Spec.Cache == command.Seconds || read.Spec.Cache == command.Millis
	if isTTL || r.plan(conn, read.Spec, read.Args, 0) != sendable {
		return
	}
	call := r.calls.get(conn, comparedRead, r)
	replies := call.fill.Begin(conn.Cache, &r.read, read.Raw, coherence.CompareOnly, r.backend.Host.Now())
	r.send(call, replies, read.Raw)
}

// prospect is whether a read of the proxy's own can be sent.
type prospect uint8

const (
	sendable   prospect = iota
	noRoom              // not at this moment
	unsendable          // it is not cached, is too large, or is on its way already
)

// plan makes a command the read in hand. The size is what its reply is expected to have, or 0. Nobody waits
// for such a read, so it takes no turn.
func (r *ownReads) plan(conn *upstream.SharedConn, spec *command.Spec, args [][]byte, size int) prospect {
	conn.Cache.Plan(&r.read, spec, args, &r.backend.Config.Cache)
	if !r.read.Cacheable() {
		return unsendable
	}
	now := r.backend.Host.Now()
	entry, _ := conn.Cache.Inspect(r.read.Keys[0], now)
	size = max(size, entry.Size, r.bounds.Sizes.largeOf(spec, args))
	// The key has usually just changed, so its old size is no measure.
	r.usage = usage{replies: cmp.Or(size, r.bounds.limits.batchPart), unmeasured: 1}
	switch {
	case r.usage.replies > maxOwnReply:
		return unsendable
	case r.inFlight >= maxOwnReads || !conn.Room.IsFree() || !r.bounds.redisLimit.allows(conn, r.usage, now):
		return noRoom
	case conn.Stuck() || conn.Refusing():
		return noRoom // it would only wait, or get an error
	}
	return sendable
}

// send sends the read in hand, whose fill has begun. The call's owner must pass its outcome to readDone.
func (r *ownReads) send(call *readCall, replies int, raw []byte) {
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
func (r *ownReads) readDone(call *readCall, _ *upstream.Hold, err error) {
	r.inFlight--
	read := &call.fill.Read
	if err != nil {
		r.bounds.Sizes.record(read.Spec, read.Args, suspectSize) // its reply may be what closed the connection
		return
	}
	r.bounds.Sizes.record(read.Spec, read.Args, len(call.reply))
	if call.kind == comparedRead {
		r.backend.Counts.SelfChecks++
	}
	call.conn.NoteOwnReply(call.reply)
}
