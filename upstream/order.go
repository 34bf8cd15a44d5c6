package upstream

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/localcache"
)

// News from one connection puts the node's other lines in debt (coherence/ledger.go).
// That costs nobody a trip that Redis would not, but beside a busy queue nothing would
// hit. So the lines that are being read, the hot ones, are brought up to date instead:
//
//   - by a stamp. TIME follows the request on its own connection, and a moment later
//     another is sent on each hot line. One that is strictly later ran after the request.
//   - by a barrier, for which the reply is held. That is for a steady stream of messages
//     or wake-ups, which no stamp can go beside.
//
// Whenever that does not work out, the line owes after all.

const (
	maxHotLines = 8
	hotFor      = time.Second
	// heatGrain is how exactly a line's latest read is known, which spares most hits the recording.
	heatGrain = 50 * time.Millisecond
	// Debts may stop a line's steady hits for a tenth of the time, in bursts of eight.
	debtCost, debtBurst = 10, 8
	steadyTrips         = 4
	// barrierPatience is how long a reply is held for a barrier.
	barrierPatience = 100 * time.Millisecond
	// stampPatience is the least for a stamp, which a busy host can delay.
	stampPatience = 5 * time.Millisecond
	minGap        = 10 * time.Microsecond
)

// heat is how much a line is being read.
type heat struct {
	read      time.Duration // when a hit was last wanted, to within heatGrain
	wanted    atomic.Int64  // how often since
	steady    bool          // before that, once in steadyTrips or more
	debtUntil time.Duration // when its recent debts will have been earned back
	stalled   time.Duration // when a hold last gave up on it
	catchUps  int           // barriers that no read waited for, since it was last read
}

// order is a node's hot lines, and the replies that wait for them.
type order struct {
	node    *Node
	hot     []*SharedConn
	excused []*coherence.Partition // scratch
	holds   []*Hold
	trip    time.Duration // a round trip, on a quiet line
	gap     time.Duration // between a request and the hot lines' stamps
	armed   time.Duration // when the stamps were asked for; 0 if they have been sent
	asked   time.Duration // when the latest request that needs them was
}

// ReadLately reports whether Heat would change nothing.
func (l *SharedConn) ReadLately(now time.Duration) bool { return now-l.heat.read < heatGrain }

// CountRead is Heat for a line that is Hot. It is safe beside other calls of it.
func (l *SharedConn) CountRead() { l.heat.wanted.Add(1) }

// NoteRead notes that a hit is wanted from the line.
func (l *SharedConn) NoteRead(now time.Duration) {
	l.CountRead()
	l.sampler.wake(l, now)
	if o := &l.node.order; !l.ReadLately(now) {
		l.heat.catchUps = 0
		l.heat.steady = time.Duration(l.heat.wanted.Swap(0))*steadyTrips*o.trip >= now-l.heat.read
		if l.heat.read = now; len(o.hotLines(now)) < maxHotLines && !slices.Contains(o.hot, l) {
			o.hot = append(o.hot, l)
		}
	}
}

func (o *order) hotLines(now time.Duration) []*SharedConn {
	o.hot = slices.DeleteFunc(o.hot, func(l *SharedConn) bool { return !l.Open() || now-l.heat.read > hotFor })
	return o.hot
}

func (l *SharedConn) needsOrder() bool { return l.Cache.Tracking && l.Cache.Occupied() }

// observe follows the shortest round trips quickly, and longer ones slowly.
func (o *order) observe(trip time.Duration) {
	switch {
	case o.trip == 0:
		o.trip, o.gap = trip, minGap
	case trip < o.trip:
		o.trip -= (o.trip - trip) / 2
	default:
		o.trip += min(trip-o.trip, o.trip+minGap) / 16
	}
}

// wantsStamp reports whether a request that may make news should be followed by TIME,
// and then has the hot lines' stamps sent.
func (o *order) wantsStamp(source *SharedConn, a *UserPool, now time.Duration) bool {
	if a == nil || a.noTime || !slices.ContainsFunc(o.hotLines(now), func(l *SharedConn) bool { return l != source && l.needsOrder() }) {
		return false
	}
	if o.asked = now; o.armed == 0 {
		o.arm(now)
	}
	return true
}

func (o *order) arm(now time.Duration) {
	o.armed = now
	o.node.env.Host.After(max(o.gap, o.trip/16), func() {
		now := o.node.env.Host.Now()
		for _, l := range o.hotLines(now) {
			if l.needsOrder() && !l.account.noTime && !l.isStalled() {
				l.writer.next.stamped = true
				l.writer.touch()
			}
		}
		// A request that came meanwhile has not had the whole gap.
		if again := o.asked > o.armed; again {
			o.arm(now)
		} else {
			o.armed = 0
		}
	})
}

func (l *SharedConn) isStalled() bool { return l.heat.stalled > l.link.heard }

// awaitsStamp reports whether a stamp of the line's is on its way.
func (l *SharedConn) awaitsStamp() bool {
	w := &l.writer
	return (l.node.order.armed != 0 && !l.account.noTime) || w.next.stamped ||
		slices.ContainsFunc(w.batches.All(), func(b batch) bool { return b.stamped })
}

// ParseTimestamp reads the reply to a TIME that was sent at that moment. Any other reply gives no stamp.
func ParseTimestamp(reply resp.Reply, sent time.Duration) coherence.Timestamp {
	seconds, _ := resp.ParseInt(reply.At(0).Text())
	micros, _ := resp.ParseInt(reply.At(1).Text())
	return coherence.Timestamp{Micros: seconds*1e6 + micros, Sent: sent}
}

// Hold is news that may not be delivered yet.
type Hold struct {
	mark    uint64
	stamp   coherence.Timestamp
	lines   []*SharedConn // that have yet to catch up
	timer   wire.Timer
	waiters []Waiter
	ended   bool
	// Barrier says that it waits for a round trip of its own.
	Barrier bool
}

// Waiter is a reply under a Hold.
type Waiter interface{ Released() }

// Add has a waiter released with the hold.
func (h *Hold) Add(w Waiter) { h.waiters = append(h.waiters, w) }

func (h *Hold) release() {
	h.ended = true
	for _, w := range h.waiters {
		w.Released()
	}
	h.waiters = nil
}

// HoldOn returns the hold that a hit on the keys has to wait for, or nil. The line's latest
// will do, since whatever has caught up with that has with the earlier ones.
func (l *SharedConn) HoldOn(keys []localcache.Key) *Hold {
	if l.latestHold == nil || l.latestHold.ended || !l.Cache.Withholds(keys) {
		return nil
	}
	return l.latestHold
}

// HoldForPolls returns a hold that lasts until every other proxy must have noticed a SWAPDB
// that has just been answered.
func (n *Node) HoldForPolls() *Hold {
	h := new(Hold)
	n.env.Host.After(coherence.PollLife, h.release)
	return h
}

// OrderReads takes in news that has just come from a line, or from a private connection
// if source is nil. The stamp is the TIME that followed it, if any; unbidden says that no
// request has just gone ahead of it. Announce returns nil if the news may be delivered.
func (n *Node) OrderReads(source *SharedConn, stamp coherence.Timestamp, unbidden bool, now time.Duration) *Hold {
	o := &n.order
	var hot [maxHotLines]*SharedConn
	behind := hot[:0]
	o.excused = o.excused[:0]
	if source != nil {
		o.excused = append(o.excused, source.Cache)
	}
	for _, l := range o.hotLines(now) {
		if l != source && l.needsOrder() {
			o.excused, behind = append(o.excused, l.Cache), append(behind, l)
		}
	}
	h := Hold{mark: n.Coherence.OrderNode(o.excused), stamp: stamp}
	stamped := stamp.Micros != 0 && !unbidden
	for _, l := range behind {
		switch {
		case l.Cache.CaughtUp(h.mark, stamp):
			o.adapt(true)
		case l.isStalled():
			l.Cache.FallBehind(h.mark)
		case stamped && l.awaitsStamp():
			h.lines = append(h.lines, l)
		case stamped && !l.account.noTime:
			o.adapt(false)
			l.owe(h.mark)
		case l.affordsDebt(now):
			l.owe(h.mark)
		default:
			h.lines, h.Barrier = append(h.lines, l), true
			l.writer.touch()
		}
	}
	if len(h.lines) == 0 {
		return nil
	}
	return o.hold(h)
}

func (o *order) hold(h Hold) *Hold {
	patience := barrierPatience
	if !h.Barrier {
		patience = min(max(2*o.gap+o.trip/2, stampPatience), barrierPatience)
	}
	o.holds = append(o.holds, &h)
	h.timer = o.node.env.Host.After(patience, func() {
		for _, l := range h.lines {
			l.heat.stalled = o.node.env.Host.Now()
			// safeguard: hold-gives-up
			l.owe(h.mark)
		}
		h.lines = nil
		o.review(nil)
	})
	return &h
}

// owe puts the line in debt, and sets about paying it.
func (l *SharedConn) owe(mark uint64) {
	l.Cache.FallBehind(mark)
	l.writer.touch()
}

func (l *SharedConn) affordsDebt(now time.Duration) bool {
	cost := debtCost * l.node.order.trip
	if !l.heat.steady || now-l.heat.read > 2*heatGrain {
		return true
	}
	if l.heat.debtUntil = max(l.heat.debtUntil, now); l.heat.debtUntil-now >= debtBurst*cost {
		return false
	}
	l.heat.debtUntil += cost
	return true
}

// adapt keeps the gap as short as lets nearly all stamps come out later.
func (o *order) adapt(later bool) {
	if later {
		o.gap = max(o.gap-o.gap/128, minGap)
	} else {
		o.gap = min(o.gap+o.gap/2+minGap, max(o.trip/2, 5*minGap))
	}
}

// review releases the holds that a line's latest batch, or its end, has satisfied.
func (o *order) review(l *SharedConn) {
	if len(o.holds) == 0 {
		return
	}
	var released []*Hold
	o.holds = slices.DeleteFunc(o.holds, func(h *Hold) bool {
		if i := slices.Index(h.lines, l); i >= 0 && o.settles(h, l) {
			h.lines = slices.Delete(h.lines, i, i+1)
		}
		if len(h.lines) == 0 {
			released = append(released, h)
		}
		return len(h.lines) == 0
	})
	for _, h := range released {
		h.timer.Stop()
		h.release()
	}
}

func (o *order) settles(h *Hold, l *SharedConn) bool {
	switch {
	case !l.Open():
		l.Cache.FallBehind(h.mark) // for stale-if-error
	case l.Cache.CaughtUp(h.mark, h.stamp):
		o.adapt(true)
	case h.Barrier || l.awaitsStamp():
		return false
	default:
		o.adapt(false)
		l.owe(h.mark)
	}
	return true
}

// RoundTrip returns how long a round trip to the node takes.
func (n *Node) RoundTrip() time.Duration { return n.order.trip }
