package check

import (
	"math"
	"time"

	"github.com/nearside/nearside/internal/config"
)

const never = time.Duration(math.MaxInt64)

// Proxy is what one proxy has shown its clients, and so may not go back on.
type Proxy struct {
	truth   *Truth
	direct  bool
	contact contact

	shown horizon

	misledFrom, misledUntil time.Duration // by a failover
	overlapUntil            time.Duration // an upgrade has had two processes serve its clients
}

// contact is whether a proxy's process is known to have reached Redis.
type contact uint8

const (
	unreached contact = iota
	reached           // it has delivered a reply of Redis's
	changing          // another process is taking over
)

type login struct {
	user string
	db   int
}

// Proxy adds a proxy.
func (t *Truth) Proxy() *Proxy {
	p := &Proxy{truth: t}
	t.proxies = append(t.proxies, p)
	return p
}

// Direct adds a way to Redis with no proxy, on which every read is strict.
func (t *Truth) Direct() *Proxy {
	p := t.Proxy()
	p.direct = true
	return p
}

// Changing notes that the proxy's process is being replaced. A reply may then come from
// either one, and so does not show that the new one has reached Redis.
func (p *Proxy) Changing() {
	p.contact = changing
	p.overlapUntil = never
}

// Changed notes that only the new process is left.
func (p *Proxy) Changed() {
	p.contact = unreached
	p.overlapUntil = min(p.overlapUntil, p.truth.now())
}

// isDivided reports whether a request may follow one that another process took, which knew
// of a failover before this one did. Each keeps order, but only among what it has answered itself.
func (p *Proxy) isDivided(sent time.Duration) bool {
	return p.overlapUntil >= p.misledFrom && sent <= p.misledUntil
}

func (p *Proxy) noteReply() {
	if p.contact == unreached {
		p.contact = reached
	}
}

func (p *Proxy) misled(now time.Duration) {
	if now > p.misledUntil {
		p.misledFrom = now
	}
	p.misledUntil = never
}

// Told notes that the proxy has been told of the latest failover. Staleness counts from then.
func (p *Proxy) Told() {
	p.misledUntil = min(p.misledUntil, p.truth.now()+p.truth.cache.MaxStaleness)
}

// freshness returns the time since which a read of a key must show what it shows, and
// whether promise 4 holds for it.
func (p *Proxy) freshness(h *history, sent time.Duration) (since time.Duration, ordered bool) {
	t, faults := p.truth, sent < p.truth.FaultsUntil
	divided := p.isDivided(sent)
	if sent <= p.misledUntil {
		sent = min(sent, p.misledFrom)
	}
	swapped := p.unnoticedSwap(sent)
	switch consistency := h.treatment.Consistency; {
	case p.direct:
		return sent, true
	case divided:
		return sent - max(t.cache.MaxStaleness, h.treatment.StaleIfError), false
	case swapped != never:
		return min(sent, swapped) - t.cache.MaxStaleness, false
	case consistency == config.Strict:
		return sent, true
	case faults && h.treatment.StaleIfError > 0:
		return sent - max(t.cache.MaxStaleness, h.treatment.StaleIfError), false
	case consistency == config.Timed:
		return sent - t.cache.MaxStaleness, false
	case h.order == config.OrderNone && h.slot.movedSince(sent-t.cache.MaxStaleness):
		return sent - t.cache.MaxStaleness, false // its absence is cached, and a move does not invalidate that
	case !faults && t.Trip > 0:
		return sent - t.Trip, true
	}
	return sent - t.cache.MaxStaleness, true
}
