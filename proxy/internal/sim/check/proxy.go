package check

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
)

// Proxy is what the checker knows of one proxy: what it has shown its clients, and so may not go back on, and
// what it may not have noticed yet. It lasts through the restarts and upgrades of the proxy's process.
type Proxy struct {
	checker *Checker
	direct  bool // it stands for no proxy, but for a client of Redis itself
	contact contact
	shown   shownSteps

	// From the first of these moments until the second, it may serve an old primary's data. The second is
	// never until it has been told of the latest failover.
	unawareFrom, unawareUntil time.Duration
	// overlapUntil is when an upgrade last had two processes serve its clients; never while that goes on.
	overlapUntil time.Duration
}

// contact is whether a proxy's process is known to have reached Redis. A reply moves it from unreached to
// reached. A replacement moves it to replacing when it begins, and back to unreached when it ends.
type contact uint8

const (
	unreached contact = iota
	reached           // it has delivered a reply that was no fault's error
	replacing         // another process is taking over
)

// NewSession adds a client that has just connected.
func (p *Proxy) NewSession(name string) *Session {
	if p.direct {
		// Connections to Redis itself may reach different servers, so they promise nothing to each other.
		return newSession(name, p.checker.AddDirect())
	}
	return newSession(name, p)
}

// BeginReplacement notes that a new process is taking over. A reply may then come from either one, and so does
// not show that the new one has reached Redis.
func (p *Proxy) BeginReplacement() {
	p.contact = replacing
	p.overlapUntil = never
}

// EndReplacement notes that only the new process is left.
func (p *Proxy) EndReplacement() {
	p.contact = unreached
	p.overlapUntil = min(p.overlapUntil, p.checker.now())
}

// LearnedOfFailover notes that the proxy has been told of the latest failover. Staleness counts from then.
func (p *Proxy) LearnedOfFailover() {
	p.unawareUntil = min(p.unawareUntil, p.checker.now()+p.checker.cache.MaxStaleness)
}

func (p *Proxy) noteFailover(now time.Duration) {
	if now > p.unawareUntil { // or else it may still be unaware of an earlier one
		p.unawareFrom = now
	}
	p.unawareUntil = never
}

func (p *Proxy) noteReply() {
	if p.contact == unreached {
		p.contact = reached
	}
}

// processesMayDisagree reports whether a failover fell into an upgrade, so that a request may follow one that
// went to a process which knew of the failover sooner. Each process keeps order, but only among the requests
// that it has answered itself.
func (p *Proxy) processesMayDisagree(sent time.Duration) bool {
	return p.overlapUntil >= p.unawareFrom && sent <= p.unawareUntil
}

// freshness is how recent the value in a read's reply has to be.
type freshness struct {
	// since is the earliest moment at which the key may last have held the value.
	since time.Duration
	// ordered says that promise 4 holds too: the value may not be behind what the proxy has shown.
	ordered bool
}

// freshness returns what the promises ask of a read of a key that was sent at a moment.
func (p *Proxy) freshness(key *history, sent time.Duration) freshness {
	duringFaults := p.checker.duringFaults(sent)
	mayDisagree := p.processesMayDisagree(sent)
	if sent <= p.unawareUntil {
		sent = min(sent, p.unawareFrom) // the old primary's data stands as of the failover
	}
	swapped := p.unnoticedSwap(sent)
	maxStaleness := p.checker.cache.MaxStaleness
	maxStalenessOnError := max(maxStaleness, key.treatment.StaleIfError)

	switch {
	case p.direct:
		return freshness{since: sent, ordered: true}
	case mayDisagree:
		return freshness{since: sent - maxStalenessOnError}
	case swapped != never:
		return freshness{since: min(sent, swapped) - maxStaleness}
	case key.treatment.Consistency == config.Strict:
		return freshness{since: sent, ordered: true}
	case duringFaults && key.treatment.StaleIfError > 0:
		return freshness{since: sent - maxStalenessOnError}
	case key.treatment.Consistency == config.Timed:
		return freshness{since: sent - maxStaleness}
	case key.order == config.OrderNone && key.slot.movedSince(sent-maxStaleness):
		// The key's absence is cached, and the move of its slot does not invalidate that.
		return freshness{since: sent - maxStaleness}
	case !duringFaults && p.checker.MaxRoundTrip > 0:
		return freshness{since: sent - p.checker.MaxRoundTrip, ordered: true}
	}
	return freshness{since: sent - maxStaleness, ordered: true}
}

// unnoticedSwap returns the time of the earliest SWAPDB that the proxy may have missed when a read was sent,
// or never.
func (p *Proxy) unnoticedSwap(sent time.Duration) time.Duration {
	earliest := never
	for _, s := range slices.Backward(p.checker.swaps) {
		if s.at+noticeWithin < sent {
			break
		}
		if !p.mustKnowOf(s, sent) {
			earliest = s.at
		}
	}
	return earliest
}

// mustKnowOf reports whether the proxy has to know of a recent SWAPDB when a read is sent.
func (p *Proxy) mustKnowOf(s swap, sent time.Duration) bool {
	switch {
	case s.by == nil:
		return false // only its polls can tell it
	case s.by.session.proxy == p:
		return true // it passed the command on
	case s.by.session.proxy.direct, p.checker.cache.Order == config.OrderNone:
		return false // nobody holds the reply back
	}
	// The other proxy holds the reply back until all proxies must have noticed.
	return s.by.answered != 0 && s.by.answered < sent
}
