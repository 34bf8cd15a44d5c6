package upstream

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

const (
	// restFor is how long a pool keeps what a burst has left behind.
	restFor = 5 * time.Second
	// keepAliveAfter is below the shortest timeout that Redis can have.
	keepAliveAfter = 700 * time.Millisecond
)

var pingRequest = resp.Command("PING")

// pool is the idle links of one account, or those of a node that are not logged in.
// None holds any state but its Login. The latest to come back is last.
type pool []*link

// take removes the link that best suits a database, or returns nil.
func (p *pool) take(db int, exactly bool) *link {
	best := len(*p) - 1
	for best >= 0 && (*p)[best].login.DB != db {
		best--
	}
	if best < 0 && !exactly {
		best = min(0, len(*p)-1)
	}
	if best < 0 {
		return nil
	}
	l := (*p)[best]
	*p = slices.Delete(*p, best, best+1)
	return l
}

// takeQuiet removes a link that owes no reply, or returns nil. A login has to wait for any that it does.
func (p *pool) takeQuiet() *link {
	for i, l := range slices.Backward(*p) {
		if l.isQuiet() {
			*p = slices.Delete(*p, i, i+1)
			return l
		}
	}
	return nil
}

func (p *pool) hasQuiet() bool { return slices.ContainsFunc(*p, (*link).isQuiet) }

func (l *link) isQuiet() bool { return l.ignored == 0 }

func (p *pool) remove(l *link) {
	*p = slices.DeleteFunc(*p, func(other *link) bool { return other == l })
}

func (p *pool) purge() {
	for len(*p) > 0 {
		(*p)[0].close(errClosed)
	}
}

// tend closes the links that have rested for long, but for so many, and keeps the
// others open and logged in.
func (p *pool) tend(keep int, now time.Duration) {
	for len(*p) > keep && now-(*p)[0].rested > restFor {
		(*p)[0].close(errClosed)
	}
	for i, l := range *p {
		if l.ignored > 0 {
			continue
		}
		if request := l.renewal(); request != nil {
			l.tell(request, 1)
		} else if i >= len(*p)-keep && now-l.heard > keepAliveAfter {
			l.tell(l.heartbeat(), 1)
			l.await(now)
		}
	}
}

// heartbeat returns a request that changes nothing, and that Redis does not refuse: each
// refusal would be an entry in its ACL LOG. HELLO needs no grant.
func (l *link) heartbeat() []byte {
	if l.account == nil || !l.account.noPing || l.node.server.noHello {
		return pingRequest
	}
	return resp.Command("HELLO", protocolOf(l.login))
}

func protocolOf(login Login) string {
	if login.RESP3 {
		return "3"
	}
	return "2"
}

// renewal returns the AUTH that the link should be sent, if its user's credentials
// have changed. A server may close a connection whose token has run out.
func (l *link) renewal() []byte {
	if a := l.account; a != nil && a.credentials.Auth && l.login.Auth && a.credentials.Password != l.login.Password {
		l.login.Credentials = a.credentials
		return a.credentials.request()
	}
	return nil
}

// dress returns the requests that give a link a login's protocol and names. None can
// fail in a way that matters, so commands may be pipelined behind them.
func (l *link) dress(as Login, greet bool) (requests []byte, count int) {
	add := func(args ...string) { requests, count = resp.AppendCommand(requests, args...), count+1 }
	protocol := protocolOf(as)
	switch renamed := as.Name != l.login.Name; {
	case l.node.server.noHello && renamed:
		add("CLIENT", "SETNAME", as.Name)
	case l.node.server.noHello:
	case renamed:
		add("HELLO", protocol, "SETNAME", as.Name) // unlike CLIENT SETNAME, it needs no grant
	case greet || as.RESP3 != l.login.RESP3:
		add("HELLO", protocol)
	}
	if as.LibName != l.login.LibName {
		add("CLIENT", "SETINFO", "LIB-NAME", as.LibName)
	}
	if as.LibVersion != l.login.LibVersion {
		add("CLIENT", "SETINFO", "LIB-VER", as.LibVersion)
	}
	return requests, count
}

// wear dresses a link without waiting for the replies.
func (l *link) wear(as Login) {
	l.tell(l.dress(as, false))
	l.login.RESP3, l.login.Name, l.login.LibName, l.login.LibVersion = as.RESP3, as.Name, as.LibName, as.LibVersion
}

// release pools a link that owes no reply, and lets a waiting errand have it.
func (l *link) release() {
	n := l.node
	if l.closed {
		return
	}
	l.user = nil
	outOfStep := len(l.in.Bytes()) > 0 && l.ignored == 0 // Redis has sent more than it was asked for
	if outOfStep || l.superseded || l.spent {
		l.close(errClosed)
		return
	}
	// safeguard: proof
	if l.unproven {
		l.prove()
	}
	if l.login.Name != "" { // or CLIENT LIST would show a client that has gone
		nameless := l.login
		nameless.Name = ""
		l.wear(nameless)
	}
	l.asked, l.rested = 0, n.env.Host.Now()
	p := n.poolOf(l.account)
	*p = append(*p, l)
	n.health.resume(1)
}
