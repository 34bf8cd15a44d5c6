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

// pipeline is one client's requests in flight on one shared connection. It is a view of the
// client's queue, and keeps no list of its own.
//
// A cached read behind outstanding commands is not sent. It awaits its turn, and takes the hit
// test at the moment when the command before it is done:
//
//	client:  SET a 1   GET b   GET a
//	Redis:   SET a 1 ──▶ invalidate a, OK
//	                                    GET b hits; GET a misses, and is sent now
//
// So it sees the cache as of its own place in the connection's order. Two rules keep that order
// when a waiting read has to go to Redis after all: every read behind it is sent again behind
// it, and no write is ever sent past it.
type pipeline struct {
	common   *Common
	queue    *request.Queue
	hits     *Hits
	reviewer request.Reviewer
	node     *upstream.Node
	conn     *upstream.SharedConn // it changes only while the pipeline is empty

	first    *request.Request // the oldest in flight, or nil
	inFlight int
	waiting  int // of those, the reads that await their turn
	deciding int // of those, the requests whose replies will order all the nodes of a Cluster
	// written has the keys of the writes in flight. A read of one would only wait to miss.
	written keyFilter
	shadow  shadowObserver

	// unopenedIn is the client's latest round trip in which the connection could not be opened.
	unopenedIn uint64
}

func (p *pipeline) isEmpty() bool { return p.first == nil }

// holds reports whether a request of the client's is in flight on this connection.
func (p *pipeline) holds(req *request.Request) bool {
	return req.Shared.Conn == p.conn && req.State().InFlight()
}

// all returns the pipeline's requests, oldest first. None may enter or leave meanwhile.
func (p *pipeline) all() iter.Seq[*request.Request] {
	return func(yield func(*request.Request) bool) {
		req := p.first
		for range p.inFlight {
			req = p.firstFrom(req)
			if !yield(req) {
				return
			}
			req = req.Next()
		}
	}
}

// firstFrom skips the client's requests that are not in this pipeline. One must follow that is.
func (p *pipeline) firstFrom(req *request.Request) *request.Request {
	for !p.holds(req) {
		req = req.Next()
	}
	return req
}

// enter makes a request the pipeline's newest, in the state AwaitingTurn or OnShared.
func (p *pipeline) enter(req *request.Request, state request.State) {
	if p.isEmpty() {
		p.first = req
		p.written = keyFilter{}
	}
	req.Shared.Conn = p.conn
	req.Order = p.common.order.Of(req, p.node)
	p.queue.Meter.BeginWait(req)
	req.Move(state)
	p.count(req, 1)
	p.shadow.entered(req)
}

// leave takes a request out. The caller must then give it its next state.
func (p *pipeline) leave(req *request.Request) {
	p.count(req, -1)
	p.shadow.left(req)
	req.Shared.Call = nil
	req.Shared.Behind = false
	if req != p.first {
		return
	}
	p.first = nil
	if p.inFlight > 0 {
		p.first = p.firstFrom(req.Next())
	}
}

func (p *pipeline) count(req *request.Request, sign int) {
	p.inFlight += sign
	if req.State() == request.AwaitingTurn {
		p.waiting += sign
	}
	if req.Order.CoversCluster() {
		p.deciding += sign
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

// read has a read that could not hit at once await its turn, or sends it. With afterDecision it
// follows a command on another node that may grant a lock.
func (p *pipeline) read(req *request.Request, afterDecision bool) {
	read := p.plan(req)
	read.Changing = !p.isEmpty() && p.written.hasAny(read.Keys)
	way := p.chooseWay(req, read, afterDecision)
	if read.Mode == config.ModeShadow {
		p.shadow.judge(req, way, p.node, p.common.order)
		p.enter(req, request.OnShared)
		p.send(req, read)
		return
	}

	switch way {
	case inTurn:
		p.awaitTurn(req)
	case afterBarrier:
		p.awaitBarrier(req)
	case toRedis:
		p.enter(req, request.OnShared)
		p.send(req, read)
		p.conn.CatchUpBeside(p.common.backend.Now)
	}
}

func (p *pipeline) plan(req *request.Request) *coherence.Read {
	read := p.hits.plan(p.conn, &req.Command, req.Context)
	if req.Retry.Asking && read.Cached() {
		read.Exclude(status.ReasonChanged) // its slot is not this node's yet
	}
	return read
}

func (p *pipeline) chooseWay(req *request.Request, read *coherence.Read, afterDecision bool) readWay {
	if !read.Cached() || read.Changing {
		return toRedis
	}
	cache := p.conn.Cache
	now := p.common.backend.Now
	p.conn.WakeSampler(now)
	turn, cached := cache.TurnFor(read, now)
	if !cached && cache.Joinable(read) {
		return afterBarrier // which returns behind the other client's fill
	}
	if !cached {
		return toRedis
	}

	if read.Mode == config.ModeCache {
		p.conn.NoteRead(now)
		if entry, ok := cache.Inspect(read.Keys[0], now); ok {
			req.ReplySize = max(req.ReplySize, entry.Size)
		}
	}
	way := inTurn
	if turn == coherence.AfterBarrier || afterDecision {
		way = afterBarrier
	}
	needsBarrier := way == afterBarrier || cache.Behind()
	if needsBarrier && p.conn.Refusing() {
		return toRedis // the barrier would get an error too, and the read a second trip
	}
	return way
}

// awaitTurn has a cached read wait for the client's earlier commands, and for the connection to catch up.
func (p *pipeline) awaitTurn(req *request.Request) {
	cache := p.conn.Cache
	isFirst := p.isEmpty()
	req.Shared.Turn = coherence.InTurn
	req.Shared.Behind = isFirst
	req.Shared.Barrier = 0
	if cache.Behind() {
		// safeguard: barrier-due
		req.Shared.Barrier = cache.BarrierDue()
	}
	if isFirst && cache.BehindOtherNodes() {
		p.common.order.ReportWait(p.node)
	}

	p.enter(req, request.AwaitingTurn)
	switch {
	case cache.Behind():
		p.sendBarrier(req)
	case isFirst:
		p.advance() // nothing is ahead of it, so its entry is one whose fill's reply is still held
	}
}

// awaitBarrier has a read wait for a barrier that is sent now. That returns after every fill in
// flight, and after every change that came before the read.
func (p *pipeline) awaitBarrier(req *request.Request) {
	req.Shared.Turn = coherence.AfterBarrier
	// safeguard: fresh-barrier
	req.Shared.Barrier = p.node.Coherence.NextSequence()
	p.enter(req, request.AwaitingTurn)
	p.sendBarrier(req)
}

// deliver lets a reply from Redis go out, once no later read can be older.
func (p *pipeline) deliver(req *request.Request, hold *upstream.Hold) {
	if req.Order.CoversCluster() {
		p.common.order.OrderOtherNodes(p.node, req)
	}
	order.Deliver(p.queue, req, p.node, hold)
}

// advance decides each waiting read whose turn has come. It must follow whatever takes a
// request out, or ends a read's barrier.
func (p *pipeline) advance() {
	if p.firstHasItsTurn() {
		p.common.backend.ReadClock()
	}
	for p.firstHasItsTurn() {
		p.decide(p.first)
	}
	p.queue.Wake()
}

func (p *pipeline) firstHasItsTurn() bool {
	return !p.isEmpty() && p.first.State() == request.AwaitingTurn && p.first.Shared.Call == nil
}

// decide gives a waiting read the hit test, and sends it if that fails.
func (p *pipeline) decide(req *request.Request) {
	switch {
	case !p.conn.Open():
		p.resend(req, request.DedicatedOnly)
		return
	case req.BehindRedirect():
		p.resend(req, request.Shareable)
		return
	}

	read := p.hits.plan(p.conn, &req.Command, req.Context)
	read.Barrier = req.Shared.Barrier
	if p.hits.hit(req, p.conn, read, req.Shared.Turn) {
		p.leave(req)
		req.CompleteAfter(p.conn.HoldOn(read.Keys))
		return
	}

	sizes := p.common.Sizes
	if !sizes.suitsShared(req, sizes.expect(req), &p.common.backend.Config.Cache) {
		p.recall(request.Shareable) // the fill that it waited for has shown its reply to be large
		return
	}
	p.queue.Meter.EndWait(req)
	p.sendWaiting()
}

// sendWaiting sends the first waiting read, and every read behind it, in order.
func (p *pipeline) sendWaiting() {
	behindWaiting := false
	for req := range p.all() {
		switch {
		case req.State() == request.AwaitingTurn:
			behindWaiting = true
			p.count(req, -1)
			req.Move(request.OnShared)
			p.count(req, 1)
			p.sendAnew(req)
		case behindWaiting:
			// safeguard: redo-reads
			p.sendAnew(req) // its reply in flight may be older than that of the read ahead
		}
	}
}

func (p *pipeline) sendAnew(req *request.Request) {
	p.queue.Meter.BeginWait(req)
	p.send(req, p.plan(req))
}

// resend takes a read out, to be routed anew. Any reply to it that is on its way is ignored.
func (p *pipeline) resend(read *request.Request, sharing request.Sharing) {
	p.leave(read)
	read.Resend()
	read.Sharing = sharing
}

// recall is resend for every request, all of which must be reads.
func (p *pipeline) recall(sharing request.Sharing) {
	for !p.isEmpty() {
		p.resend(p.first, sharing)
	}
	p.queue.Wake()
}

// hasOnlyPlainReads reports whether all its requests can be recalled. A write cannot be, nor a
// script, which may be the very one that is running.
func (p *pipeline) hasOnlyPlainReads() bool {
	for req := range p.all() {
		if !req.IsRead() || req.IsScript() {
			return false
		}
	}
	return true
}
