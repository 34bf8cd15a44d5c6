package check

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
)

// noStep is the result of a search that finds no step.
const noStep = -1

// snapshot is all that one reply says of the data: the reply to a read, or to the EXEC of a transaction that
// only reads. Its keys must have held their values together, at one step.
type snapshot struct {
	req          *request
	observations []observation
}

// add takes in the reply to one read, and reports whether it has the right shape.
func (s *snapshot) add(read *request, reply resp.Reply) bool {
	if read.kind != mget {
		s.observe(read, read.args[1], reply)
		return true
	}
	keys := read.args[1:]
	if reply[0] != resp.Array || reply.Len() != len(keys) {
		return false
	}
	for element := range reply.Elements() {
		s.observe(read, keys[0], element)
		keys = keys[1:]
	}
	return true
}

func (s *snapshot) observe(read *request, key []byte, reply resp.Reply) {
	session := s.req.session
	o := observation{
		key:      session.checker.key(session.db, key),
		kind:     read.kind,
		reply:    reply,
		protocol: session.protocol,
		received: session.checker.now(),
	}
	if read.kind == hget {
		o.field = read.args[2]
	}
	s.observations = append(s.observations, o)
}

// slot returns the slot of a snapshot whose keys are all in one.
func (s *snapshot) slot() *slot { return s.observations[0].key.slot }

// bySlot divides the snapshot into one for each slot.
func (s *snapshot) bySlot() []snapshot {
	var parts []snapshot
	for _, o := range s.observations {
		i := slices.IndexFunc(parts, func(part snapshot) bool { return part.slot() == o.key.slot })
		if i < 0 {
			i = len(parts)
			parts = append(parts, snapshot{req: s.req})
		}
		parts[i].observations = append(parts[i].observations, o)
	}
	return parts
}

func (s *snapshot) freshness(key *history) freshness {
	return s.req.session.proxy.freshness(key, s.req.sent)
}

// node returns the node whose values a snapshot of one slot shows. That is unknown if the slot has moved so
// lately that a value from its old node may still be served.
func (s *snapshot) node() int {
	since := s.req.sent
	for _, o := range s.observations {
		since = min(since, s.freshness(o.key).since)
	}
	return s.slot().nodeSince(since)
}

// order returns the least safe cache.order among the keys. Each value may be a hit, which shows only what an
// earlier reply about that key alone has shown.
func (s *snapshot) order() config.Order {
	order := config.OrderAll
	for _, o := range s.observations {
		order = max(order, o.key.order)
	}
	return order
}

// isOrdered reports whether promise 4 holds for all of the keys.
func (s *snapshot) isOrdered() bool {
	for _, o := range s.observations {
		if !s.freshness(o.key).ordered {
			return false
		}
	}
	return true
}

// place returns the first step, from floor on, at which all of the observations fit, or noStep.
func (s *snapshot) place(floor int) int {
	if !s.isOrdered() {
		return s.placeApart(floor)
	}
	// An observation that fits only later raises the floor, and all the others must then fit there too.
	agreed := 0
	for i := 0; agreed < len(s.observations); i = (i + 1) % len(s.observations) {
		o := &s.observations[i]
		step := s.earliestStep(o, floor, s.freshness(o.key).since)
		if step == noStep {
			return noStep
		}
		if step > floor {
			floor = step
			agreed = 0
		}
		agreed++
	}
	return floor
}

// placeApart is place for a snapshot with a key that is exempt from promise 4. Each key need only fit at some
// step of its own, and the reply shows nothing beyond the floor.
func (s *snapshot) placeApart(floor int) int {
	for i := range s.observations {
		o := &s.observations[i]
		fresh := s.freshness(o.key)
		from := 0
		if fresh.ordered {
			from = floor
		}
		if s.earliestStep(o, from, fresh.since) == noStep {
			return noStep
		}
	}
	return floor
}

// earliestStep returns the first step, from floor on, at which an observation fits, or noStep. Versions that
// had been replaced before the moment since do not count.
func (s *snapshot) earliestStep(o *observation, floor int, since time.Duration) int {
	i := o.firstFit(o.key.oldestAllowed(s.req, floor, since), s.req.sent)
	if i < 0 {
		return noStep
	}
	return max(floor, o.key.versions[i].step)
}

// diagnose returns the promise that a snapshot with no place breaks, and how. It adds the promises' limits
// one by one, and names the first under which an observation no longer fits.
func (s *snapshot) diagnose(floor shownStep) (Promise, string) {
	const ignoringTTLs = 0 // as the time of sending
	for i := range s.observations {
		o := &s.observations[i]
		fresh := s.freshness(o.key)
		sinceOwnWrite := o.key.oldestAllowed(s.req, 0, 0)
		switch {
		case o.spared != nil && o.firstFit(0, s.req.sent) < 0:
			return SameBytes, "Redis has not run it, and ttl-slack never allowed that"
		case o.firstFit(0, ignoringTTLs) < 0:
			return SameBytes, "the key never held that"
		case o.firstFit(0, s.req.sent) < 0:
			return NeverPastExpiry, "its time had run out"
		case o.firstFit(sinceOwnWrite, s.req.sent) < 0 && o.firstFit(sinceOwnWrite, ignoringTTLs) >= 0:
			return NeverPastExpiry, "a write that this proxy had answered gave it a TTL, which had run out"
		case o.firstFit(sinceOwnWrite, s.req.sent) < 0:
			return WritesAreSeen, "a write that this proxy had answered replaced it"
		case fresh.ordered && s.earliestStep(o, floor.step, 0) == noStep:
			return NeverBehind, "this proxy had delivered something later: " + floor.String()
		case s.earliestStep(o, 0, fresh.since) == noStep:
			return BoundedStaleness, "it had been replaced for over " + (s.req.sent - fresh.since).String()
		}
	}
	return SameBytes, "the keys did not hold that together"
}
