package request

import (
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

// Redis must run a client's commands in the order in which they were sent. One connection
// keeps that order by itself. This file says when a request has to wait because it would take
// another connection than those ahead of it.

// MaySendShared reports whether a request may go on a node's shared connection now.
func (q *Queue) MaySendShared(req *Request, node *upstream.Node) bool {
	// safeguard: change-connection
	if q.UsesDedicated() {
		return false
	}
	return !node.InCluster() || q.maySendInCluster(req, node)
}

// MaySendDedicated reports whether a request may go on a dedicated connection to a node now.
func (q *Queue) MaySendDedicated(req *Request, node *upstream.Node) bool {
	if q.UsesShared() {
		return false
	}
	return !node.InCluster() || q.maySendInCluster(req, node)
}

// NoteSent must be told of each request that is sent.
func (q *Queue) NoteSent(req *Request, node *upstream.Node) {
	q.lastNode = node
	q.lastGather = req.Gather
}

// While a hash slot moves, its keys are on two nodes, and nothing says so before the
// first redirect. So a command could overtake an earlier one that is redirected:
//
//	SET {a}data → ASK ... DEL {a}lock → done ... SET {a}data on the other node
//
// Commands on one and the same key are redirected alike. Otherwise a write waits for
// the slot's earlier commands, and a read is sent again if one of those is redirected.
// Commands that have arrived together are spared that wait by a bundle.

func (q *Queue) maySendInCluster(req *Request, node *upstream.Node) bool {
	sameCommand := req.Gather != nil && req.Gather == q.lastGather
	switch {
	case req.Placement == PlacedAlone:
		return sameCommand || q.Settled()
	case q.AwaitsLoneRequest():
		return false
	case q.slots.mayBeDivided(req):
		return false
	case req.IsRead() && req.Target.Slot == hashslot.None:
		return req.Spec.Stateless || len(q.slots) == 0 // a DBSIZE or a SCAN must see a write that is sent again
	case req.IsRead():
		return true
	case req.Target.Slot != hashslot.None:
		return !q.slots.mayOvertake(req)
	case len(q.slots) > 0:
		return false // a PUBLISH or a FLUSHALL must not overtake a write, which may yet be redirected
	}
	return sameCommand || q.Settled() || q.lastNode == node
}

// HasInFlight reports whether any of the client's commands for a slot is in flight.
func (q *Queue) HasInFlight(slot int) bool { return q.slots[slot].commands > 0 }

// Redirect has the request sent again, and the later reads of its slot after it.
func (r *Request) Redirect() {
	// safeguard: slot-redirected
	r.queue.slots.noteRedirect(r.Target.Slot)
	r.Resend()
}

// FollowsRedirect reports whether an earlier command of the request's slot has been redirected.
func (r *Request) FollowsRedirect() bool {
	slots := r.queue.slots
	return len(slots) > 0 && slots[r.Target.Slot].redirected
}

// slotOrder describes a client's commands in flight, by hash slot.
type slotOrder map[int]slotUse

type slotUse struct {
	commands   int
	key        uint64 // the hash of the one key that they all have, or SeveralKeys
	redirected bool   // one has been, so the entry stays until all have been sent again
	asking     bool   // one has been sent on to the node that is taking the slot in
}

// SeveralKeys stands in for the hash of a key where there is not just one.
const SeveralKeys = 0

// OnlyKey returns the hash of the request's one key, or SeveralKeys.
func (r *Request) OnlyKey() uint64 {
	var room [2][]byte
	keys := r.Spec.AppendKeys(room[:0], r.Args)
	if len(keys) != 1 || r.Tx != nil {
		return SeveralKeys
	}
	return localcache.NewKey(keys[0]).Hash
}

func (o *slotOrder) count(req *Request, sign int) {
	if *o == nil {
		*o = slotOrder{}
	}
	slot := req.Target.Slot
	use := (*o)[slot]
	if sign > 0 {
		key := req.OnlyKey()
		if use.commands > 0 && use.key != key {
			key = SeveralKeys
		}
		use.key = key
		use.asking = use.asking || req.Retry.Asking
	}
	use.commands += sign
	if use.commands > 0 || use.redirected {
		(*o)[slot] = use
	} else {
		delete(*o, slot)
	}
}

func (o slotOrder) noteRedirect(slot int) {
	if use, inFlight := o[slot]; inFlight {
		use.redirected = true
		o[slot] = use
	}
}

// mayOvertake reports whether a command could run although an earlier one of its slot is redirected.
func (o slotOrder) mayOvertake(req *Request) bool {
	use := o[req.Target.Slot]
	return use.commands > 0 && (use.key == SeveralKeys || use.key != req.OnlyKey())
}

// mayBeDivided reports whether a command and its slot's earlier ones might be on two nodes.
func (o slotOrder) mayBeDivided(req *Request) bool {
	use := o[req.Target.Slot]
	return use.commands > 0 && (use.asking || req.Retry.Asking)
}
