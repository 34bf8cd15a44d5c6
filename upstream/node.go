package upstream

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/ordering"
	"github.com/nearside/nearside/upstream/redisconn"
)

// SentinelInURL is the warning for a sentinel that is taken for Redis.
const SentinelInURL = "upstream.url leads to a sentinel, so clients learn the primary's address " +
	"and go round the cache: list it under upstream.sentinel.addresses"

// Node is one Redis server, with the proxy's connections to it. Its parts keep the state. Its methods
// pass questions on to them, and carry an event in one part over to the others.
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
	waiting waitingRequests
	logins  *loginCache
	order   *ordering.Group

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
		waiting:   waitingRequests{host: env.Host},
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

	n.addressWatch.Tick(now)
	for _, shared := range slices.Clone(n.shared.connected) { // one may close
		shared.tick(now)
	}
	n.conns.anonymous.tick(anonymousKept, now)
	n.users.tick(now)
	if !n.Down() && len(n.shared.disconnected) == 0 { // stale-if-error needs Redis's last answers as they are
		n.logins.tick(now)
	}
	if len(n.shared.connected) > 0 || n.poller.DoubtsOwnCredentials() {
		n.poller.Tick(now)
	}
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

// StuckInScript reports whether any of the node's shared connections has gone quiet with a script on it.
func (n *Node) StuckInScript(now time.Duration) bool {
	return slices.ContainsFunc(n.shared.connected, func(c *SharedConn) bool { return c.StuckInScript(now) })
}

// ServesStale reports whether stale-if-error applies.
func (n *Node) ServesStale(now time.Duration) bool {
	cache := &n.env.Config.Cache
	return (n.Down() || n.Silent(now) > cache.MaxStaleness/2) && cache.AnyStale()
}

// RoundTrip returns how long a round trip to the node takes.
func (n *Node) RoundTrip() time.Duration { return n.order.RoundTrip() }

// noteLackOfRoom pauses the dialling, after a dial has failed on maxclients or for want of a descriptor.
func (n *Node) noteLackOfRoom(err error) {
	if Refused(err) != nil { // Redis has answered, so it is there
		n.shared.endStaleServing(n.env.Host.Now())
		n.reach.Answered()
	}
	n.capacity.NoteFull(n.monitorEnv, err)
	n.env.Host.After(monitor.FullPause, n.waiting.retryAll)
}

// Which server it is.

// Ordered reports whether the server's invalidations are known to come in order with its replies.
func (n *Node) Ordered() bool { return n.server.Ordered() }

// InCluster reports whether the node has turned out to be part of a Cluster.
func (n *Node) InCluster() bool { return n.server.InCluster() }

// IsSentinel reports whether the node has said that it is a sentinel.
func (n *Node) IsSentinel() bool { return n.server.IsSentinel() }

// TakesFractionalTimeouts reports whether a blocking command's timeout need not be whole seconds.
func (n *Node) TakesFractionalTimeouts() bool { return !n.server.NoHello() }

// WaitCountsOwnWrites reports whether WAIT covers only what its own connection has written.
func (n *Node) WaitCountsOwnWrites() bool { return !n.Ordered() || !n.server.OlderThan(7, 2, 0) }

// Generation changes whenever the node's address turns out to lead to another process.
func (n *Node) Generation() int { return n.server.Generation() }

// Process describes the node's present server, as far as it is known.
func (n *Node) Process() Process { return n.server.Process(n.Address.Addr) }

// Key is the same in two processes that reach a node in the same way. The caller says whether the node is
// in a Cluster, since the node itself may not have said so yet.
func (n *Node) Key(inCluster bool) string {
	target := n.env.Config.Upstream.Target(n.Address)
	key := target.Network + " " + target.Addr
	if target.TLS != nil {
		key += " tls"
	}
	if inCluster {
		key += " cluster"
	}
	return key
}

// NoteError takes note of an error that the node has given a client, which may show a failover.
func (n *Node) NoteError(reply resp.Reply) { n.addressWatch.NoteError(reply) }

// meetServer makes the process that a new connection has reached the node's, and leaves the one before.
func (n *Node) meetServer(contact identity.Contact) {
	// Before the first, the only identified connections are adopted ones, which checkAdopted sees to.
	replaces := n.server.Met()
	formerRole := n.server.Role()
	if replaces {
		n.table.Budget.Emptied()
		n.poller.ForgetRefusals()
	}
	knownCluster := n.announced || n.env.SeenRedirect
	n.server.Meet(contact, knownCluster)
	n.addressWatch.Met(n.env.Host.Now())
	n.users.reindex()
	n.learnProduct(contact)
	if replaces {
		for _, conn := range slices.Clone(n.conns.all) {
			if conn.identified {
				conn.leaveServer(formerRole)
			}
		}
	}
	n.env.OnIdentified(n)
}

// learnProduct takes in what a new connection has been told of the kind of server.
func (n *Node) learnProduct(contact identity.Contact) {
	turnedForeign := n.server.LearnProduct(contact)
	if turnedForeign {
		n.users.reindex()
		n.followTrust()
	}
}

// distrust takes a server that has called itself Redis for another kind, until Reprobe.
func (n *Node) distrust(reason string) {
	if n.Ordered() {
		n.server.Distrust(reason)
		n.followTrust()
	}
}

// followTrust has the shared connections start anew, after a change in what Ordered says.
func (n *Node) followTrust() {
	for _, shared := range n.shared.connected {
		shared.Cache.Server.Ordered = n.Ordered()
		shared.Cache.Clear(status.CauseConfig)
		shared.probeAgain(n.env.Host.Now())
	}
}

// Connections.

// Ask runs harmless requests as a user, on a pooled connection in any database.
func (n *Node) Ask(as Credentials, requests []byte, count int, done func([]resp.Reply, error)) {
	batch := redisconn.Batch{Requests: requests, Count: count}
	n.ask(question(ownQuestion, as, batch), func(result connResult) { done(result.Replies, result.Err) })
}

// ask runs a request whose connection goes back to its pool, before done is called.
func (n *Node) ask(request connRequest, done func(connResult)) {
	startSetup(n, request, func(result connResult) {
		if result.conn != nil {
			result.conn.release()
		}
		done(result)
	})
}

// Borrow lends a connection once Redis has confirmed the login on it. A brief loan is for one command that
// leaves no state, and any database will do. The client must have an AuthGrant, unless it is locked, which
// means that it has yet to give the password that Redis wants. Then it may get a connection that is not
// logged in.
func (n *Node) Borrow(login Login, brief, locked bool, borrower Borrower, done func(*DedicatedConn, error)) {
	request := connRequest{kind: longLoan, login: login, needsDB: !brief}
	switch {
	case locked:
		request.kind = lockedLoan
	case brief:
		request.kind = briefLoan
	}
	startSetup(n, request, func(result connResult) {
		if result.Err != nil {
			done(nil, result.Err)
		} else {
			done(lend(result.conn, borrower), nil)
		}
	})
}

// pooledConns returns how many connections are neither shared nor lent.
func (n *Node) pooledConns() int { return len(n.conns.all) - len(n.shared.connected) - n.conns.lent }

// hasSpareConn reports whether a connection can be lent for long, and still leave one for handshakes and
// the proxy's own questions in case no more can be dialled.
func (n *Node) hasSpareConn() bool { return n.pooledConns()-n.conns.unidentified > 1 }

// Adopt lends a connection that another process has logged in, and returns the handler for its socket.
func (n *Node) Adopt(socket wire.Conn, from MigratedConn, borrower Borrower) (*DedicatedConn, wire.Handler) {
	conn := adoptConn(n, socket, from)
	if from.Process != (Process{}) {
		n.conns.adopted = append(n.conns.adopted, adoptedConn{conn: conn, process: from.Process})
		n.env.Host.Soon(n.checkAdopted)
	}
	return lend(conn, borrower), conn.Conn
}

// checkAdopted lets go of the adopted connections that lead to a server which has since been replaced.
// The other process may not have noticed that.
func (n *Node) checkAdopted() {
	if !n.server.Met() {
		return
	}
	unchecked := n.conns.adopted
	n.conns.adopted = nil
	for _, adopted := range unchecked {
		if !adopted.process.MayBe(n.Process()) {
			adopted.conn.leaveServer(n.server.Role())
		}
	}
}

// SharedConnFor returns the shared connection of a login's user and database, or nil. Under
// stale-if-error it may have closed.
func (n *Node) SharedConnFor(login *Login) *SharedConn {
	key := n.users.keyOf(login.Credentials)
	for _, shared := range n.shared.all() {
		if shared.db == login.DB && n.users.keyOf(shared.user.credentials) == key {
			return shared
		}
	}
	return nil
}

// Users and logins.

// UserPoolOf returns the pool of a user who has been let in, or nil.
func (n *Node) UserPoolOf(credentials Credentials) *UserPool { return n.users.find(credentials) }

// admitUser returns the pool for credentials that Redis has just accepted, and makes it if there is none.
func (n *Node) admitUser(credentials Credentials) *UserPool {
	user := n.users.find(credentials)
	switch {
	case user == nil:
		user = newUserPool(n, credentials)
		n.users.add(user)
	case !user.isConnected():
		user.credentials = credentials
	}
	return user
}

// OwnUserPool returns the pool of the user under upstream while the proxy is logged in as that user, be it
// with a password that has since changed. Otherwise it returns nil.
func (n *Node) OwnUserPool() *UserPool { return n.logins.ownUser() }

// PollCredentials returns the credentials for the proxy's own questions, best first: those under upstream,
// and the latest of each user who is connected. It is never empty.
func (n *Node) PollCredentials() []Credentials {
	var candidates []Credentials
	own := n.env.OwnCredentials()
	if own != (Credentials{}) && n.poller.Denial() == nil {
		candidates = append(candidates, own)
	}
	for _, user := range n.users.all {
		if user.isConnected() && !slices.Contains(candidates, user.credentials) {
			candidates = append(candidates, user.credentials)
		}
	}
	if !slices.Contains(candidates, own) {
		candidates = append(candidates, own)
	}
	return candidates
}

func (n *Node) bestCredentials() Credentials { return n.PollCredentials()[0] }

// UseCachedLogin returns Redis's recent answer to some credentials, if there is one: their user if it accepts
// them, and otherwise nil. It also counts as a use of that answer, which keeps it fresh. A client that is
// let in on it may get only hits until AcceptedSince its login.
func (n *Node) UseCachedLogin(credentials Credentials, now time.Duration) (user *UserPool, known bool) {
	user, found := n.logins.use(credentials, now)
	if found == freshAnswer || (found == expiredAnswer && n.ServesStale(now)) {
		return user, true
	}
	return nil, false
}

// Verify has Redis judge credentials, in a check that starts no earlier than since.
func (n *Node) Verify(credentials Credentials, since time.Duration, done func(*UserPool, error)) {
	n.logins.verify(credentials, since, done)
}

// VerifyAhead starts a check for a client that is being let in from the cache, so that its first write
// seldom waits.
func (n *Node) VerifyAhead(credentials Credentials, since time.Duration) {
	if !n.Down() {
		n.logins.verifyAhead(credentials, since)
	}
}

// NoteVerifyNeeded notes that such a client has gone on to ask for more than hits.
func (n *Node) NoteVerifyNeeded(credentials Credentials) { n.logins.noteCheckNeeded(credentials) }

// AcceptedSince reports whether Redis has accepted the credentials in a request that was sent at that
// moment or later.
func (n *Node) AcceptedSince(credentials Credentials, since time.Duration) bool {
	return n.logins.acceptedSince(credentials, since)
}

// judgeLogin implements loginJudge.
func (n *Node) judgeLogin(asked loginQuestion, done func(connResult)) {
	request := question(loginCheck, asked.credentials, asked.handshakes)
	request.fromClient = asked.handshakes.Count > 0
	if asked.wasAccepted && asked.credentials == (Credentials{}) && n.needsAuthForReset() {
		anything := redisconn.NewToken(n.env.Host)
		request.auth = resp.Command("AUTH", "default", string(anything[:]))
	}
	n.ask(request, func(result connResult) {
		if result.conn != nil && request.auth != nil {
			result.conn.Login.Credentials = asked.credentials // the made-up password is nobody's
		}
		done(result)
	})
}

// needsAuthForReset reports whether AUTH should stand in for RESET, to show that Redis still wants no
// password. While the default user is nopass, AUTH accepts any password for it. The other way would take
// a new connection each time.
func (n *Node) needsAuthForReset() bool {
	return n.server.NoReset && n.Ordered() && !n.env.hasCertificate()
}

// RunHandshakes has Redis answer a run of a client's handshakes in one round trip. Only the first may log
// in, and if that is refused, its reply is the only one. Without a login the client must have an
// AuthGrant. done gets the user if the run has logged in.
func (n *Node) RunHandshakes(login Login, handshakes []Handshake, done func([]resp.Reply, *UserPool, error)) {
	run := newHandshakeRun(login, handshakes)
	n.ask(run.request, func(result connResult) { done(run.finish(result, n)) })
}

// The cache.

// Clear drops all of the node's entries, and voids the fills in flight.
func (n *Node) Clear(cause status.Cause) {
	for _, shared := range n.shared.all() {
		shared.Cache.Clear(cause)
	}
}

// InvalidatesLocally reports whether a write has to drop its keys itself, because there is no invalidation
// to rely on.
func (n *Node) InvalidatesLocally() bool {
	// safeguard: names-writes
	return !n.Ordered() || n.env.Config.Cache.AnyTimed()
}

// Apply takes in effects, which are the changes that the proxy works out for itself because it cannot
// rely on an invalidation. It is called before the reply of the command that made them goes out.
func (n *Node) Apply(effects *coherence.Effects, now time.Duration) {
	var partitions []*coherence.Partition
	for _, shared := range n.shared.all() {
		partitions = append(partitions, shared.Cache)
	}
	n.Coherence.Apply(effects, partitions, now)

	if effects.Flags&command.ChangesLogin != 0 {
		// safeguard: forget-logins
		n.logins.forget()
	}
	if effects.Flags&command.ChangesACL != 0 {
		for _, user := range n.users.all {
			user.doubtACL()
		}
		n.poller.ForgetRefusals()
		n.poller.Start()
	}
}

// OrderReads makes the node's other caches catch up before their next hit, so that no hit is older than a
// reply that has just come. source is its shared connection, or nil for a dedicated one.
//
// The timestamp is that of the TIME which followed it, if any.
// unprompted says that no request has just gone ahead of it, as for a message. OrderReads returns nil if
// the reply may be delivered, and otherwise the hold that it has to wait for.
func (n *Node) OrderReads(source *SharedConn, timestamp coherence.Timestamp, unprompted bool, now time.Duration) *Hold {
	reply := ordering.Reply{Timestamp: timestamp, Unprompted: unprompted}
	if source != nil {
		reply.Source = &source.order
	}
	return n.order.Order(reply, now)
}

// CatchUp sends a barrier on each hot shared connection that is behind another node.
func (n *Node) CatchUp(now time.Duration) { n.order.CatchUp(now) }

// HoldForPolls returns a hold that lasts until every other proxy must have noticed a SWAPDB that has just
// been answered.
func (n *Node) HoldForPolls() *Hold { return ordering.HoldFor(n.env.Host, coherence.PollLife) }

// TrackingIsTight reports whether Redis's tracking table is so full that a key is not cached at its first read.
func (n *Node) TrackingIsTight() bool { return n.table.Tight() }

// RefreshTrackingBudget has the table measured ahead of the next poll, if fills would have to wait for that.
func (n *Node) RefreshTrackingBudget(now time.Duration) { n.poller.RefreshTable(now) }

// Reporting.

// Report describes the node, and says what keeps it from caching as promised.
func (n *Node) Report() (report status.Node, degraded []string) {
	now := n.env.Host.Now()
	report = status.Node{
		Address:  n.Address.Addr,
		Up:       n.Up(),
		Lines:    len(n.shared.connected),
		Privates: n.conns.lent,
		Spares:   n.pooledConns(),
	}
	report.State, report.Error = n.state(now)
	if n.IsSentinel() {
		return report, []string{SentinelInURL}
	}
	for _, shared := range n.shared.connected {
		if shared.Cache.Tracking && shared.keepsLease(now) {
			report.LeaseAge = max(report.LeaseAge, now-shared.Cache.Renewed())
		}
	}
	table, spent := n.table.Report()
	report.Tracking = table
	if spent != "" && len(n.shared.connected) > 0 && n.env.Config.Cache.AnyTracked() {
		degraded = append(degraded, spent)
	}
	return report, append(degraded, n.notes(now)...)
}

// state returns the gravest thing that is wrong with the node, with its cause in words if that is known.
func (n *Node) state(now time.Duration) (state status.State, cause string) {
	switch {
	case n.Down():
		return status.StateUnreachable, n.reach.Cause().Error()
	case n.responsiveness.State(now) != status.StateServing:
		return n.responsiveness.State(now), ""
	case n.reach.State() == monitor.Undialable:
		return status.StateFull, n.reach.Cause().Error()
	case n.capacity.RecentlyFull(now):
		return status.StateFull, n.capacity.Cause().Error()
	case n.poller.Denial() != nil:
		return status.StateDenied, "Redis refuses the credentials under upstream: " + n.poller.Denial().Error()
	}
	return status.StateServing, ""
}

// notes says what is lost through the server's role, or for want of a grant.
func (n *Node) notes(now time.Duration) (notes []string) {
	if n.server.Role() == identity.Demoted {
		notes = append(notes, "the primary has become a replica, and its address leads to no other server yet")
	}
	for _, shared := range n.shared.connected {
		notes = append(notes, shared.user.can.Notes...)
	}
	for _, user := range n.users.all {
		notes = append(notes, user.selectNotes(now)...)
	}
	if len(n.shared.connected) == 0 {
		return notes
	}
	notes = append(notes, n.poller.Notes()...)
	if slices.ContainsFunc(n.users.all, func(u *UserPool) bool { return u.grants.Failed && len(u.shared) > 0 }) {
		notes = append(notes, "hits have ended, because Redis has begun to refuse ACL GETUSER: "+
			"grant +acl|getuser again, or restart the proxy")
	}
	return notes
}
