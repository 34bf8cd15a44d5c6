package upstream

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/waitlist"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream/capability"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/ordering"
	"github.com/nearside/nearside/upstream/pipeline"
	"github.com/nearside/nearside/upstream/redisconn"
)

// SharedBudget bounds the bytes of the replies that a shared connection expects at one time, since
// Redis's output limits count it as one client.
const SharedBudget = 4 << 20

const (
	// sharedConnName is how a shared connection shows in CLIENT LIST.
	sharedConnName = "nearside-line"

	// fewShared is how many shared connections a node can have that are all treated as if they were in use.
	fewShared = 16
	// One without clients closes after lingerEmpty, or after lingerFull if it has entries and is one of few.
	lingerEmpty = 5 * time.Second
	lingerFull  = 30 * time.Second
	// One of many has its lease renewed for leasedAfterRead. After that it gets a heartbeat only in each
	// idleHeartbeat.
	leasedAfterRead = 2 * time.Second
	idleHeartbeat   = 30 * time.Second

	// stuckAfter is how long a connection with a script on it may be quiet before it counts as stuck.
	stuckAfter = 50 * time.Millisecond
)

var errModeRefused = fmt.Errorf("%w: Redis has begun to refuse CLIENT TRACKING", redisconn.ErrClosed)

// sharedStatus is where a SharedConn is in its life.
//
//	sharedDialling ── its set-up ends ──▶ sharedAwaitingPoll
//	sharedAwaitingPoll ── a poll has covered its user ──▶ sharedOpen
//	any status ── the set-up fails, or the connection closes ──▶ sharedClosed
type sharedStatus uint8

const (
	sharedDialling     sharedStatus = iota
	sharedAwaitingPoll              // its entries must start from a poll, which later ones are compared with
	sharedOpen
	sharedClosed
)

// SharedConn is the one connection that carries the ordinary commands of all clients of a node, user and
// database, and the invalidations for what they have read. It joins the parts that do the work: a
// pipeline for the requests, a partition of the cache, and its place in the node's ordering.
type SharedConn struct {
	// Cache has what has been read on the connection.
	Cache *coherence.Partition

	node *Node
	user *UserPool
	db   int

	status   sharedStatus
	waiters  waitlist.List[func(error)] // for it to open
	clients  int                        // AuthGrants that have joined it
	lastLeft time.Duration              // when a client last left, or when it was set up
	closedAt time.Duration

	// These are nil or zero while it is sharedDialling.
	conn   *nodeConn
	queue  pipeline.Queue
	writer *pipeline.Writer
	reader *pipeline.Reader
	modes  modeSwitch
	probes probeSchedule

	order      ordering.Member
	latestHold *Hold // of its own replies; nil if there has been none
	slots      slotChecks

	sampler     *monitor.Sampler
	hits        hitKeys
	servedStale bool // an entry has been served under stale-if-error, so all go when Redis next answers
}

// probeSchedule says when a shared connection repeats its capability probe.
type probeSchedule struct {
	reads    Tracking      // what the latest settled probe asked for; another follows if the other is wanted
	due      time.Duration // when one is due in any case; 0 if none is
	inFlight bool
}

func newSharedConn(user *UserPool, db int) *SharedConn {
	node := user.node
	cache := node.env.Store.NewPartition(node.Coherence, &user.grants, &node.table.Budget)
	c := &SharedConn{Cache: cache, node: node, user: user, db: db}
	c.order.Conn = orderedConn{c}
	c.order.Cache = cache
	c.sampler = monitor.NewSampler(node.monitorEnv, c, cache)
	c.hits.room.Store(maxTouchedKeys)
	return c
}

// Opening and closing.

// dial sets the connection up for a client's login, with a capability probe in the same round trip.
func (c *SharedConn) dial(client Login) {
	reads := Untracked
	if c.node.server.MayTrack(&c.node.env.Config.Cache) {
		reads = Tracked
	}
	login := Login{
		Credentials: client.Credentials,
		DB:          client.DB,
		SelectedAs:  client.SelectedAs,
		RESP3:       true,
		Name:        sharedConnName,
	}
	request := connRequest{kind: newShared, login: login, needsDB: true, batch: c.probeRequests(reads)}
	startSetup(c.node, request, func(result connResult) {
		switch {
		case result.Err != nil:
			c.ended(result.Err)
		case capability.Replies(result.Replies).LeftInMulti() && !c.user.can.StuckInMulti:
			c.user.can.StuckInMulti = true
			result.conn.Close()
			c.dial(client)
		default:
			c.attach(result, reads)
		}
	})
}

// attach takes over the connection that the set-up has made.
func (c *SharedConn) attach(result connResult, reads Tracking) {
	node := c.node
	now := node.env.Host.Now()
	events := sharedEvents{c}
	c.conn = result.conn
	c.writer = pipeline.NewWriter(node.env.Host, c.conn.Conn, &c.queue, events)
	c.reader = pipeline.NewReader(c.conn.Conn, &c.queue, events)
	c.modes = modeSwitch{writer: c.writer, cache: c.Cache, server: &node.server}
	c.conn.Stream(events)
	c.status = sharedAwaitingPoll
	c.lastLeft = now
	node.shared.connected = append(node.shared.connected, c)

	if !c.RESP3() {
		reads = Untracked // RESP2 cannot bring invalidations among replies
	}
	c.takeProbe(result.Replies, reads, now)
	c.Cache.Answered(result.Sent, 0)
	node.order.ObserveRoundTrip(now - result.Sent)
	c.openIfPolled()
}

func (c *SharedConn) openIfPolled() {
	if c.status == sharedAwaitingPoll && c.user.polled != 0 {
		c.status = sharedOpen
		c.tellWaiters(nil)
	}
}

func (c *SharedConn) tellWaiters(err error) {
	for _, done := range c.waiters.Take() {
		done(err)
	}
}

// ended ends the connection's hits, and only then fails the calls in flight.
func (c *SharedConn) ended(cause error) {
	node := c.node
	wasSetUp := c.status != sharedDialling
	c.status = sharedClosed
	c.closedAt = node.env.Host.Now()
	delete(c.user.shared, c.db)
	node.shared.removeConnected(c)

	wasLost := wasSetUp && !errors.Is(cause, redisconn.ErrClosed)
	if wasLost && node.env.Config.Cache.AnyStale() && c.Cache.Occupied() {
		c.Cache.KeepStale()
		node.shared.disconnected = append(node.shared.disconnected, c)
		// A dial shows whether Redis is there. If it is, the entries go.
		node.ask(emptyQuestion(trialDial, node.bestCredentials()), func(connResult) {})
	} else {
		c.Cache.Close()
	}
	if wasSetUp && cause != redisconn.ErrClosed { //nolint:errorlint // only the bare one is routine
		node.log.Warn("a shared connection closed, and its part of the cache was emptied",
			zap.String("user", c.user.name), zap.Int("db", c.db), zap.Error(cause))
	}
	if wasSetUp {
		c.tellWaiters(nil) // they will open another
	} else {
		c.tellWaiters(cause)
	}
	c.queue.Fail(cause)
	node.order.Review(&c.order)
}

func (c *SharedConn) addClient() { c.clients++ }

func (c *SharedConn) removeClient() {
	c.clients--
	c.lastLeft = c.node.env.Host.Now()
}

// What it is.

// Node returns the connection's server.
func (c *SharedConn) Node() *Node { return c.node }

// User returns the connection's user.
func (c *SharedConn) User() *UserPool { return c.user }

// Open reports whether the connection carries commands. One that has closed never opens again.
func (c *SharedConn) Open() bool { return c.status == sharedOpen }

// RESP3 reports whether the connection's replies are in RESP3. They are unless the server refuses it.
func (c *SharedConn) RESP3() bool { return c.conn.Login.RESP3 }

// MixedNulls reports whether the server's LPOP and RPOP with a count give both of RESP2's nulls, which
// RESP3 cannot tell apart.
func (c *SharedConn) MixedNulls() bool { return c.node.Ordered() && c.node.server.OlderThan(6, 2, 7) }

// Expected returns the size in bytes of the replies that the connection waits for.
func (c *SharedConn) Expected() int { return c.queue.Expected() }

// Stalled returns for how long the connection has been silent, although replies are due.
func (c *SharedConn) Stalled(now time.Duration) time.Duration {
	if c.conn.WaitingSince() == 0 {
		return 0
	}
	return now - c.conn.WaitingSince()
}

// StuckInScript reports whether the connection has gone quiet with a script on it. Redis answers BUSY on
// every connection but that one.
func (c *SharedConn) StuckInScript(now time.Duration) bool {
	return c.queue.HasScript() && now-max(c.conn.LastHeard(), c.writer.ScriptSent()) > stuckAfter
}

// Refusing reports whether Redis is answering the connection's PINGs with errors, so that a barrier would
// prove nothing.
func (c *SharedConn) Refusing() bool { return c.reader.Refusing() }

// AnswersPing reports whether Redis has answered the user's PING as lately as hits require.
func (c *SharedConn) AnswersPing(now time.Duration) bool {
	return c.mayPing() && c.Cache.Leased(now, c.node.env.Config.Cache.MaxStaleness)
}

func (c *SharedConn) mayPing() bool { return !c.user.can.NoPing && !c.Refusing() }

// Sending.

// Send queues requests, after a prefix that may be empty. If the connection is not open, the call fails.
func (c *SharedConn) Send(call Call, load Load, prefix, requests []byte) {
	if !c.Open() {
		c.node.env.Host.Soon(func() { call.Done(nil, redisconn.ErrClosed) })
		return
	}
	if load.Replies > 0 {
		c.modes.prepare(load.Tracking)
	}
	c.writer.Send(call, load, prefix, requests)
}

// SendOwn sends requests that change nothing and read no key that is not cached, and hands all their
// replies to done.
func (c *SharedConn) SendOwn(requests []byte, count int, done func([]resp.Reply, error)) {
	c.Send(&collector{done: done}, Load{Replies: count, Tracking: Indifferent}, nil, requests)
}

func (c *SharedConn) sendBatch(batch redisconn.Batch, done func([]resp.Reply, error)) {
	c.SendOwn(batch.Requests, batch.Count, done)
}

// Append appends a reply that a Call has just been given to dst. A large one is not copied if that can be helped.
func (c *SharedConn) Append(dst []byte, reply resp.Reply) []byte { return c.conn.Append(dst, reply) }

// Hits.

// ReadLately reports whether CountRead will do in place of NoteRead.
func (c *SharedConn) ReadLately(now time.Duration) bool { return c.order.ReadLately(now) }

// CountRead is NoteRead for a connection that has been ReadLately. It is safe beside other calls of it.
func (c *SharedConn) CountRead() { c.order.CountRead() }

// NoteRead notes that a hit is wanted from the connection's entries.
func (c *SharedConn) NoteRead(now time.Duration) {
	c.CountRead()
	c.sampler.Wake(now)
	if !c.ReadLately(now) {
		c.slots.eager = 0
		c.node.order.NoteRead(&c.order, now)
	}
}

// WakeSampler notes that the connection is being read. If sampling has paused for want of reads, the
// next samples go ahead of whatever is sent next.
func (c *SharedConn) WakeSampler(now time.Duration) { c.sampler.Wake(now) }

// NoteHit notes a hit, to be passed on to Redis. It is safe beside other calls of it.
func (c *SharedConn) NoteHit(key localcache.Key) { c.hits.note(key) }

// ServedStale has the connection's entries dropped when Redis next answers.
func (c *SharedConn) ServedStale() { c.servedStale = true }

// HoldOn returns the hold that a hit on the keys has to wait for, or nil. That is always the
// connection's latest hold, since a cache that has caught up with it has caught up with the earlier ones.
func (c *SharedConn) HoldOn(keys []localcache.Key) *Hold {
	if c.latestHold == nil || !c.latestHold.Active() || !c.Cache.Withholds(keys) {
		return nil
	}
	return c.latestHold
}

// Compare checks a fill's reply against the cache, and reports whether the cache had that read. If it was
// wrong, Redis has changed without saying so, and no entry of the node can be trusted.
func (c *SharedConn) Compare(fill *coherence.Fill, now time.Duration) (cached bool) {
	const longestLogged = 256 // bytes of a key
	cached, wrong := fill.Compare(now)
	if !wrong {
		return cached
	}
	env := c.node.env
	key := fill.Read.Keys[0].Name
	env.Store.Counts.Mismatches++
	env.Log.Warn("the cache differed from Redis, and its entries were dropped",
		zap.String("command", fill.Read.Spec.Name), zap.ByteString("key", key[:min(len(key), longestLogged)]))
	// safeguard: mismatch
	c.node.Clear(status.CauseMismatch)
	return cached
}

// NoteOwnReply takes the reply to a request of the proxy's own about keys that have been cached. If Redis
// refuses that, it would refuse their clients too.
func (c *SharedConn) NoteOwnReply(reply resp.Reply) {
	switch {
	case !reply.IsError():
	case reply.HasCode("BUSY"): // hits stop anyway when the lease runs out
	case reply.HasCode("WRONGTYPE") || reply.HasCode("ERR"): // it is about the one request
	case !reply.HasCode("NOPERM"): // such as CLUSTERDOWN
		// safeguard: refusal-clears
		c.Cache.Clear(status.CauseTopology)
	// safeguard: own-read-refused
	case !c.user.grants.Polled(): // or else ACL GETUSER tells what has changed
		c.user.clearCache()
		c.user.forgetCapabilities()
	}
}

// Barriers, which slotcheck.go explains.

// Barrier makes a call wait for a barrier that carries this sequence number or a later one. The call is
// done before that of any request which is sent afterwards.
func (c *SharedConn) Barrier(call Call, sequence uint64) {
	if barrier := c.barrierFor(sequence); c.Open() && c.queue.InFlight(barrier) {
		c.queue.Join(barrier, call)
		return
	}
	c.checkSlots()
	c.Send(call, Load{}, nil, nil)
}

func (c *SharedConn) barrierFor(sequence uint64) pipeline.Barrier {
	return pipeline.Barrier{Sequence: sequence, ChecksSlots: c.Cache.Server.InCluster}
}

// checkSlots makes the next batch to a Cluster's node ask whether that still owns its slots.
func (c *SharedConn) checkSlots() {
	if !c.Cache.Server.InCluster || c.queue.NextChecksSlots() {
		return
	}
	roleRequest := pingRequest
	if !c.node.server.NoHello() {
		roleRequest = c.conn.helloRequest()
	}
	c.queue.MarkSlotCheck()
	c.slots.inFlight++
	c.sendBatch(c.slots.requests(roleRequest), func(replies []resp.Reply, err error) {
		c.slots.inFlight--
		if err != nil {
			return
		}
		mayHaveLost := c.slots.takeReplies(replies)
		if mayHaveLost {
			c.Cache.Clear(status.CauseTopology)
		}
		c.Cache.NoteSlotsConfirmed()
	})
}

// needsCatchUp reports whether the connection is behind another node, and should send a barrier for that.
func (c *SharedConn) needsCatchUp() bool {
	switch {
	case !c.Cache.BehindOtherNodes() || !c.order.NeedsOrder() || !c.Open():
		return false
	case c.Refusing():
		return false // it would prove nothing
	case c.slots.inFlight >= maxChecksInFlight:
		return false
	}
	return !c.queue.NextChecksSlots() && !c.queue.InFlight(c.barrierFor(c.Cache.BarrierDue()))
}

// catchUpIfHot sends a barrier ahead of the next read, if one is likely to come.
func (c *SharedConn) catchUpIfHot(now time.Duration) {
	if c.needsCatchUp() && c.order.Hot(now) && c.slots.eager < maxEagerChecks {
		c.slots.eager++
		c.checkSlots()
	}
}

// CatchUpBeside sends a barrier in the same batch as a miss, so that the client's next read need not wait for one.
func (c *SharedConn) CatchUpBeside(now time.Duration) {
	if c.needsCatchUp() && now-c.slots.lastBesideMiss > besideMissInterval {
		c.slots.lastBesideMiss = now
		c.checkSlots()
	}
}

// The capability probe.

// wantedTracking returns whether the connection should have tracking on.
func (c *SharedConn) wantedTracking() Tracking {
	node := c.node
	switch {
	case !c.RESP3() || !node.server.MayTrack(&node.env.Config.Cache):
		return Untracked
	case node.table.Spent() && !node.server.SwitchesTracking():
		return Untracked // there is no other way to stop adding to Redis's tracking table
	}
	return Tracked
}

func (c *SharedConn) probeRequests(reads Tracking) redisconn.Batch {
	change := capability.LeaveTrackingOff
	switch {
	case reads == Tracked:
		change = capability.TurnTrackingOn
	case c.Cache.Tracking:
		change = capability.TurnTrackingOff
	}
	return capability.Probe(&c.node.server, &c.user.can, change)
}

// probeAgain repeats the probe as soon as the connection is open.
func (c *SharedConn) probeAgain(now time.Duration) {
	c.probes.due = now
	if c.Open() {
		c.probeIfDue(now)
	}
}

func (c *SharedConn) probeIfDue(now time.Duration) {
	reads := c.wantedTracking()
	isDue := reads != c.probes.reads || (c.probes.due != 0 && now >= c.probes.due)
	if c.probes.inFlight || !isDue {
		return
	}
	c.probes.inFlight = true
	batch := c.probeRequests(reads)
	c.modes.beforeProbe(reads)
	c.sendBatch(batch, func(replies []resp.Reply, err error) {
		c.probes.inFlight = false
		if err == nil {
			c.takeProbe(replies, reads, c.node.env.Host.Now())
		}
	})
}

// takeProbe takes in the replies to a probe that asked for reads to be Tracked or Untracked.
func (c *SharedConn) takeProbe(replies capability.Replies, reads Tracking, now time.Duration) {
	node := c.node
	c.Cache.Server = coherence.Server{
		Ordered:   node.Ordered(),
		InCluster: node.InCluster(),
		FieldTTLs: replies.FieldTTLs(),
	}
	c.modes.afterProbe(replies, reads)
	if replies.Unsettled() {
		c.Cache.Tracking = c.Cache.Tracking && reads == Tracked
		c.probes.due = now // so the next tick tries again
		return
	}

	replies.Learn(&node.server, c.user.name, &c.user.can, &c.user.grants)
	c.slots.startEpochs(replies.ClusterInfo())
	tracks := reads == Tracked && !replies.Tracking().IsError()
	if c.Cache.Tracking && !tracks {
		c.Cache.Clear(status.CauseConfig)
	}
	c.Cache.Tracking = tracks

	c.probes.reads = reads
	c.probes.due = 0
	if replies.TrackingWorthRetrying() {
		c.probes.due = now + monitor.RetryRefusedAfter
	}
	c.warnOfLosses()
}

// warnOfLosses adds what is lost on this server to the notes of what is lost for want of a grant, and
// logs them all.
func (c *SharedConn) warnOfLosses() {
	const noRESP3 = "Redis refuses HELLO 3, so nothing is cached but by consistency: timed: " +
		"tracking needs Redis 6 or later"
	node := c.node
	settings := &node.env.Config.Cache
	can := &c.user.can
	if !c.RESP3() && settings.AnyTracked() {
		can.Notes = slices.Insert(can.Notes, 0, noRESP3)
	}
	if note := node.server.TrustNote(settings); note != "" {
		can.Notes = append(can.Notes, note)
	}
	if !node.IsSentinel() {
		for _, note := range can.Notes {
			node.env.WarnOnce(note)
		}
	}
}

// The tick.

func (c *SharedConn) tick(now time.Duration) {
	switch {
	case !c.Open():
		return
	case c.isAbandoned(now):
		c.conn.Close()
		return
	case c.modes.mode == modeRefused && c.queue.Len() == 0:
		c.conn.Abort(errModeRefused)
		return
	}
	if c.needsCatchUp() && c.keepsLease(now) {
		c.checkSlots()
	}
	switch {
	case c.conn.hasOldPassword():
		c.sendBatch(c.conn.renewLogin(), func([]resp.Reply, error) {})
	case now-c.writer.LastSent() >= c.heartbeatInterval(now) && c.Stalled(now) < idleHeartbeat:
		c.writer.SendSoon()
	}
	c.probeIfDue(now)
	c.touchHitKeys(now)
	c.sampler.Tick(now)
}

func (c *SharedConn) isOneOfFew() bool { return len(c.node.shared.connected) <= fewShared }

// isAbandoned reports whether the connection has been without clients for long enough to be closed.
func (c *SharedConn) isAbandoned(now time.Duration) bool {
	linger := lingerEmpty
	if c.Cache.Occupied() && c.isOneOfFew() {
		linger = lingerFull
	}
	switch {
	case c.clients > 0 || c.queue.Len() > 0:
		return false
	case c.node.ServesStale(now):
		return false // its entries could not be read again
	}
	return now-c.lastLeft > linger
}

// keepsLease reports whether the connection gets heartbeats often enough to go on serving hits.
func (c *SharedConn) keepsLease(now time.Duration) bool {
	return c.isOneOfFew() || now-c.order.LastRead() < leasedAfterRead
}

func (c *SharedConn) heartbeatInterval(now time.Duration) time.Duration {
	switch {
	case !c.keepsLease(now):
		return idleHeartbeat
	case !c.Cache.Tracking && !c.node.env.Config.Cache.AnyStale():
		return keepAliveAfter // no hit depends on the lease
	}
	return c.node.env.tickInterval() / 2
}

// touchHitKeys passes the latest hits on to Redis, if that is due.
func (c *SharedConn) touchHitKeys(now time.Duration) {
	if !c.hits.isDue(now) || c.user.can.NoTouch {
		return
	}
	limits := touchLimits{keys: maxTouchedKeys, keysPerCall: keysPerTouch}
	if c.node.InCluster() {
		limits.keys = max(maxTouchedKeys/c.node.Share, keysPerTouch)
		limits.keysPerCall = 1 // they lie in different slots
	}
	batch := c.hits.endRound(limits, now)
	if batch.Count == 0 {
		return
	}
	c.sendBatch(batch, func(replies []resp.Reply, _ error) {
		refusal := c.hits.takeReplies(replies)
		if refusal != nil {
			c.NoteOwnReply(refusal)
		}
	})
}

// collector is a Call that gathers copies of its replies.
type collector struct {
	replies []resp.Reply
	done    func([]resp.Reply, error)
}

func (c *collector) Reply(reply resp.Reply) { c.replies = append(c.replies, bytes.Clone(reply)) }

func (c *collector) Done(_ *Hold, err error) { c.done(c.replies, err) }
