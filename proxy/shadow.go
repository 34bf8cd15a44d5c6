package proxy

import (
	"bytes"
	"math"
	"math/rand/v2"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// In shadow mode every read is sent, and compared with the cache when its reply
// arrives. To predict cache mode's hit ratio, a lane also keeps track of what it
// would have done with each read.

// shadowRole is what cache mode would have done with a read.
type shadowRole uint8

const (
	shadowSent    shadowRole = iota // and every command outside shadow mode
	shadowHit                       // answered at once
	shadowWaiting                   // left to wait its turn
)

// shadowLane counts a lane's unsettled slots by their roles.
type shadowLane struct {
	real    int // those that cache mode would have outstanding too
	waiting int
}

func (l *lane) enterShadow(sl *slot, r *read) {
	s := l.session
	cached := l.mirror.has(r, s.now, s.cfg.Cache.MaxStaleness)
	switch {
	case cached && l.shadow.real == 1 && !r.strict:
		sl.shadow = shadowHit
		l.shadow.real--
	case cached || l.mirror.filling(r):
		sl.shadow = shadowWaiting
		l.shadow.waiting++
	}
}

func (l *lane) leaveShadow(sl *slot) {
	if sl.shadow != shadowHit {
		l.shadow.real--
	}
	if sl.shadow == shadowWaiting {
		l.shadow.waiting--
	}
}

// demoteShadows is shadow mode's sendWaiting.
func (l *lane) demoteShadows() {
	for sl := l.head; l.shadow.waiting > 0; sl = sl.nextInLane {
		if sl.shadow == shadowWaiting && (sl.state == sent || sl.state == waiting) {
			sl.shadow = shadowSent
			l.shadow.waiting--
		}
	}
}

// judgeShadow reports whether an answered read would have been a hit.
func (l *lane) judgeShadow(sl *slot, cached bool) bool {
	if sl.shadow == shadowWaiting && !cached {
		l.demoteShadows()
	}
	return sl.shadow != shadowSent
}

// hitsUntilCheck draws the number of hits up to and including the next one to be
// checked, so that each is checked with the given probability.
func hitsUntilCheck(share float64) int {
	if share <= 0 {
		return math.MaxInt
	}
	return 1 + int(min(math.Log(1-rand.Float64())/math.Log1p(-share), math.MaxInt32))
}

// selfCheck sends the read that has just hit, for comparison only.
func (s *session) selfCheck(m *mirror) {
	const maxChecksInFlight = 1024
	s.nextCheck = hitsUntilCheck(s.cfg.Cache.SelfCheck)
	if s.read.isTTL() || m.checks.Load() >= maxChecksInFlight {
		return
	}
	m.checks.Add(1)
	f := m.newFetch(s, nil)
	f.read.copyFrom(&s.read)
	f.compare = true
	f.send(s.read.Raw)
}

// compareWithCache runs on the line's reader. Every change that Redis announced
// before this reply has been applied, and the clock is read after Redis read its
// own, so an entry that is still there and differs is wrong.
func (f *fetch) compareWithCache() {
	m, r, reply := f.mirror, &f.read, resp.Reply(f.reply)
	if f.slot == nil {
		m.checks.Add(-1)
		defer m.srv.counters.selfChecks.Add(1)
	}
	if !r.isCached() || (reply.IsError() && !reply.HasCode("WRONGTYPE")) {
		return
	}
	m.scratch, _, f.matched = m.lookup(m.scratch[:0], r, clock.Now())
	unordered := r.spec.Flags&command.Unordered != 0
	if !f.matched || r.isTTL() || bytes.Equal(m.scratch, reply) || (unordered && resp.SameSet(m.scratch, reply)) {
		return
	}
	for _, key := range r.keys {
		m.part.Drop(key)
	}
	m.drops.Add(1)
	m.srv.log.Warn("the cache differed from Redis, and the entry was dropped",
		zap.String("command", r.spec.Name), zap.String("key", string(r.keys[0].Name[:min(len(r.keys[0].Name), 256)])))
	m.srv.counters.mismatches.Add(1)
}
