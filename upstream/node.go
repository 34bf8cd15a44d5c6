package upstream

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/tracking"
	"github.com/nearside/nearside/internal/wire"
)

// Node is one Redis server, with the proxy's connections to it.
type Node struct {
	// Address is the one that is configured or announced.
	Address   config.Address
	Coherence *coherence.NodeState
	// Overdue says that it does not answer a Cluster's polls.
	Overdue bool
	// Share is the number of nodes among which the background work is divided.
	Share int

	env    *Env
	log    *zap.Logger
	timer  wire.Timer
	closed bool
	// announced says that a Cluster has named it, so that it need not be tried for being part of one.
	announced bool

	generation int

	links    []*link
	lines    []*SharedConn // those that are open
	stranded []*SharedConn // those that have closed, under stale-if-error
	lent     int           // links
	unplaced int           // links that Redis has yet to let in, and may turn away
	blank    pool
	adopted  []adoptedLink
	accounts accounts
	logins   logins
	server   server
	reach    reach
	health   health
	auditor  auditor
	order    order
	table    table
}

// NewNode starts to look after a server, which need not be up.
func NewNode(env *Env, address config.Address, inCluster bool) *Node {
	n := &Node{Address: address, Coherence: env.Store.NewNodeState(inCluster), announced: inCluster, Share: 1, env: env, log: env.Log.With(zap.String("node", address.Addr))}
	n.accounts.byKey = map[accountKey]*UserPool{}
	n.logins.byCredentials = map[Credentials]*verdict{}
	n.logins.node, n.health.node, n.auditor.node, n.order.node = n, n, n, n
	n.table = table{maxKeys: tracking.DefaultMaxKeys, warned: map[string]time.Duration{}}
	n.timer = env.Host.After(0, n.tick)
	return n
}

func (n *Node) tick() {
	now := n.env.Host.Now()
	n.timer = n.env.Host.After(n.env.tick(), n.tick)
	switch {
	case len(n.links) == 0 || n.server.demoted:
		n.trial(time.Second, now) // which also shows whether it is up
	case !n.InCluster():
		// safeguard: trial
		n.trial(trialEvery, now)
	}
	for _, l := range slices.Clone(n.lines) {
		l.tick(now)
	}
	n.blank.tend(1, now)
	n.tendAccounts(now)
	n.logins.tend(now)
	n.auditor.tick(now)
	n.health.watch(now)
}

// dial opens a connection for an errand.
func (n *Node) dial(e *errand) *link {
	l := &link{node: n, floor: n.server.highestID}
	target := n.env.Config.Upstream.Target(n.Address)
	target.Priority = e.shared
	l.conn = n.env.Host.Dial(target, l)
	n.links = append(n.links, l)
	n.unplaced++
	return l
}

func (n *Node) poolOf(a *UserPool) *pool {
	if a == nil {
		return &n.blank
	}
	return &a.pool
}

// Close closes every connection, for good.
func (n *Node) Close() {
	n.closed = true
	n.timer.Stop()
	n.health.resume(len(n.health.parked))
	for len(n.links) > 0 {
		n.links[0].close(errClosed)
	}
	n.dropStranded(n.env.Host.Now())
}

// Closed reports whether Close has been called.
func (n *Node) Closed() bool { return n.closed }

// Silent returns for how long the node has sent nothing at all, although it was asked.
func (n *Node) Silent(now time.Duration) time.Duration {
	if n.health.asked == 0 {
		return 0
	}
	return now - n.health.asked
}

// StuckInScript reports whether any of the node's lines is.
func (n *Node) StuckInScript(now time.Duration) bool {
	return slices.ContainsFunc(n.lines, func(l *SharedConn) bool { return l.StuckInScript(now) })
}

// PollCredentials returns the credentials for housekeeping, best first: those under upstream,
// and the latest of each user who is connected. It is never empty.
func (n *Node) PollCredentials() (logins []Credentials) {
	own := n.env.OwnCredentials()
	if own != (Credentials{}) && n.auditor.denial == nil {
		logins = append(logins, own)
	}
	for _, a := range n.accounts.all {
		if a.links > 0 && !slices.Contains(logins, a.credentials) {
			logins = append(logins, a.credentials)
		}
	}
	if !slices.Contains(logins, own) {
		logins = append(logins, own)
	}
	return logins
}

func (n *Node) mirrors() (mirrors []*coherence.Partition) {
	for _, l := range slices.Concat(n.lines, n.stranded) {
		mirrors = append(mirrors, l.Cache)
	}
	return mirrors
}

// Clear empties the node's mirrors, and voids the fills in flight.
func (n *Node) Clear(cause status.Cause) {
	for _, l := range slices.Concat(n.lines, n.stranded) {
		l.Cache.Clear(cause)
	}
}

// InvalidatesLocally reports whether a write has to drop its keys itself, because there is
// no invalidation to rely on.
func (n *Node) InvalidatesLocally() bool {
	// safeguard: names-writes
	return !n.Ordered() || n.env.Config.Cache.AnyTimed()
}

// Apply takes in changes that Redis does not announce, before their reply goes out.
func (n *Node) Apply(e *coherence.Effects, now time.Duration) {
	n.Coherence.Apply(e, n.mirrors(), now)
	if e.Flags&command.ChangesLogin != 0 {
		// safeguard: forget-logins
		n.logins.forget()
	}
	if e.Flags&command.ChangesACL != 0 {
		n.auditor.aclChanged()
	}
}

// Configure follows a change of the settings without waiting for the next tick.
func (n *Node) Configure(old *config.Config) {
	for _, l := range n.lines {
		l.retune(n.env.Host.Now())
	}
	was, is := &old.Upstream, &n.env.Config.Upstream
	if was.Username != is.Username || was.Password != is.Password {
		n.auditor.denial = nil
		n.auditor.refused = nil
		n.logins.renew(n.env.OwnCredentials())
	}
}

// Reprobe tries again all that Redis has refused the proxy's own commands.
func (n *Node) Reprobe() {
	n.auditor.refused = nil
	n.trustAgain()
	for _, a := range n.accounts.all {
		a.forgetAnswers()
	}
}

// ServesStale reports whether stale-if-error applies.
func (n *Node) ServesStale(now time.Duration) bool {
	cache := &n.env.Config.Cache
	return (n.Down() || n.Silent(now) > cache.MaxStaleness/2) && cache.AnyStale()
}

// SharedConnFor returns the line of a login's user and database, or nil. Under stale-if-error it may
// have closed.
func (n *Node) SharedConnFor(login *Login) *SharedConn {
	for _, l := range slices.Concat(n.lines, n.stranded) {
		if l.db == login.DB && n.keyOf(l.account.credentials) == n.keyOf(login.Credentials) {
			return l
		}
	}
	return nil
}

// dropStranded ends stale-if-error for the lines that had closed when a request was
// sent which Redis has answered.
func (n *Node) dropStranded(sent time.Duration) {
	n.stranded = slices.DeleteFunc(n.stranded, func(l *SharedConn) bool {
		if l.closedAt <= sent {
			l.Cache.Close()
		}
		return l.closedAt <= sent
	})
}

// Report describes the node, and what keeps it from caching as promised.
func (n *Node) Report() (report status.Node, degraded []string) {
	now := n.env.Host.Now()
	report = status.Node{Address: n.Address.Addr, Up: n.Up(), Lines: len(n.lines)}
	report.State, report.Error = n.health.report(now)
	report.Privates, report.Spares = n.lent, len(n.links)-len(n.lines)-n.lent
	if n.IsSentinel() {
		return report, []string{SentinelInURL}
	}
	report.Tracking, degraded = n.reportTable()
	if n.server.demoted {
		degraded = append(degraded, "the primary has become a replica, and its address leads to no other server yet")
	}
	for _, l := range n.lines {
		if l.Cache.Tracking && l.beats(now) {
			report.LeaseAge = max(report.LeaseAge, now-l.Cache.Renewed())
		}
		degraded = append(degraded, l.account.notes...)
	}
	for _, a := range n.accounts.all {
		degraded = append(degraded, a.selectNotes(now)...)
	}
	if len(n.lines) > 0 {
		degraded = append(degraded, n.auditor.notes()...)
	}
	return report, degraded
}

// SentinelInURL is the warning for a sentinel that is taken for Redis.
const SentinelInURL = "upstream.url leads to a sentinel, so clients learn the primary's address and go round the cache: " +
	"list it under upstream.sentinel.addresses"
