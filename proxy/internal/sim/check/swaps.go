package check

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
)

// swap is a SWAPDB. Redis does not announce it, so proxies have to notice it by polling.
type swap struct {
	at time.Duration
	by *write // nil if no session sent it
}

// unnoticedSwap returns the time of the earliest SWAPDB that the proxy may have missed
// when a read was sent, or never.
func (p *Proxy) unnoticedSwap(sent time.Duration) time.Duration {
	earliest := never
	for _, x := range slices.Backward(p.truth.swaps) {
		if x.at+noticeWithin < sent {
			break
		}
		if !p.mustKnow(x, sent) {
			earliest = x.at
		}
	}
	return earliest
}

// mustKnow reports whether the proxy ran a SWAPDB itself, or another has delivered its
// reply. That reply is held until all proxies have noticed.
func (p *Proxy) mustKnow(x swap, sent time.Duration) bool {
	switch {
	case x.by == nil:
		return false
	case x.by.session.proxy == p:
		return true
	case x.by.session.proxy.direct, p.truth.cache.Order == config.OrderNone:
		return false
	}
	return x.by.answered != 0 && x.by.answered < sent
}
