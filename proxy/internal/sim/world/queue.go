package world

import "time"

// eventTarget is what an event is for: a timer, a pipe, or a machine with calls of Soon to make.
type eventTarget interface {
	// machine returns where the event happens.
	machine() *Machine
	// handle takes the event. Only a pipe uses the offset.
	handle(offset int)
}

// event is something that is due at a moment.
type event struct {
	at     time.Duration
	order  uint64 // in which it was queued, which breaks ties
	target eventTarget
	offset int // for a pipe, how far its stream has arrived
}

func (e *event) before(other *event) bool {
	if e.at != other.at {
		return e.at < other.at
	}
	return e.order < other.order
}

// eventQueue is a binary heap with the earliest event first. It does not use container/heap, which would
// allocate for each event.
type eventQueue struct {
	events []event
	pushed uint64 // how many events there have been
}

func (q *eventQueue) hasEventBy(limit time.Duration) bool {
	return len(q.events) > 0 && q.events[0].at <= limit
}

func (q *eventQueue) push(at time.Duration, target eventTarget, offset int) {
	q.pushed++
	added := event{at: at, order: q.pushed, target: target, offset: offset}
	q.events = append(q.events, added)
	// Later parents move down until the gap is where the new event belongs.
	gap := len(q.events) - 1
	for gap > 0 {
		parent := (gap - 1) / 2
		if !added.before(&q.events[parent]) {
			break
		}
		q.events[gap] = q.events[parent]
		gap = parent
	}
	q.events[gap] = added
}

// pop removes and returns the earliest event. The queue must not be empty.
func (q *eventQueue) pop() event {
	left := len(q.events) - 1
	first := q.events[0]
	last := q.events[left]
	// Earlier children move up until the gap is where the last event belongs.
	gap := 0
	for child := 1; child < left; child = 2*gap + 1 {
		if child+1 < left && q.events[child+1].before(&q.events[child]) {
			child++
		}
		if last.before(&q.events[child]) {
			break
		}
		q.events[gap] = q.events[child]
		gap = child
	}
	q.events[gap] = last
	q.events = q.events[:left]
	return first
}
