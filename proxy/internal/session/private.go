package session

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/fifo"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream"
)

// maxAttempts bounds how often a read follows its connection's loss with another.
const maxAttempts = 2

var (
	askingRequest = resp.Command("ASKING")
	timeRequest   = resp.Command("TIME")

	clientReplySpec = command.Lookup(resp.Split(nil, resp.Command("CLIENT", "REPLY", "ON")))
)

// private is a client's use of a borrowed connection: it pairs the replies with the
// requests, and follows the state that they leave.
type private struct {
	s      *Session
	conn   *upstream.DedicatedConn
	mirror bool // it only brings another node's keyspace notifications
	anyDB  bool // it is not in the client's database
	used   time.Duration
	batch  uint64 // of the latest request
	redisState

	expected fifo.Queue[expectation]
	blocking int // those that may wait for good
	changing int // those that may leave state

	// Whether a command of the proxy's own would change what the client's do.
	queuing   bool // MULTI has been sent, and EXEC has not
	unsure    bool // a command has been sent whose reply will tell
	prefixed  bool // the latest command covers the next one, or is unknown
	unstamped bool // commands that may make news have been sent since the last TIME

	attempts coherence.Effects // of the open transaction, for stale-if-error
	silent   coherence.Effects // those of it that Redis will not announce

	news   news
	last   *request // the latest to have been answered, while it is in the queue
	paused bool

	unblocked   bool // CLIENT UNBLOCK has been asked for
	unblocking  bool // and the latest has yet to be answered
	unblockedAt time.Duration

	closing    bool // its end is expected
	halfClosed bool // it has been told that the client sends no more
	gone       bool
	spent      bool // it has carried a command that may have left something, so no other client gets it
}

// expectation is a command whose reply the connection owes.
type expectation struct {
	request     *request // nil for the proxy's own
	purpose     purpose
	role        command.Role
	args        [][]byte
	replies     int // for a subscription; 0 for an UNSUBSCRIBE from everything, which ends with the last one
	blocks      bool
	pops        bool   // it blocks for a job
	brief       bool   // for no longer than a slice
	miscount    string // the error for a queued WAIT whose count would be wrong
	small       bool
	script      bool // it may be a script that has run, whatever its reply says
	effects     coherence.Effects
	unannounced *coherence.SilentWrite
	sent        time.Duration // of a stamp
}

// purpose is what becomes of a reply.
type purpose uint8

const (
	completes purpose = iota // its request
	continues                // it is one of a transaction's
	discarded
	required // the client cannot go on if it is an error
	stamps
	marks  // it is WAIT's marker
	probes // it is a script's redirect probe
)

func (p *private) idle() bool { return p.expected.Len() == 0 }

// send sends a request, unless it has to wait for the connection.
func (p *private) send(e *request) wait {
	s, role := p.s, e.spec.Role
	// From Redis 7.2 on, a failed login behind a pending reply gets none of its own. And a
	// script's error may read as two replies, of which the second would pass for a refusal.
	alone := e.logsIn() || e.spec.Flags&command.Opaque != 0 || (p.ranScript && changesState(role))
	switch {
	case p.halfClosed || p.closing || (alone && (!p.idle() || p.conn.Busy())) || p.awaitsLogin() || p.waitsForPop(e):
		return forEarlier
	case s.queue.onLines+s.queue.heldReplies > 0:
		return forEarlier
	case p.conn.Conn().Backlog() > maxBacklog:
		p.conn.Conn().AwaitDrain()
		return forRoom
	case e.logsIn() && !e.probed && !p.decidesReplies() && (p.tracking || p.subscriptions.any()):
		return s.who.tryFirst(e, p.conn.Node()) // a push may be pending at any time
	}
	if reason := p.preparePop(e); reason != notWaiting || e.state != unsent {
		return reason
	}
	waits := e.isWait() && !p.decidesReplies() && !p.queuing && !s.who.locked
	if waits && s.who.takeOrphans(p.conn.Node()) {
		e.refuse(orphanedWrites)
		return notWaiting
	}
	if e.spec.Known() && e.spec.MayBlock(e.args) {
		p.stamp() // no reply is held for a stamp that is behind it
	}
	e.private, e.seat, e.depth, p.batch, p.used = p, nil, s.meter.waited(e), e.batch, s.now
	s.queue.lastNode, s.queue.lastSent = p.conn.Node(), e.gather
	e.order = s.hub.order.of(e, p.conn.Node().InCluster())
	s.queue.set(e, sent)
	v := s.who.visit(p.conn.Node())
	p.sendProbe(e)
	switch {
	case e.retry.asking: // it would use up CLIENT CACHING, or the other way round
		p.sendOwn(askingRequest, expectation{purpose: discarded})
	case e.prefix != nil:
		p.sendOwn(e.prefix, expectation{purpose: discarded})
	case waits:
		v.cover(p, e, role == command.WaitAOF)
	case s.privates.waits && (role == command.Multi || e.tx != nil) && p.takesOwnCommands():
		v.cover(p, e, false) // for a WAIT that may be queued
	}
	if e.tx != nil {
		p.expectCommand(e, multiSpec, [][]byte{nil}, continues)
		for _, c := range e.tx.commands {
			p.expectCommand(e, c.spec, c.args, continues)
		}
		p.expectCommand(e, execSpec, [][]byte{nil}, completes)
	} else {
		p.expectCommand(e, e.spec, e.args, completes)
		s.hub.sizes.stored(e)
	}
	if e.spec.ChangesData() || e.spec.Route == command.Write {
		v.noteWrite(p)
	}
	raw := e.raw
	if e.slices != nil {
		raw = e.nextSlice(s.now)
	}
	if wire.Send(p.conn.Conn(), raw); e.spec.Flags&command.Opaque != 0 && !s.who.locked {
		p.goRaw()
		p.opaque = true
		p.conn.StopParsing()
	}
	p.closing = role == command.Quit
	return notWaiting
}

// sendProbe sends a script's redirect probe, if it has one.
func (p *private) sendProbe(e *request) {
	probe := e.beginProbe(p.conn.User())
	if probe == nil {
		return
	}
	if e.retry.asking {
		p.sendOwn(askingRequest, expectation{purpose: discarded})
	}
	p.sendOwn(probe, expectation{request: e, purpose: probes})
}

// awaitsLogin reports whether who the client is depends on a reply that has yet to come.
func (p *private) awaitsLogin() bool {
	all := p.expected.All()
	if len(all) == 0 {
		return false
	}
	last := &all[len(all)-1]
	return last.role == command.Reset || p.s.who.locked || upstream.LogsIn(last.role, last.args)
}

// attempt keeps what a command writes from being served stale. In a transaction that counts from EXEC.
func (p *private) attempt(spec *command.Spec, args [][]byte) {
	if p.attempts.Add(coherence.EffectsOf(spec, args, spec.Role != command.Exec)); !p.queuing || spec.Role == command.Exec {
		p.conn.Node().Coherence.NoteAttempt(&p.attempts, p.s.now)
		p.attempts = coherence.Effects{}
	}
}

// beginWrite stops hits on what a command changes unannounced. In a transaction that counts from EXEC.
func (p *private) beginWrite(e *request, spec *command.Spec, effects coherence.Effects) *coherence.SilentWrite {
	if effects.Silent() && !p.s.who.locked {
		p.silent.Add(effects)
	}
	if p.queuing && spec.Role != command.Exec {
		return nil
	}
	p.s.noteSwap(e, &p.silent)
	write := p.conn.Node().Coherence.BeginWrite(&p.silent)
	p.silent = coherence.Effects{}
	return write
}

func (p *private) expectCommand(e *request, spec *command.Spec, args [][]byte, why purpose) {
	s, node := p.s, p.conn.Node()
	x := expectation{request: e, purpose: why, role: spec.Role, args: args, blocks: spec.MayBlock(args), small: spec.SmallReply(args)}
	if timeout, pops := spec.Timeout(args); pops {
		x.pops = true
		x.brief = e.slices != nil || isBrief(timeout)
	}
	if p.queuing && (x.role == command.Wait || x.role == command.WaitAOF) {
		x.miscount = p.takeMiscount(x.role)
	}
	x.script = spec.Flags&command.Script != 0 && !s.who.locked
	if x.effects = coherence.EffectsOf(spec, args, node.InvalidatesLocally() && spec.Role != command.Exec); x.effects.Any() {
		s.forestall(node, x.effects)
	}
	x.unannounced = p.beginWrite(e, spec, x.effects)
	if s.hub.stale && !s.who.locked {
		p.attempt(spec, args)
	}
	if spec.Route == command.Read {
		s.hub.counts.Uncached[status.ReasonPrivate]++
	}
	switch _, subscribes := subscriptionRoles[x.role]; {
	case !spec.Fits(len(args)) && x.role != command.Exec, x.role == command.Stream && s.who.locked, x.role == command.Nearside:
		x.role = command.Plain // Redis will refuse it
	case subscribes:
		x.replies = len(args) - 1
	case spec == clientReplySpec && upstream.Is(args[2], "on"):
		x.role = command.Plain
	}
	// What has not been reviewed may leave any state, and get any number of replies.
	unreviewed := !spec.Known() || e.retry.unsafe || ((spec.Route == command.Read || spec.Route == command.Write) && !spec.KnownForm(args))
	p.irreplaceable = p.irreplaceable || (unreviewed && !s.who.locked)
	p.spent = p.spent || (!spec.LeavesNothing() && !s.who.locked)
	p.ranScript = p.ranScript || p.mayBreakLines(spec)
	p.queuing = (p.queuing || x.role == command.Multi) && x.role != command.Exec
	p.unsure = p.unsure || changesState(x.role) || x.role == command.Stream || x.role == command.Quit || unreviewed
	p.prefixed = x.role == command.Caching || x.role == command.ClusterMode || !spec.Known()
	p.unstamped = p.unstamped || (!showsNothing(x.role) && e.order.CoversNode())
	p.expect(x)
}

// mayBreakLines reports whether a command's error may read as several replies.
func (p *private) mayBreakLines(spec *command.Spec) bool {
	a := p.conn.User()
	if a == nil || spec.Flags&command.Script == 0 {
		return spec.Flags&(command.Script|command.LoadsCode) != 0
	}
	carries, _ := a.Scripts()
	return !carries
}

func (p *private) sendOwn(request []byte, x expectation) {
	p.conn.Conn().Write(request)
	p.expect(x)
}

func (p *private) expect(x expectation) {
	if p.endsInReset = x.role == command.Reset; p.raw {
		p.skip(x)
		return
	}
	p.tally(&x, 1)
	if p.expected.Push(x); p.expected.Len() == 1 && x.role == command.Stream {
		p.goRaw()
	}
}

func (p *private) tally(x *expectation, sign int) {
	if x.blocks {
		p.blocking += sign
	}
	if x.request != nil && x.request.tx == nil && (changesState(x.role) || x.role == command.Stream || x.role == command.Multi || x.role == command.Watch) {
		p.changing += sign
	}
}

// fulfil drops the oldest expectation, and completes its request if that is due.
func (p *private) fulfil() {
	x := p.expected.Pop()
	x.unannounced.End()
	if p.tally(&x, -1); x.purpose == completes {
		p.complete(x.request)
	}
	switch {
	case p.idle():
		p.queuing, p.unsure = p.multi, false
	case p.expected.At(0).role == command.Stream:
		p.goRaw()
	}
}

func (p *private) complete(e *request) {
	s := p.s
	switch {
	case e.isRead() && s.queue.slots.behindRedirect(e), s.who.visit(p.conn.Node()).takeMarkerRefusal(e):
		e.again()
	case p.cutShort(e):
		p.resumeOrClose(e)
	case e.answered(p.conn.Node()):
		if e.fellShort() {
			s.who.visit(p.conn.Node()).noteUnconfirmed()
		}
		p.news.ripe, p.news.messages, p.last = append(p.news.ripe, e), nil, e
	}
}

// takesOwnCommands reports whether a command of the proxy's own would change nothing now.
func (p *private) takesOwnCommands() bool {
	return !p.queuing && !p.unsure && !p.prefixed && !p.raw && !p.halfClosed && !p.s.who.locked &&
		(!p.subscriptions.any() || p.s.who.login.RESP3)
}

// throttle stops reading while the client is behind, which leaves the rest for Redis to keep.
func (p *private) throttle() {
	s := p.s
	pause := s.conn.Backlog() > maxBacklog && !s.out.gone && (p.idle() || !p.expected.At(0).small)
	if pause {
		s.conn.AwaitDrain()
	}
	if pause != p.paused {
		p.paused = pause
		p.conn.Conn().SetReading(!pause)
	}
	p.conn.SetAwaiting(!p.idle() && p.blocking == 0 && !pause && p.conn.Conn().Backlog() < wire.Large, s.now)
}

// Receive implements upstream.Borrower.
func (p *private) Receive(now time.Duration) {
	s, node := p.s, p.conn.Node()
	defer s.survive()
	if s.now = now; p.raw && p.unseen.Any() {
		node.Apply(&p.unseen, now)
	}
	for !p.gone {
		frame := p.conn.Next()
		if frame == nil {
			break
		}
		p.news.stamp = coherence.Timestamp{} // it counts only as the last frame
		p.take(frame)
	}
	p.deliver(now)
	s.advance()
}

// Drained implements upstream.Borrower.
func (p *private) Drained() { p.s.wake() }

// Lost implements upstream.Borrower. Reads that depended on no state are sent again.
func (p *private) Lost(err error) {
	s := p.s
	defer s.wake()
	p.remove()
	p.deliver(s.hub.env.Host.Now())
	owed := p.abandon()
	if p.outlivesHalfClose(owed) {
		s.tx.broken = s.tx.broken || p.watching
		return
	}
	repeatable := !p.holdsAnything() && !p.closing && !slices.ContainsFunc(owed, p.cannotRepeat)
	for _, e := range owed {
		if e.retry.attempts++; repeatable {
			e.again()
		} else {
			s.queue.set(e, lost)
		}
	}
	switch {
	case repeatable:
	case p.closing || p.halfClosed:
		s.close()
	default:
		s.lose("its private connection closed: " + err.Error())
	}
}

func (p *private) cannotRepeat(e *request) bool {
	switch {
	// safeguard: lost-private-write
	case !e.isRead() && e.spec.Route != command.Spare:
		return true // promise 6
	case e.isHandshake():
		return true
	}
	return p.halfClosed || e.retry.attempts >= maxAttempts
}

// halfClose tells Redis that nothing more will come, which ends a command that has blocked.
func (p *private) halfClose() {
	p.halfClosed = true
	p.conn.Conn().CloseWrite()
}

// outlivesHalfClose reports whether the client's remaining requests can do without the
// connection, which was half-closed for a command that turned out not to block.
func (p *private) outlivesHalfClose(owed []*request) bool {
	return p.halfClosed && len(owed) == 0 && !p.closing && !p.decidesReplies()
}

// abandon returns the requests that will get no reply, and takes in what they may have done.
func (p *private) abandon() (owed []*request) {
	node, now := p.conn.Node(), p.s.hub.env.Host.Now()
	for _, x := range p.expected.All() {
		if x.effects.Any() {
			node.Apply(&x.effects, now)
		}
		x.unannounced.End()
		if e := x.request; x.purpose == completes {
			if owed = append(owed, e); p.s.hub.stale && !p.s.who.locked {
				effects := e.effectsOn(true)
				node.Coherence.NoteAttempt(&effects, now)
			}
		}
	}
	return owed
}

func (p *private) remove() {
	ps := &p.s.privates
	p.gone, ps.all = true, slices.DeleteFunc(ps.all, func(other *private) bool { return other == p })
}

func (p *private) release() {
	p.remove()
	// safeguard: spent
	if p.spent {
		p.conn.Replace()
		return
	}
	if p.paused {
		p.conn.Conn().SetReading(true)
	}
	p.conn.Release()
}
