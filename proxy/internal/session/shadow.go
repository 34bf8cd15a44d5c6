package session

import "github.com/nearside/nearside/internal/coherence"

// shadowRole is what cache mode would have done with a request. In shadow mode every
// read is sent, and compared with the cache when its reply arrives.
type shadowRole uint8

const (
	shadowSent    shadowRole = iota // and every request outside shadow mode
	shadowHit                       // answered at once
	shadowWaiting                   // left to wait its turn
)

// shadowRead sends a read, and notes what cache mode would have done with it.
func (t *seat) shadowRead(e *request, r *coherence.Read, wouldHit, wouldWait bool) {
	s, node := t.s, t.line.Node()
	atOnce := wouldHit && t.real == 0
	if atOnce {
		// No barrier is sent in shadow mode. One would have taken a trip.
		cause := s.hub.order.causeFor(node)
		e.behind = cause.node != nil && s.now-cause.at < node.RoundTrip()
	}
	if e.behind {
		s.hub.blameOrder(node, s.now)
	}
	switch {
	case atOnce && !e.behind:
		e.shadow = shadowHit
	case e.behind || wouldWait:
		e.shadow = shadowWaiting
		t.shadows++
	}
	t.forward(e, r)
}

// demoteShadows is shadow mode's sendWaiting.
func (t *seat) demoteShadows() {
	for e := t.head; t.shadows > 0; e = e.nextInSeat {
		if e.shadow == shadowWaiting {
			e.shadow = shadowSent
			t.shadows--
		}
	}
}
