package session

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

// seat is one client's requests on one line, in order.
//
// A cached read behind outstanding commands is not sent. It waits, and takes the hit
// test at the moment when the command before it is done, so it sees the cache as of its
// own place in wire order. Two rules keep that order when a waiting read has to go to
// Redis after all: every read behind it is sent again behind it, and no write is ever
// sent past it.
type seat struct {
	s          *Session
	line       *upstream.SharedConn
	head, tail *request
	waiting    int    // requests in that state
	written    keySet // by the writes among them; reading one of these would only wait to miss
	deciding   int    // those whose replies will order all the nodes of a Cluster
	shadows    int    // those that cache mode would have left waiting
	real       int    // those that cache mode would have outstanding at all
}

// keySet may hold a key that was never added.
type keySet [4]uint64

func (k *keySet) add(hash uint64) {
	k[hash%4] |= 1<<(hash>>8%64) | 1<<(hash>>16%64)
}

func (k *keySet) hasAny(keys []localcache.Key) bool {
	for _, key := range keys {
		if bits := uint64(1)<<(key.Hash>>8%64) | 1<<(key.Hash>>16%64); k[key.Hash%4]&bits == bits {
			return true
		}
	}
	return false
}

func (t *seat) enter(e *request, as state) {
	if t.head == nil {
		t.head, t.written = e, keySet{}
	} else {
		t.tail.nextInSeat = e
	}
	t.tail, e.seat, e.private, e.nextInSeat = e, t, nil, nil
	if e.shadow != shadowHit {
		t.real++
	}
	if as == waiting {
		t.waiting++
	}
	e.order = t.s.hub.order.of(e, t.line.Node().InCluster())
	if e.order.CoversCluster() {
		t.deciding++
	}
	e.depth = t.s.meter.waited(e)
	t.s.queue.set(e, as)
}

// leave must come before a request's state moves on from waiting or sent.
func (t *seat) leave(e *request) {
	if e.state == waiting {
		t.waiting--
	}
	if e.shadow != shadowHit {
		t.real--
	}
	if e.shadow == shadowWaiting {
		t.shadows--
	}
	if e.order.CoversCluster() {
		t.deciding--
	}
	e.fetch = nil
	e.shadow = shadowSent
	e.behind = false
}

func (t *seat) plan(e *request) *coherence.Read {
	r := t.s.reader.plan(t.line, e.spec, e.args)
	if e.retry.asking && r.Cached() {
		r.Exclude(status.ReasonChanged) // its slot is not the node's yet
	}
	return r
}

// read has a read that could not hit at once wait its turn, or sends it.
func (t *seat) read(e *request) {
	s, m := t.s, t.line.Cache
	r := t.plan(e)
	r.Changing = t.head != nil && t.written.hasAny(r.Keys)
	turn, cached, filling := coherence.InTurn, false, false
	if r.Cached() && !r.Changing {
		t.line.WakeSampler(s.now)
		turn, cached = m.TurnFor(r, s.now)
		filling = m.Joinable(r)
	}
	if t.followsDecision() {
		turn = coherence.AfterBarrier // a Cluster client would send the read now, beside that command
	}
	if cached && r.Mode == config.ModeCache {
		t.line.NoteRead(s.now)
		if entry, ok := m.Inspect(r.Keys[0], s.now); ok {
			e.expected = max(e.expected, entry.Size)
		}
	}
	needsBarrier := turn == coherence.AfterBarrier || m.Behind()
	switch {
	case r.Mode == config.ModeShadow:
		t.shadowRead(e, r, cached && turn == coherence.InTurn, cached || filling)
	case cached && needsBarrier && t.line.Refusing():
		t.forward(e, r) // the barrier would get an error too, and the read a second trip
	case cached && turn == coherence.InTurn:
		t.waitInTurn(e) // for earlier commands, or for a barrier that may be on its way
	case cached || filling:
		t.waitFenced(e) // it is strict, its lease has lapsed, or another client is fetching it
	default:
		t.forward(e, r)
		t.line.CatchUpBeside(s.now)
	}
}

func (t *seat) forward(e *request, r *coherence.Read) {
	t.enter(e, sent)
	t.send(e, r)
}

// followsDecision reports whether the client has a command in flight on another node whose
// reply may grant it a lock. A read behind that is as fresh as a Cluster client's would be.
func (t *seat) followsDecision() bool {
	return slices.ContainsFunc(t.s.who.visits, func(v *visit) bool { return &v.seat != t && v.seat.deciding > 0 })
}

// waitInTurn has a cached read wait for the client's earlier commands, and for the line to catch up.
func (t *seat) waitInTurn(e *request) {
	m := t.line.Cache
	first := t.head == nil
	e.turn = coherence.InTurn
	e.due = 0
	if m.Behind() {
		// safeguard: due
		e.due = m.BarrierDue()
	}
	e.behind = first
	if first && m.BehindOtherNodes() {
		t.s.hub.blameOrder(t.line.Node(), t.s.now)
	}
	t.enter(e, waiting)
	switch {
	case m.Behind():
		t.line.Barrier(t.s.hub.newFetch(t.line, e), e.due)
	case first:
		t.advance() // its entry is withheld
	}
}

// waitFenced has a read wait for a barrier that is sent now. That returns after every fill in
// flight, and after every change that came before the read.
func (t *seat) waitFenced(e *request) {
	e.turn = coherence.AfterBarrier
	// safeguard: fresh-barrier
	e.due = t.line.Node().Coherence.NextSequence()
	t.enter(e, waiting)
	t.line.Barrier(t.s.hub.newFetch(t.line, e), e.due)
}

// send sends a read, as a fill if that can pay.
func (t *seat) send(e *request, r *coherence.Read) {
	f := t.s.hub.newFetch(t.line, e)
	load, prefix := e.load()
	f.reason = r.Reason
	if !r.Cached() {
		t.line.Send(f, load, prefix, e.raw)
		return
	}
	f.compare = r.Mode == config.ModeShadow
	load.Replies = f.fill.Begin(t.line.Cache, r, e.raw, e.shadow != shadowHit, t.s.now)
	f.send(load, e.raw, t.s.now)
}

// write puts a write or a whole transaction on the line.
func (t *seat) write(e *request) {
	s, node := t.s, t.line.Node()
	if !e.prefetched && e.next != nil && t.line.Cache.Occupied() {
		t.lookAhead(e)
	}
	// safeguard: write-behind-reads
	if t.waiting > 0 {
		t.sendWaiting()
	}
	t.demoteShadows()
	t.enter(e, sent)
	if effects := e.effectsOn(node.InvalidatesLocally()); effects.Any() {
		e.effects = new(effects)
		e.unannounced = node.Coherence.BeginWrite(e.effects)
		s.forestall(node, effects)
		s.noteSwap(e, e.effects)
	}
	load, prefix := e.load()
	if t.line.Send(e, load, prefix, e.raw); e.tx != nil {
		for _, c := range e.tx.commands {
			t.followUp(e, c.spec, c.args)
		}
		return
	}
	s.hub.sizes.stored(e)
	t.followUp(e, e.spec, e.args)
}

// lookAhead prefetches the entries that followUp will look for, for a run of writes.
func (t *seat) lookAhead(e *request) {
	lookups := make([]localcache.Lookup, 0, lookaheadDepth)
	for ; e != nil && e.state == unsent && len(lookups) < lookaheadDepth && e.spec.Replaces && len(e.args) > 1; e = e.next {
		e.prefetched, lookups = true, append(lookups, t.line.Cache.Lookup(localcache.NewKey(e.args[1])))
	}
	if len(lookups) > 1 {
		localcache.Prefetch(lookups)
	}
}

// forestall drops what a write names as it is sent, where no invalidation will.
func (s *Session) forestall(node *upstream.Node, effects coherence.Effects) {
	if effects.Flags = 0; node.InvalidatesLocally() {
		node.Apply(&effects, s.now)
	}
}

// followUp does what a command in a write calls for behind it.
func (t *seat) followUp(e *request, spec *command.Spec, args [][]byte) {
	h := t.s.hub
	if spec.Route == command.Read {
		h.counts.Uncached[status.ReasonPrivate]++
		if e.tx.cacheable && h.answersLocally(config.LocalTransactions) {
			h.refills.afterTransaction(t.line, spec, args)
		}
		return
	}
	if h.counts.Writes++; !t.line.Cache.Occupied() {
		return
	}
	t.s.reader.scratchKeys = spec.AppendKeys(t.s.reader.scratchKeys[:0], args)
	for i, name := range t.s.reader.scratchKeys {
		key := localcache.NewKey(name)
		t.written.add(key.Hash)
		if i == 0 && e.tx == nil && spec.AlwaysChanges(args) && !t.line.Node().InvalidatesLocally() {
			e.canary = t.line.Cache.WatchWrite(key, t.s.now)
		}
		if i == 0 && (spec.Replaces || spec.Flags&command.Retimes != 0) {
			h.refills.afterWrite(t.line, spec, key, t.s.now)
		}
	}
	clear(t.s.reader.scratchKeys)
}

// complete takes the outcome of a write.
func (t *seat) complete(e *request, hold *upstream.Hold, err error) {
	s, node := t.s, t.line.Node()
	if err != nil && s.hub.stale {
		effects := e.effectsOn(true)
		node.Coherence.NoteAttempt(&effects, s.hub.env.Host.Now())
	}
	if e.effects != nil && (err != nil || e.tx != nil || e.isScript() || !coherence.NeverBegan(e.reply)) {
		node.Apply(e.effects, s.hub.env.Host.Now())
	}
	e.unannounced.End()
	if e.canary {
		e.canary = false
		t.line.Cache.WriteAnswered(err == nil && !resp.Reply(e.reply).IsError())
	}
	if s.phase == ended {
		return
	}
	switch t.leave(e); {
	case err != nil:
		// safeguard: lost-write
		e.lose("the outcome of its write is unknown")
	case e.answered(node):
		t.deliver(e, hold)
	}
	t.advance()
}

// deliver lets a reply from the line go out, once no later read can be older.
func (t *seat) deliver(e *request, hold *upstream.Hold) {
	node := t.line.Node()
	if e.order.CoversCluster() {
		t.s.hub.orderOtherNodes(node, e)
	}
	e.await(t.s.holdFor(e, node, hold))
}

// advance takes the settled requests off the head of the seat, and decides each
// waiting read whose turn that brings.
func (t *seat) advance() {
	s := t.s
	defer s.wake()
	for e, timed := t.head, false; e != nil && e.state != sent && e.fetch == nil; e = t.head {
		if e.state != waiting {
			t.head = e.nextInSeat
			continue
		}
		if !timed {
			s.now, timed = s.hub.env.Host.Now(), true
		}
		if !t.line.Open() || s.queue.slots.behindRedirect(e) {
			t.leave(e)
			e.retry.avoidLine = !t.line.Open()
			e.again()
			continue
		}
		r := s.reader.plan(t.line, e.spec, e.args)
		r.Barrier = e.due
		if r.Mode == config.ModeCache && s.reader.hit(e, t.line, e.turn) {
			t.leave(e)
			e.await(t.line.HoldOn(r.Keys))
			continue
		}
		if s.hub.sizes.suitsLine(e, s.hub.sizes.expect(e), &s.hub.env.Config.Cache) {
			s.meter.returned(e.depth)
			t.sendWaiting()
		} else {
			t.recall(false) // the fill that it joined has shown it to be large
		}
	}
}

// sendWaiting sends the first waiting read, and every read behind it, in order.
func (t *seat) sendWaiting() {
	e := t.head
	for e.state != waiting {
		e = e.nextInSeat
	}
	for ; e != nil; e = e.nextInSeat {
		switch e.state {
		case waiting:
			t.waiting--
			t.s.queue.set(e, sent)
			t.sendAnew(e)
		case sent:
			// safeguard: redo-reads
			t.sendAnew(e) // the reply in flight may be older than that of the read ahead
		default:
		}
	}
}

func (t *seat) sendAnew(e *request) {
	e.depth = t.s.meter.waited(e)
	t.send(e, t.plan(e))
}

// recall has every request routed anew. All are reads, whose replies from the line are ignored.
func (t *seat) recall(avoidLine bool) {
	for e := t.head; e != nil; e = e.nextInSeat {
		if e.state == waiting || e.state == sent {
			t.leave(e)
			e.retry.avoidLine = avoidLine
			e.again()
		}
	}
	t.head = nil
	t.s.wake()
}

// relieve sends the client's reads elsewhere if they are behind a script, so that they
// get Redis's BUSY. A write cannot be called back, so it and its neighbours go on waiting.
func (t *seat) relieve(now time.Duration) {
	if t.head == nil || !t.line.StuckInScript(now) {
		return
	}
	for e := t.head; e != nil; e = e.nextInSeat {
		if !e.isRead() || e.isScript() {
			return
		}
	}
	t.recall(true)
}
