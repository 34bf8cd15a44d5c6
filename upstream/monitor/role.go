package monitor

import (
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// RoleLease is Redis's recent word that it is a primary. A replica redirects the reads of a client that
// has sent CLIENT CAPA redirect, and nothing announces a demotion. So such a client's reads use the cache
// only under this lease, which lasts for max-staleness and is renewed only while one asks for that.
type RoleLease struct {
	env    *Env
	target Addressed

	confirmed time.Duration // when the latest HELLO was sent that said "master"; 0 if that does not count
	asked     time.Duration // when the latest HELLO was sent
	asking    bool
	endings   uint64 // how often End has been called
}

// Holds reports whether the server counts as a primary. It changes nothing.
func (l *RoleLease) Holds(now time.Duration) bool {
	return l.confirmed != 0 && now-l.confirmed < l.env.Config().Cache.MaxStaleness
}

// Renew asks for the role, at most once in each TickInterval.
func (l *RoleLease) Renew(now time.Duration) {
	if l.asking || (l.asked != 0 && now-l.asked < TickInterval(l.env.Config())) {
		return
	}
	l.asking = true
	l.asked = now
	endings := l.endings
	l.target.AskRole(func(replies []resp.Reply, err error) {
		l.asking = false
		l.confirmed = 0
		if err == nil && l.endings == endings && string(replies[0].Field("role").Text()) == "master" {
			l.confirmed = now
		}
	})
}

// End ends the lease, and voids an answer that is on its way.
func (l *RoleLease) End() {
	l.confirmed = 0
	l.endings++
}
