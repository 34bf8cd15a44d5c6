package upstream

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
)

// An outage closes every client (session/outage.go), so it is declared only on proof: the
// node's connections are gone, and a new dial has failed. A Redis that is frozen, paused or
// in a long command is merely silent, and its clients wait as they would directly.
//
//	reachable ── the last connection is lost, or a dial fails ──▶ doubted
//	doubted ── the next dial fails, and some connections still serve ──▶ undialable
//	doubted, undialable ── a dial fails, and none does ──▶ unreachable
//	any state ── a new connection is answered ──▶ reachable

// reachability is one of those states.
type reachability uint8

const (
	reachable reachability = iota
	doubted
	undialable
	unreachable
)

// The pause between two dials is a small share of the outage so far, which is about how
// much longer it lasts through the proxy.
const (
	redialShare = 100
	minRedial   = 10 * time.Millisecond
	maxRedial   = 200 * time.Millisecond
)

// The kinds of error for a request that found no way to Redis. None was sent.
var (
	// ErrNoAnswer means that Redis is silent. The request may be tried again at once.
	ErrNoAnswer = errors.New("no answer has come from Redis yet")
	// ErrUndialable means that it needs a connection which cannot be had, outside an outage.
	ErrUndialable = errors.New("cannot open a connection to Redis")
	// ErrUnreachable means an outage.
	ErrUnreachable = errors.New("cannot reach Redis")
)

// reach is whether a node can be reached. Unless it can, one errand dials it again and again.
type reach struct {
	state        reachability
	everAnswered bool
	failure      error         // of the latest dial that failed
	cause        error         // of being undialable or unreachable, in words
	since        time.Duration // when it became so

	dialling bool       // that errand is out
	redial   wire.Timer // starts the next one; nil if none is due
}

// hasConnections reports whether a connection is open that the proxy keeps hearing from. A
// lent one proves nothing: it may be blocked, or unread, for a long time after Redis has gone.
func (n *Node) hasConnections() bool {
	return slices.ContainsFunc(n.links, func(l *link) bool { return l.placed && !l.isLent() })
}

// doubt dials at once, to learn whether the node is still there.
func (n *Node) doubt() {
	if n.reach.state == reachable {
		n.reach.state = doubted
	}
	n.redialAfter(0)
}

func (n *Node) redialAfter(pause time.Duration) {
	r := &n.reach
	if r.dialling {
		return
	}
	if r.redial != nil {
		r.redial.Stop()
	}
	r.redial = n.env.Host.After(pause, n.redial)
}

func (n *Node) redial() {
	r := &n.reach
	r.redial = nil
	if r.state == reachable || n.closed {
		return
	}
	r.dialling = true
	e := &errand{login: Login{Credentials: n.redialLogin()}, dial: true, probe: true}
	if a := n.UserPoolOf(e.login.Credentials); a == nil || !a.noPing {
		e.requests = pingRequest // which shows whether Redis is loading
		e.count = 1
	}
	n.ask(e, func(o outcome) {
		r.dialling = false
		if o.link != nil && n.Down() {
			o.link.close(errClosed)
		}
		lasted := n.env.Host.Now() - r.since
		n.redialAfter(min(max(lasted/redialShare, minRedial), maxRedial))
	})
}

// redialLogin prefers any login to none, to which Redis would not say that it is loading.
func (n *Node) redialLogin() Credentials {
	login := n.PollCredentials()[0]
	for _, a := range n.accounts.all {
		if login == (Credentials{}) && a.passes > 0 {
			login = a.credentials
		}
	}
	return login
}

var errLoading = errors.New("it is loading its data")

// cameBackLoading deals with a node that was lost, and now answers LOADING. Libraries such as
// ioredis wait that out only when they connect. So clients that have stayed connected are
// held for as long as upstream.hold allows, and then have to connect again.
func (n *Node) cameBackLoading() {
	held := time.Duration(0)
	if n.Down() {
		held = n.env.Host.Now() - n.reach.since
	}
	if held < n.env.Config.Upstream.Hold && !n.hasConnections() {
		_ = n.dialFailed(errLoading)
		return
	}
	if !n.hasConnections() && !n.InCluster() {
		n.env.OnLoading()
	}
	n.dialAnswered()
}

// dialAnswered notes that the node has answered a new connection, if only to refuse it.
func (n *Node) dialAnswered() {
	r := &n.reach
	if r.state == reachable && r.everAnswered {
		return
	}
	if r.cause != nil {
		n.log.Info("Redis is reachable again")
	}
	r.state = reachable
	r.everAnswered = true
	r.cause = nil
	n.env.Reached = true
	n.env.OnReach()
	n.health.resume(len(n.health.parked))
}

// dialFailed takes a failed dial as proof, and returns its cause in words.
func (n *Node) dialFailed(err error) error {
	r := &n.reach
	r.failure = err
	state := unreachable
	kind := ErrUnreachable
	warning := "Redis is unreachable"
	if n.hasConnections() {
		state = undialable
		kind = ErrUndialable
		warning = "no connection can be opened, so those that exist are shared"
	}
	r.cause = fmt.Errorf("%w at %s: %w%s", kind, n.Address.Addr, err, n.remedy(err))
	if r.state != state {
		r.state = state
		r.since = n.env.Host.Now()
		n.log.Warn(warning, zap.Error(r.cause))
		n.redialAfter(minRedial)
		n.env.OnReach()
		n.health.resume(len(n.health.parked))
	}
	return r.cause
}

// recheckOutage follows the closing of silent connections after a failed dial. If they were
// the last, the outage starts without a further dial.
func (n *Node) recheckOutage() {
	if n.reach.state == undialable {
		_ = n.dialFailed(n.reach.failure)
	}
}

// remedy returns what to add to the cause of a failed dial, if a setting would mend it.
func (n *Node) remedy(err error) string {
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case config.TLSRemedy(err) != "":
		return "; " + config.TLSRemedy(err)
	case n.reach.everAnswered || !hungUp:
		return ""
	case n.env.Config.Upstream.TLS == nil:
		return "; if the port speaks TLS, use rediss:// in upstream.url"
	}
	// The close can overtake the alert that says so.
	return "; the server may want a client certificate: set cert-file and key-file, from a CA that it trusts, under upstream.tls"
}

// isSilence reports whether a new link has failed only because Redis is not answering.
func (n *Node) isSilence(l *link, err error) bool {
	var netErr net.Error
	timedOut := errors.As(err, &netErr) && netErr.Timeout()
	switch {
	case errors.As(err, new(*net.DNSError)):
		return n.hostAcknowledges() // a failure of DNS is no outage while open connections work
	case !timedOut:
		return false
	case l.conn.RemoteAddr() != nil:
		return true // its host has taken the connection
	case errors.Is(err, config.ErrNoHandshake):
		return n.env.Reached // likewise, but until then the port may not speak TLS
	}
	return n.hostAcknowledges() // a full queue of connections drops the dial
}

// hostAcknowledges reports whether a request that waits for Redis has reached its host.
func (n *Node) hostAcknowledges() bool {
	return slices.ContainsFunc(n.links, func(l *link) bool { return l.asked != 0 && l.conn.Acknowledged() })
}

// Down reports whether the node is in an outage.
func (n *Node) Down() bool { return n.reach.state == unreachable }

// DownSince returns when the outage began, if the node is Down.
func (n *Node) DownSince() time.Duration { return n.reach.since }

// Up reports whether the node has answered, and is not in an outage.
func (n *Node) Up() bool { return n.reach.everAnswered && !n.Down() }
