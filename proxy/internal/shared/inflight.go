package shared

import (
	"iter"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// inflightList is one client's requests in flight on one shared connection. It is only a view of
// the client's queue: where they begin there, and how many they are.
//
// A cached read that follows commands in flight is not sent. It awaits its turn, and takes the hit
// test at the moment when the command before it is done:
//
//	SET a 1   is sent
//	GET b     is cached, so it waits; it hits once the SET's reply and invalidations are in
//	GET a     would only wait to miss, so it is sent at once
//
// So a read sees the cache as of its own place in the connection's order. Two rules keep that
// order. A later write first forces every waiting read to go to Redis. And when a waiting read
// goes to Redis, every read after it is sent again after it.
type inflightList struct {
	common   *Common
	queue    *request.Queue
	hits     *Hits
	output   Output
	reviewer request.Reviewer
	node     *upstream.Node
	conn     *upstream.SharedConn // it changes only while the list is empty

	first    *request.Request // the oldest in flight, or nil
	requests int
	waiting  int // of those, the reads that await their turn
	// orderingCluster is those whose replies may be a lock, which all of a Cluster's caches catch up with.
	orderingCluster int
	usage           usage // of them all
	waitingUsage    usage // of the waiting reads
	// written has the keys of the writes in flight. A read of one would only wait to miss.
	written keyFilter
	shadow  shadowObserver
}

func (l *inflightList) isEmpty() bool { return l.first == nil }

// has reports whether a request of the client's is in flight on this connection.
func (l *inflightList) has(req *request.Request) bool {
	return req.Shared.Conn == l.conn && req.State().InFlight()
}

// all returns the list's requests, oldest first. None may enter or leave meanwhile.
func (l *inflightList) all() iter.Seq[*request.Request] {
	return func(yield func(*request.Request) bool) {
		req := l.first
		for range l.requests {
			req = l.firstFrom(req)
			if !yield(req) {
				return
			}
			req = req.Next()
		}
	}
}

// firstFrom skips the client's requests that are not in this list. One must follow that is.
func (l *inflightList) firstFrom(req *request.Request) *request.Request {
	for !l.has(req) {
		req = req.Next()
	}
	return req
}

// enter makes a request the list's newest, in the state AwaitingTurn or OnShared.
func (l *inflightList) enter(req *request.Request, state request.State) {
	if l.isEmpty() {
		l.first = req
		l.written = keyFilter{}
	}
	req.Shared.Conn = l.conn
	req.Order = l.common.order.Of(req, l.node)
	l.queue.Meter.BeginWait(req)
	req.Move(state)
	l.count(req, 1)
	l.shadow.entered(req)
}

// leave takes a request out. The caller must then give it its next state.
func (l *inflightList) leave(req *request.Request) {
	l.count(req, -1)
	l.shadow.left(req)
	req.Shared.Call = nil
	req.Shared.Behind = false
	if req != l.first {
		return
	}
	l.first = nil
	if l.requests > 0 {
		l.first = l.firstFrom(req.Next())
	}
}

func (l *inflightList) count(req *request.Request, sign int) {
	l.requests += sign
	l.usage.add(req, sign)
	if req.State() == request.AwaitingTurn {
		l.waiting += sign
		l.waitingUsage.add(req, sign)
	}
	if req.Order.CoversCluster() {
		l.orderingCluster += sign
	}
}

// readWay is what becomes of a read that could not hit at once.
type readWay uint8

const (
	toRedis readWay = iota
	// inTurn waits for the client's earlier commands, and for a barrier that may be on its way.
	inTurn
	// afterBarrier waits for a barrier that is sent now. The read is strict, its lease has
	// lapsed, or another client is fetching its key.
	afterBarrier
)

// read has a read that could not hit at once await its turn, or sends it.
func (l *inflightList) read(req *request.Request, read *coherence.Read, way readWay) {
	if way == toRedis {
		l.common.ReadAhead.noteMiss(l.hits.trailAt(req), l.conn, read)
	}
	if read.Mode == config.ModeShadow {
		l.shadow.judge(req, way, l.node, l.common.order)
		l.enter(req, request.OnShared)
		l.send(req, read)
		return
	}

	switch way {
	case inTurn:
		l.awaitTurn(req)
	case afterBarrier:
		l.awaitBarrier(req)
	case toRedis:
		l.enter(req, request.OnShared)
		l.send(req, read)
		l.conn.CatchUpBeside(l.common.backend.Now)
	}
}

func (l *inflightList) plan(req *request.Request) *coherence.Read {
	read := l.hits.plan(l.conn, &req.Command, req.Context)
	if req.Retry.Asking && read.Cacheable() {
		read.Exclude(status.ReasonChanged) // its slot is not this node's yet
	}
	return read
}

// chooseWay completes a read's plan and estimate, and returns its way. With afterLock it follows a
// command on another node that may grant a lock.
func (l *inflightList) chooseWay(req *request.Request, read *coherence.Read, afterLock bool) readWay {
	read.Changing = !l.isEmpty() && l.written.hasAny(read.Keys)
	if !read.Cacheable() || read.Changing {
		return toRedis
	}
	cache := l.conn.Cache
	now := l.common.backend.Now
	l.conn.WakeSampler(now)
	turn, cached := cache.TurnFor(read, now)
	if !cached && cache.Joinable(read) {
		return afterBarrier // which returns after the other client's fill
	}
	if !cached {
		return toRedis
	}

	if read.Mode == config.ModeCache {
		l.conn.NoteRead(now)
		req.Estimate = request.Estimate{Fill: true, Cached: true}
		req.ReplySize = 0
		for _, key := range read.Keys {
			entry, _ := cache.Inspect(key, now)
			req.ReplySize += entry.Size
		}
	}
	way := inTurn
	if turn == coherence.AfterBarrier || afterLock {
		way = afterBarrier
	}
	needsBarrier := way == afterBarrier || cache.Behind()
	if needsBarrier && l.conn.Refusing() {
		return toRedis // the barrier would get an error too, and the read a second trip
	}
	return way
}

// awaitTurn has a cached read wait for the client's earlier commands, and for the connection to catch up.
func (l *inflightList) awaitTurn(req *request.Request) {
	cache := l.conn.Cache
	isFirst := l.isEmpty()
	req.Shared.Turn = coherence.InTurn
	req.Shared.Behind = isFirst
	req.Shared.Barrier = 0
	if cache.Behind() {
		// safeguard: barrier-due
		req.Shared.Barrier = cache.BarrierDue()
	}
	if isFirst && cache.BehindOtherNodes() {
		l.common.order.ReportWait(l.node)
	}

	l.enter(req, request.AwaitingTurn)
	switch {
	case cache.Behind():
		l.sendBarrier(req)
	case isFirst:
		l.advance() // nothing is ahead of it, so its entry is one whose fill's reply is still held
	}
}

// awaitBarrier has a read wait for a barrier that is sent now. That returns after every fill in
// flight, and after every change that came before the read.
func (l *inflightList) awaitBarrier(req *request.Request) {
	req.Shared.Turn = coherence.AfterBarrier
	// safeguard: fresh-barrier
	req.Shared.Barrier = l.node.Coherence.NextSequence()
	l.enter(req, request.AwaitingTurn)
	l.sendBarrier(req)
}

// deliver lets a reply from Redis go out, once no later read can be older.
func (l *inflightList) deliver(req *request.Request, hold *upstream.Hold) {
	if req.Order.CoversCluster() {
		l.common.order.OrderOtherNodes(l.node, req)
	}
	order.Deliver(l.queue, req, l.node, hold)
}

// advance decides each waiting read whose turn has come. It must follow whatever takes a
// request out, or ends a read's barrier.
func (l *inflightList) advance() {
	if l.firstHasItsTurn() {
		l.common.backend.ReadClock()
	}
	for l.firstHasItsTurn() {
		l.decide(l.first)
	}
	l.queue.Wake()
}

func (l *inflightList) firstHasItsTurn() bool {
	return !l.isEmpty() && l.first.State() == request.AwaitingTurn && l.first.Shared.Call == nil
}

// decide gives a waiting read the hit test, and sends it if that fails.
func (l *inflightList) decide(req *request.Request) {
	switch {
	case !l.conn.Open():
		l.resendLost(req)
		return
	case req.FollowsRedirect():
		l.resend(req, request.Shareable)
		return
	case l.output.IsBehind(req, l.common.limits.unread) && l.mayRecall():
		l.recall() // one that waited for a fill was let in before its size was known
		return
	}

	read := l.hits.plan(l.conn, &req.Command, req.Context)
	read.Barrier = req.Shared.Barrier
	if l.hits.hit(req, l.conn, read, req.Shared.Turn) {
		l.leave(req)
		req.CompleteAfter(l.conn.HoldOn(read.Keys))
		return
	}

	b := l.common.backend
	switch size, _ := l.common.Sizes.of(req); {
	case size > max(req.ReplySize, smallShare):
		l.recall() // the fill that it waited for has shown its reply to be large
		return
	case l.hasUnsendableRead():
		l.recall()
		return
	case l.common.mayDivert() && !l.common.redisLimit.allows(l.conn, l.waitingUsage, b.Now):
		req.Diverted = true
		l.recall()
		return
	}
	l.queue.Meter.EndWait(req)
	l.sendWaiting()
}

// hasUnsendableRead reports whether a read is waiting that may hit, but must not be sent on this connection.
// A module need not answer a RESP2 client with its RESP3 reply converted (promise 1).
func (l *inflightList) hasUnsendableRead() bool {
	if l.waiting == 0 || len(l.common.backend.Config.Cache.ModuleReads) == 0 {
		return false
	}
	for req := range l.all() {
		if req.State() == request.AwaitingTurn && req.Spec.IsModuleReadInRESP2() {
			return true
		}
	}
	return false
}

// sendWaiting sends the first waiting read, and every read after it, in order.
func (l *inflightList) sendWaiting() {
	afterWaiting := false
	for req := range l.all() {
		switch {
		case req.State() == request.AwaitingTurn:
			afterWaiting = true
			l.count(req, -1)
			req.Move(request.OnShared)
			l.count(req, 1)
			l.sendAnew(req)
		case afterWaiting:
			// safeguard: redo-reads
			l.sendAnew(req) // its reply in flight may be older than that of the read ahead
		}
	}
}

func (l *inflightList) sendAnew(req *request.Request) {
	l.queue.Meter.BeginWait(req)
	if req.Tx != nil {
		l.sendTransaction(req, allIndexes(req.Tx))
		return
	}
	l.send(req, l.plan(req))
}

// resend takes a read out, to be routed anew. Any reply to it that is on its way is ignored.
func (l *inflightList) resend(read *request.Request, sharing request.Sharing) {
	if transaction, ok := read.Shared.Call.(*writeCall); ok {
		transaction.req = nil
	}
	l.leave(read)
	read.Resend()
	read.Sharing = sharing
}

// resendLost is resend for a read whose connection has closed, perhaps because of it. So it is kept
// from the next one, and after a second loss even if no other can be had.
func (l *inflightList) resendLost(read *request.Request) {
	if read.Retry.Lost {
		l.resend(read, request.DedicatedOnly)
		return
	}
	l.resend(read, request.Shareable)
	read.Retry.Lost = true
	read.Diverted = true
}

// recall is resend for every request, none of which may write.
func (l *inflightList) recall() {
	for !l.isEmpty() {
		l.resend(l.first, request.Shareable)
	}
	l.queue.Wake()
}

// mayRecall reports whether all its requests can be recalled. A write cannot be, nor a script that
// may be the very one that is running.
func (l *inflightList) mayRecall() bool {
	mayBeRunning := !l.conn.Stuck() || l.conn.Busy()
	for req := range l.all() {
		if !req.OnlyReads() || (req.IsScript() && mayBeRunning) {
			return false
		}
	}
	return true
}
