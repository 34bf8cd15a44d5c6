package session

import (
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

// queue is a client's requests whose replies have not gone out, in order, with the
// sums that routing needs.
type queue struct {
	head, tail *request
	cursor     *request // none before it is unsent, unless some are to be sent again

	count     int
	requested int // bytes of the requests
	ready     int // bytes of the replies that have come

	onLines     int // waiting or sent
	onPrivates  int // sent or held
	heldReplies int // replies from a line, or hits
	expected    int // bytes of the replies that the lines owe
	pops        int // of those on the lines
	retries     int

	swap *request // a SWAPDB whose reply has yet to go out, or nil

	alone    int // sent, and not yet released
	lastNode *upstream.Node
	lastSent *gather
	slots    slotOrder
}

// settled reports whether nothing is in flight.
func (q *queue) settled() bool { return q.onLines+q.onPrivates+q.heldReplies == 0 }

func (q *queue) push(e *request) { q.insert(e, q.tail) }

// insert puts a request behind another, or with nil at the head.
func (q *queue) insert(e, after *request) {
	if after == nil {
		e.next, q.head = q.head, e
	} else {
		e.next, after.next = after.next, e
	}
	if e.next == nil {
		q.tail = e
	}
	if q.cursor == e.next {
		q.cursor = e
	}
	q.count++
	q.requested += len(e.raw)
}

// remove takes out the request behind another, or with nil the head.
func (q *queue) remove(after *request) *request {
	link := &q.head
	if after != nil {
		link = &after.next
	}
	e := *link
	if *link = e.next; q.tail == e {
		q.tail = after
	}
	if q.cursor == e {
		q.cursor = e.next
	}
	q.tally(e, -1)
	q.count--
	q.requested -= len(e.raw)
	return e
}

// set moves a request to another state. Its seat, private and expected must be those
// of the state that it leaves until this has been called.
func (q *queue) set(e *request, to state) {
	q.tally(e, -1)
	if to > sent {
		e.expected = len(e.reply)
	}
	if to == done {
		e.s.meter.completed(e)
	}
	if to == unsent {
		q.retries++
	}
	if e == q.swap && to != held {
		q.swap = nil
	}
	e.state = to
	q.tally(e, 1)
}

func (q *queue) tally(e *request, sign int) {
	flying := e.state == waiting || e.state == sent
	switch {
	case e.state == unsent:
		return
	case e.state == done || e.state == lost || e.spec == nil:
	case e.private != nil:
		q.onPrivates += sign
	case e.state == held:
		q.heldReplies += sign
	default:
		if q.onLines, q.expected = q.onLines+sign, q.expected+sign*e.expected; e.pops() {
			q.pops += sign
		}
	}
	if e.alone {
		q.alone += sign
	}
	if !flying {
		q.ready += sign * e.expected
	} else if e.place.Slot != hashslot.None {
		q.slots.tally(e, sign)
	}
}

// nextUnsent returns the request to route next, if there is one and its time has come.
func (q *queue) nextUnsent() (*request, wait) {
	// safeguard: behind-swap
	if q.swap != nil {
		return nil, forEarlier
	}
	if q.retries > 0 {
		if !q.settled() {
			return nil, forEarlier
		}
		q.cursor, q.retries = q.head, 0
		clear(q.slots)
	}
	for q.cursor != nil && q.cursor.state != unsent {
		q.cursor = q.cursor.next
	}
	return q.cursor, notWaiting
}

func (q *queue) hasWrites() bool {
	for e := q.head; e != nil; e = e.next {
		if e.state < held && !e.isRead() {
			return true
		}
	}
	return false
}

// mayFollow reports whether a request may be sent to a node now, by a line or privately.
// It is what keeps a client's commands in order.
func (q *queue) mayFollow(e *request, node *upstream.Node, privately bool) bool {
	together := e.gather != nil && e.gather == q.lastSent
	switch {
	// safeguard: change-connection
	case privately && q.onLines+q.heldReplies > 0, !privately && q.onPrivates > 0:
		return false
	case !node.InCluster():
		return true
	case e.alone:
		return together || q.settled()
	case q.alone > 0, q.slots.divided(e):
		return false
	case e.isRead():
		return true
	case e.place.Slot != hashslot.None:
		return !q.slots.mayOvertake(e)
	}
	// A PUBLISH or a FLUSHALL must not overtake a write, which may yet be redirected.
	return len(q.slots) == 0 && (together || q.settled() || q.lastNode == node)
}

// While a hash slot moves, its keys are on two nodes, and nothing says so before the
// first redirect. So a command could overtake an earlier one that is redirected:
//
//	SET {a}data → ASK ... DEL {a}lock → done ... SET {a}data on the other node
//
// Commands on one and the same key are redirected alike. Otherwise a write waits for
// the slot's earlier commands, and a read is redone if one of those is redirected.

// slotOrder describes a client's commands in flight, by hash slot.
type slotOrder map[int]slotUse

type slotUse struct {
	commands   int
	key        uint64 // the hash of the one key that they all have, or severalKeys
	redirected bool
	asked      bool // one has been sent on to the node that is taking the slot in
}

const severalKeys = 0

func (e *request) onlyKey() uint64 {
	var room [2][]byte
	if keys := e.spec.AppendKeys(room[:0], e.args); len(keys) == 1 && e.tx == nil {
		return localcache.NewKey(keys[0]).Hash
	}
	return severalKeys
}

func (o *slotOrder) tally(e *request, sign int) {
	if *o == nil {
		*o = slotOrder{}
	}
	use := (*o)[e.place.Slot]
	if sign > 0 {
		key := e.onlyKey()
		if use.commands > 0 && use.key != key {
			key = severalKeys
		}
		use.key, use.asked = key, use.asked || e.retry.asking
	}
	if use.commands += sign; use.commands > 0 || use.redirected {
		(*o)[e.place.Slot] = use
	} else {
		delete(*o, e.place.Slot)
	}
}

// redirect has the slot's later reads redone.
func (o slotOrder) redirect(slot int) {
	if use, inFlight := o[slot]; inFlight {
		use.redirected = true
		o[slot] = use
	}
}

func (o slotOrder) behindRedirect(e *request) bool { return len(o) > 0 && o[e.place.Slot].redirected }

func (o slotOrder) mayOvertake(e *request) bool {
	use := o[e.place.Slot]
	return use.commands > 0 && (use.key == severalKeys || use.key != e.onlyKey())
}

// divided reports whether a command and its slot's earlier ones might be on two nodes.
func (o slotOrder) divided(e *request) bool {
	use := o[e.place.Slot]
	return use.commands > 0 && (use.asked || e.retry.asking)
}
