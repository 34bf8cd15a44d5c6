// Package pipeline carries many clients' requests on one connection, and hands out the replies and the
// invalidations in the order in which Redis sent them.
//
// A Writer gathers calls into batches, a Queue keeps them while they are in flight, and a Reader
// applies their replies:
//
//	Writer ──▶ │ call, call, call, token │ call, TIME, token │ ──▶ Redis ──▶ Reader
//	           └──────── a batch ────────┴───── a batch ─────┘
//
// Replies are matched to requests by position, so one that Redis answers twice would give every
// later request the wrong reply. The package guarantees that no reply is handed out before its batch's
// random token has come back where it should, and that each call is done exactly once. What the replies
// and invalidations mean for the cache is left to the Handler.
package pipeline

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/fifo"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/ordering"
	"github.com/nearside/nearside/upstream/redisconn"
)

// Call receives the outcome of some requests.
type Call interface {
	// Reply is called for each reply in turn. It is lent until Done returns.
	Reply(resp.Reply)
	// Done is called once: after the last reply and every invalidation up to the next, or with the
	// reason why the connection closed first. If hold is not nil, the reply has to wait for it.
	Done(hold *ordering.Hold, err error)
}

// Load is what a call's requests put on the connection. With no replies, the call is a barrier.
type Load struct {
	Replies  int
	Expected int // the size of those, in bytes
	Tracking Tracking
	Traits
}

// Traits is what kind of requests a Load has. It is a type of its own because the compiler keeps
// only a struct of up to four fields in registers, and every forwarded command passes one along.
type Traits struct {
	Writes bool
	Script bool
	// Unbounded says that its reply is of unknown size, and that its client has more of those in flight.
	Unbounded bool
	Orders    bool // the caches of other connections must catch up with its replies before their next hit
}

// Tracking says whether Redis is to track a request's keys.
type Tracking uint8

// The choices.
const (
	Untracked Tracking = iota
	Tracked
	// Indifferent is for a request that reads no key, or only keys that are cached.
	Indifferent
)

// totals are the sums of some calls' loads.
type totals struct {
	calls    int
	replies  int
	expected int // in bytes

	// How many of the calls have these flags.
	writes, scripts, orders, unbounded int
}

// add counts a load in, or with a sign of -1 out. It is the only place where a sum changes.
func (t *totals) add(load *Load, sign int) {
	t.calls += sign
	t.replies += sign * load.Replies
	t.expected += sign * load.Expected
	if load.Writes {
		t.writes += sign
	}
	if load.Script {
		t.scripts += sign
	}
	if load.Unbounded {
		t.unbounded += sign
	}
	if load.Orders {
		t.orders += sign
	}
}

// ending is the last request of a batch. Redis sends a write's invalidation just after the write's
// reply, so the reply to this request comes after all the invalidations that the batch causes.
type ending uint8

const (
	pingToken    ending = iota // PING with the token
	unknownToken               // the token as a command, for when Redis refuses PING
	noToken                    // the batch is only the proxy's own heartbeat or TIME, which needs no proof
)

// batch is a run of the queue's calls that leave together.
type batch struct {
	totals
	hasTimestamp bool // it has TIME after the calls
	checksSlots  bool // it asks whether a Cluster's node still owns its slots

	// These are set when it is sealed.
	ending   ending
	token    redisconn.Token
	sent     time.Duration
	sequence uint64 // the latest sequence number at that moment

	barriers []Call // that have joined it in flight
}

// allReplies returns how many replies the batch gets, with those to the proxy's own requests at its end.
func (b *batch) allReplies() int {
	if b.hasTimestamp && b.ending != noToken {
		return b.replies + 2
	}
	// safeguard: batch-frames
	return b.replies + 1
}

func (b *batch) endBarriers(err error) {
	for _, barrier := range b.barriers {
		barrier.Done(nil, err)
	}
}

type queuedCall struct {
	call Call
	load Load
}

// Queue is a connection's calls that are not done yet, oldest first. The zero Queue is empty.
//
// The batches divide the calls among them: first come those of each sealed batch, then those of the next.
type Queue struct {
	calls  fifo.Queue[queuedCall]
	totals totals // of all the calls

	sealed  fifo.Queue[batch] // in flight
	next    batch             // still being gathered
	arrived int               // how many sealed batches have all their replies, and wait for a later token
}

// Len returns the number of calls.
func (q *Queue) Len() int { return q.totals.calls }

// HasWrite reports whether any of the calls may write.
func (q *Queue) HasWrite() bool { return q.totals.writes > 0 }

// HasScript reports whether any of the calls runs a script.
func (q *Queue) HasScript() bool { return q.totals.scripts > 0 }

func (q *Queue) push(call Call, load Load) {
	q.calls.Push(queuedCall{call: call})
	queued := q.calls.At(q.calls.Len() - 1)
	queued.load = load // in place, which spares a copy
	q.totals.add(&queued.load, +1)
	q.next.add(&queued.load, +1)
}

// oldest returns the first call. The pointer is good until the next push.
func (q *Queue) oldest() *queuedCall { return q.calls.At(0) }

func (q *Queue) dropOldest() {
	q.totals.add(&q.oldest().load, -1)
	q.calls.Drop()
}

func (q *Queue) sealNext() {
	q.sealed.Push(q.next)
	q.next = batch{}
}

// needsUnknownToken reports whether replies wait for proof, and no token that Redis cannot refuse is on its way.
func (q *Queue) needsUnknownToken() bool {
	return q.arrived > 0 && q.sealed.At(q.sealed.Len()-1).ending != unknownToken
}

// Fail ends every call, for a connection that has closed.
func (q *Queue) Fail(cause error) {
	for q.Len() > 0 {
		call := q.oldest().call
		q.dropOldest()
		call.Done(nil, cause)
	}
	for _, b := range q.sealed.All() {
		b.endBarriers(cause)
	}
}

// TimestampPending reports whether a TIME is about to be sent, or is in flight.
func (q *Queue) TimestampPending() bool {
	return q.next.hasTimestamp || slices.ContainsFunc(q.sealed.All(), func(b batch) bool { return b.hasTimestamp })
}

// MarkSlotCheck notes that the next batch asks whether the node still owns its slots.
func (q *Queue) MarkSlotCheck() { q.next.checksSlots = true }

// NextChecksSlots reports whether the next batch has been marked so.
func (q *Queue) NextChecksSlots() bool { return q.next.checksSlots }

// Barrier describes the batches that will do as a barrier.
type Barrier struct {
	Sequence    uint64 // the batch was sent after this sequence number was given out
	ChecksSlots bool   // and it has to check the node's slots
}

// InFlight reports whether such a batch is in flight.
func (q *Queue) InFlight(barrier Barrier) bool { return q.firstMatch(barrier) != nil }

// Join has a call done once the first such batch has been applied. One must be InFlight.
func (q *Queue) Join(barrier Barrier, call Call) {
	b := q.firstMatch(barrier)
	b.barriers = append(b.barriers, call)
}

func (q *Queue) firstMatch(barrier Barrier) (first *batch) {
	sealed := q.sealed.All()
	for i := len(sealed) - 1; i >= 0 && sealed[i].sequence >= barrier.Sequence; i-- {
		if sealed[i].checksSlots || !barrier.ChecksSlots {
			first = &sealed[i]
		}
	}
	return first
}
