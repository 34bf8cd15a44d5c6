// Package ordering keeps a node's shared connections from serving hits that are older than a reply
// which has come on another connection.
//
// Such a reply takes a sequence number, and the node's other shared connections are then behind until
// a barrier returns on each, which is any request sent afterwards (package coherence has the rules).
// To *order* a reply is to do that: it makes the other caches catch up before their next hit.
//
// A read that waits for a barrier takes no longer than if it had gone to Redis. But where such replies
// never stop, as with a busy job queue, every read would wait. So the connections that are being read,
// the hot ones, are brought up to date before the reply is delivered, in one of two ways:
//
//   - By a server timestamp. TIME follows the request on its own connection, and a moment later another
//     TIME is sent on each hot connection. One that is strictly later ran after the request.
//   - By a barrier, for which the reply is held. That is for a steady stream of messages or wake-ups,
//     which have no request that TIME could follow.
//
// Either way wakes Redis once more. So a connection is left alone whose clients' own requests keep
// bringing it up to date before they read (need.go).
//
// The package guarantees that when a reply is released, each hot connection has either caught up or
// been marked as behind. Sending the requests is left to the connections.
package ordering

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// maxHot is how many of a node's connections can be hot at once.
	maxHot = 8
	// barrierTimeout is how long a reply is held for a barrier.
	barrierTimeout = 100 * time.Millisecond
	// minTimestampTimeout is the least for which it is held for a timestamp, which a busy host can delay.
	minTimestampTimeout = 5 * time.Millisecond
	// minGap is the least time between a request and the hot connections' TIMEs.
	minGap = 10 * time.Microsecond
)

// Group is the hot connections of one node, and the replies that wait for them.
type Group struct {
	host wire.Host
	node *coherence.NodeState

	hot     []*Member
	holds   []*Hold
	excused []*coherence.Partition // scratch for Order, kept so that it allocates nothing

	roundTrip time.Duration // on a quiet connection; 0 until one has been measured
	gap       time.Duration // between a request and the hot connections' TIMEs

	timerSet    time.Duration // when the timer that sends those TIMEs was set; 0 if none is
	lastRequest time.Duration // when the latest request that needs them was sent
}

// NewGroup returns the group of a node.
func NewGroup(host wire.Host, node *coherence.NodeState) *Group {
	return &Group{host: host, node: node}
}

// RoundTrip returns how long a round trip to the node takes.
func (g *Group) RoundTrip() time.Duration { return g.roundTrip }

// ObserveRoundTrip follows the shortest round trips quickly, and longer ones slowly.
func (g *Group) ObserveRoundTrip(trip time.Duration) {
	switch {
	case g.roundTrip == 0:
		g.roundTrip = trip
		g.gap = minGap
	case trip < g.roundTrip:
		g.roundTrip -= (g.roundTrip - trip) / 2
	default:
		g.roundTrip += min(trip-g.roundTrip, g.roundTrip+minGap) / 16
	}
}

// NoteRead makes a member hot, if there is room. It is for a read of one that has not been ReadLately.
func (g *Group) NoteRead(m *Member, now time.Duration) {
	m.startInterval(g.roundTrip, now)
	g.dropCold(now)
	if len(g.hot) < maxHot && !slices.Contains(g.hot, m) {
		g.hot = append(g.hot, m)
		m.need.assume()
	}
}

// ExpectRead makes a member hot that has had no read for a while, so that the first need not wait for a
// barrier. That read still counts as one that follows a pause.
func (g *Group) ExpectRead(m *Member, now time.Duration) {
	if !m.Hot(now) {
		g.NoteRead(m, now-readInterval)
	}
}

func (g *Group) dropCold(now time.Duration) {
	g.hot = slices.DeleteFunc(g.hot, func(m *Member) bool { return !m.Conn.Open() || !m.Hot(now) })
}

// CatchUp lets each hot connection send a barrier, in case it is behind another node.
func (g *Group) CatchUp(now time.Duration) {
	g.dropCold(now)
	for _, m := range g.hot {
		m.Conn.CatchUp(now)
	}
}

// PlanTimestamp reports whether a request whose reply will be ordered should be followed by TIME. If so,
// it has TIME sent on the hot connections a moment later. source is nil for a dedicated connection.
func (g *Group) PlanTimestamp(source *Member, now time.Duration) bool {
	g.dropCold(now)
	if !slices.ContainsFunc(g.hot, func(m *Member) bool { return m != source && m.keepsUp() }) {
		return false
	}
	g.lastRequest = now
	if g.timerSet == 0 {
		g.setTimer(now)
	}
	return true
}

func (g *Group) setTimer(now time.Duration) {
	g.timerSet = now
	g.host.After(max(g.gap, g.roundTrip/16), g.sendTimestamps)
}

func (g *Group) sendTimestamps() {
	now := g.host.Now()
	g.dropCold(now)
	for _, m := range g.hot {
		if m.keepsUp() && m.Conn.MayRunTime() && !m.isStalled() {
			m.Conn.SendTimestamp()
		}
	}
	if g.lastRequest > g.timerSet {
		g.setTimer(now) // a request that came meanwhile has not had the whole gap
	} else {
		g.timerSet = 0
	}
}

// expectsTimestamp reports whether a member's TIME is planned or in flight.
func (g *Group) expectsTimestamp(m *Member) bool {
	return (g.timerSet != 0 && m.Conn.MayRunTime()) || m.Conn.TimestampPending()
}

// The gap is kept as short as lets nearly all of the hot connections' timestamps come out later.
func (g *Group) narrowGap() { g.gap = max(g.gap-g.gap/128, minGap) }
func (g *Group) widenGap()  { g.gap = min(g.gap+g.gap/2+minGap, max(g.roundTrip/2, 5*minGap)) }

// Reply describes a reply that later hits must not be older than.
type Reply struct {
	// Source is the connection that it came on, or nil for a dedicated connection.
	Source *Member
	// Timestamp is that of the TIME which followed it, or zero.
	Timestamp coherence.Timestamp
	// Unprompted says that no request has just gone ahead of it, as for a message or a wake-up.
	Unprompted bool
}

// Order gives a reply that has just come its sequence number. It returns nil if the reply may be
// delivered, and otherwise the hold that it has to wait for.
func (g *Group) Order(reply Reply, now time.Duration) *Hold {
	// The reply puts neither its source nor the hot connections behind. The hot ones catch up below.
	var room [maxHot]*Member
	others := room[:0]
	g.excused = g.excused[:0]
	if reply.Source != nil {
		g.excused = append(g.excused, reply.Source.Cache)
		reply.Source.noteOwnTraffic()
	}
	g.dropCold(now)
	for _, m := range g.hot {
		if m != reply.Source && m.keepsUp() {
			g.excused = append(g.excused, m.Cache)
			others = append(others, m)
		}
	}

	hold := Hold{sequence: g.node.OrderNode(g.excused), timestamp: reply.Timestamp}
	for _, m := range g.hot {
		if m != reply.Source {
			m.need.arise(hold.sequence)
		}
	}
	hasTimestamp := reply.Timestamp.Micros != 0 && !reply.Unprompted
	for _, m := range others {
		switch {
		case m.Cache.CaughtUp(hold.sequence, hold.timestamp):
			g.narrowGap()
		case m.isStalled():
			m.Cache.FallBehind(hold.sequence) // it has requests in flight already
		case hasTimestamp && g.expectsTimestamp(m):
			hold.members = append(hold.members, m)
		case hasTimestamp && m.Conn.MayRunTime(): // its timestamp has come, and is too early
			g.widenGap()
			m.fallBehind(hold.sequence)
		default:
			g.pauseHitsOrHold(m, &hold, now)
		}
	}
	if len(hold.members) == 0 {
		return nil
	}
	return g.start(hold)
}

// pauseHitsOrHold deals with a member that no timestamp can help. Either its hits wait for a barrier,
// or, if they have done so too often, the reply does.
func (g *Group) pauseHitsOrHold(m *Member, hold *Hold, now time.Duration) {
	allowed := m.spendPause(g.roundTrip, now)
	if allowed {
		m.fallBehind(hold.sequence)
		return
	}
	hold.members = append(hold.members, m)
	hold.Barrier = true
	m.Conn.SendBarrier()
}

// start takes the hold by value, so that only a reply which has to wait allocates one.
func (g *Group) start(hold Hold) *Hold {
	timeout := barrierTimeout
	if !hold.Barrier {
		timeout = min(max(2*g.gap+g.roundTrip/2, minTimestampTimeout), barrierTimeout)
	}
	g.holds = append(g.holds, &hold)
	hold.timer = g.host.After(timeout, func() { g.giveUp(&hold) })
	return &hold
}

func (g *Group) giveUp(hold *Hold) {
	for _, m := range hold.members {
		m.gaveUp = g.host.Now()
		// safeguard: hold-gives-up
		m.fallBehind(hold.sequence)
	}
	hold.members = nil
	g.releaseSatisfied()
}

// Review releases the holds that a member's latest batch, or its closing, has satisfied.
func (g *Group) Review(m *Member) {
	if len(g.holds) == 0 {
		return
	}
	for _, hold := range g.holds {
		if slices.Contains(hold.members, m) {
			g.review(hold, m)
		}
	}
	g.releaseSatisfied()
}

// review takes a member out of a hold, unless it may yet catch up.
func (g *Group) review(hold *Hold, m *Member) {
	switch {
	case !m.Conn.Open():
		m.Cache.FallBehind(hold.sequence) // its entries may still be served under stale-if-error
	case m.Cache.CaughtUp(hold.sequence, hold.timestamp):
		g.narrowGap()
	case hold.Barrier || g.expectsTimestamp(m):
		return
	default: // its timestamp has come, and is too early
		g.widenGap()
		m.fallBehind(hold.sequence)
	}
	hold.members = slices.DeleteFunc(hold.members, func(other *Member) bool { return other == m })
}

func (g *Group) releaseSatisfied() {
	var satisfied []*Hold
	for _, hold := range g.holds {
		if hold.isSatisfied() {
			satisfied = append(satisfied, hold)
		}
	}
	g.holds = slices.DeleteFunc(g.holds, (*Hold).isSatisfied)
	for _, hold := range satisfied {
		hold.timer.Stop()
		hold.release()
	}
}

// ParseTimestamp reads the reply to a TIME that was sent at that moment. Any other reply gives no timestamp.
func ParseTimestamp(reply resp.Reply, sent time.Duration) coherence.Timestamp {
	seconds, _ := resp.ParseInt(reply.At(0).Text())
	micros, _ := resp.ParseInt(reply.At(1).Text())
	return coherence.Timestamp{Micros: seconds*1e6 + micros, Sent: sent}
}
