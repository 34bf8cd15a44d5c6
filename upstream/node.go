package upstream

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/ordering"
)

// SentinelInURL is the warning for a sentinel that is taken for Redis.
const SentinelInURL = "upstream.url leads to a sentinel, so clients learn the primary's address " +
	"and go round the cache: list it under upstream.sentinel.addresses"

// Node is one Redis server, with the proxy's connections to it. Its parts keep the state. Its methods
// pass questions on to them, and carry an event in one part over to the others.
//
// This file has its life and whether it answers. Each other job has a file whose name starts with node.
type Node struct {
	// Address is the one that is configured or announced.
	Address config.Address
	// Coherence is what the node's partitions of the cache share.
	Coherence *coherence.NodeState
	// Overdue says that it does not answer a Cluster's polls. The topology sets it.
	Overdue bool
	// Share is the number of nodes among which the background work is divided. The topology sets it.
	Share int

	env    *Env
	log    *zap.Logger
	timer  wire.Timer // for the next tick
	closed bool
	// announced says that a Cluster has named it, so that it need not be tried for being part of one.
	announced bool

	server  identity.Server
	conns   connList
	shared  sharedList
	users   userList
	waiting waitingSetups
	logins  *loginCache
	order   *ordering.Group
	rest    restState

	monitorEnv     *monitor.Env
	reach          *monitor.Reach
	capacity       monitor.Capacity
	responsiveness monitor.Responsiveness
	watchdog       *monitor.Watchdog
	addressWatch   *monitor.AddressWatch
	poller         *monitor.Poller
	table          *monitor.TrackingTable
}

// Its life.

// NewNode starts to look after a server, which need not be up. inCluster says that a Cluster has named it.
func NewNode(env *Env, address config.Address, inCluster bool) *Node {
	n := &Node{
		Address:   address,
		Coherence: env.Store.NewNodeState(inCluster),
		Share:     1,
		env:       env,
		log:       env.Log.With(zap.String("node", address.Addr)),
		announced: inCluster,
		waiting:   waitingSetups{host: env.Host},
		rest:      restState{lastUse: env.Host.Now()},
	}
	n.users = userList{server: &n.server, byKey: map[userKey]*UserPool{}}
	n.logins = newLoginCache(env, n)
	n.order = ordering.NewGroup(env.Host, n.Coherence)

	monitored := monitoredNode{n}
	n.monitorEnv = &monitor.Env{Host: env.Host, Config: env.settings, Log: n.log, Address: address.Addr}
	n.reach = monitor.NewReach(n.monitorEnv, monitored)
	n.watchdog = monitor.NewWatchdog(n.monitorEnv, monitored, n.reach)
	n.addressWatch = monitor.NewAddressWatch(n.monitorEnv, monitored, &n.server, n.reach)
	n.table = monitor.NewTrackingTable(n.monitorEnv)
	n.poller = monitor.NewPoller(n.monitorEnv, monitored, n.Coherence, n.table)

	n.timer = env.Host.After(0, n.tick)
	return n
}

func (n *Node) tick() {
	const anonymousKept = 1 // for the next login
	now := n.env.Host.Now()
	n.timer = n.env.Host.After(n.env.tickInterval(), n.tick)

	n.setResting(n.mayRest(now))
	n.addressWatch.Tick(now)
	n.shared.closeIdle(now)
	for _, shared := range slices.Clone(n.shared.connected) { // one may close
		shared.tick(now)
	}
	n.conns.anonymous.tick(anonymousKept, n.keepAliveInterval(), now)
	n.users.tick(n.keepAliveInterval(), now)
	if !n.Down() && len(n.shared.disconnected) == 0 { // stale-if-error needs Redis's last answers as they are
		n.logins.tick(now)
	}
	n.pollIfDue(now)
	n.checkIfDue(now)
	n.watchdog.Tick(now)
}

// Configure follows a change of the settings without waiting for the next tick.
func (n *Node) Configure(old *config.Config) {
	for _, shared := range n.shared.connected {
		shared.probeIfDue(n.env.Host.Now())
	}
	settings := &n.env.Config.Upstream
	if settings.Username != old.Upstream.Username || settings.Password != old.Upstream.Password {
		n.poller.ForgetDenial()
		n.logins.renewOwn(n.env.OwnCredentials())
	}
}

// Reprobe tries again all of the proxy's own commands that Redis has refused.
func (n *Node) Reprobe() {
	n.poller.ForgetRefusals()
	if n.server.Distrusted() {
		n.server.TrustAgain()
		n.followTrust()
	}
	for _, user := range n.users.all {
		user.forgetCapabilities()
	}
}

// Close closes every connection, for good.
func (n *Node) Close() {
	n.closed = true
	n.timer.Stop()
	n.reach.Stop()
	n.poller.Stop()
	n.waiting.retryAll() // so that they fail
	n.conns.closeAll()
	n.shared.endStaleServing(n.env.Host.Now())
}

// Closed reports whether Close has been called.
func (n *Node) Closed() bool { return n.closed }

// Whether it answers.

// Up reports whether the node has answered, and is not in an outage.
func (n *Node) Up() bool { return n.reach.EverAnswered() && !n.Down() }

// Down reports whether the node is in an outage.
func (n *Node) Down() bool { return n.reach.State() == monitor.Unreachable }

// DownSince returns when the outage began, if the node is Down.
func (n *Node) DownSince() time.Duration { return n.reach.Since() }

// Silent returns for how long the node has sent nothing at all, although it was asked.
func (n *Node) Silent(now time.Duration) time.Duration { return n.responsiveness.Silent(now) }

// FindStuck probes the shared connections that have fallen silent. It calls onStuck for each that is Stuck.
func (n *Node) FindStuck(now time.Duration, onStuck func()) {
	for _, shared := range n.shared.connected {
		shared.checkStuck(now, onStuck)
	}
}

// ServesStale reports whether stale-if-error applies.
func (n *Node) ServesStale(now time.Duration) bool {
	cache := &n.env.Config.Cache
	return (n.Down() || n.Silent(now) > cache.MaxStaleness/2) && cache.AnyStale()
}

// RoundTrip returns how long a round trip to the node takes.
func (n *Node) RoundTrip() time.Duration { return n.order.RoundTrip() }

// OutputLimit returns the bytes of unread replies at which Redis closes one of the proxy's ordinary
// connections. It is 0 if there is no such limit, or if it is not known. It is known by the time
// that a shared connection opens, unless nobody may read it.
func (n *Node) OutputLimit() (limit int, known bool) { return n.poller.OutputLimit() }

// noteLackOfRoom pauses the dialling, after a dial has failed on maxclients or for want of a descriptor.
func (n *Node) noteLackOfRoom(err error) {
	if Refused(err) != nil { // Redis has answered, so it is there
		n.shared.endStaleServing(n.env.Host.Now())
		n.reach.Answered()
	}
	n.capacity.NoteFull(n.monitorEnv, err)
	n.waiting.retryAllAfter(monitor.FullPause)
}
