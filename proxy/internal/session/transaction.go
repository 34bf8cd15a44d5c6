package session

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/cluster"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

const (
	queuedReply = "+QUEUED\r\n"
	execAbort   = "EXECABORT Transaction discarded because of"
)

var (
	multiRequest = resp.Command("MULTI")
	execRequest  = resp.Command("EXEC")
	unwatchSpec  = specOf("UNWATCH")
)

// transaction is the commands from MULTI to EXEC, which travel as one request: to the
// cache if all are reads that hit, on the line if each could go there alone and the
// client watches nothing, and otherwise privately. If it is redirected none has run.
type transaction struct {
	commands []queued
	size     int
	slot     int
	values   int // commands whose replies may be large

	forLine, cacheable, script, nullArrays bool

	// acknowledged means that the proxy has answered MULTI and the commands itself, so
	// that the client gets only EXEC's reply.
	acknowledged bool
	doubtful     bool // Redis is asked what it would say to each command
	aborted      bool
	watched      bool

	step    int        // replies so far
	verdict resp.Reply // the first of them that is an error
}

type queued struct {
	spec *command.Spec
	raw  []byte
	args [][]byte
}

func newTransaction() *transaction {
	return &transaction{slot: hashslot.None, forLine: true, cacheable: true}
}

func (tx *transaction) queue(e *request) {
	raw := bytes.Clone(e.raw)
	tx.commands, tx.size = append(tx.commands, queued{e.spec, raw, resp.Split(nil, raw)}), tx.size+len(raw)
	tx.forLine, tx.cacheable = tx.forLine && e.forLine && tx.size <= maxLineRequest, tx.cacheable && e.spec.Cache != command.Never
	tx.script, tx.nullArrays = tx.script || e.isScript(), tx.nullArrays || (!e.isRead() && e.spec.Shape(e.args) == resp.NullArray)
	if !e.isSmall {
		tx.values++
	}
}

// become makes a request the whole transaction.
func (tx *transaction) become(e *request) {
	raw := append(make([]byte, 0, len(multiRequest)+tx.size+len(execRequest)), multiRequest...)
	for _, c := range tx.commands {
		raw = append(raw, c.raw...)
	}
	raw = append(raw, execRequest...)
	e.s.queue.requested += len(raw) - len(e.raw)
	tx.cacheable, e.isSmall = tx.cacheable && len(tx.commands) > 0, tx.values == 0
	e.tx, e.spec, e.raw, e.args, e.forLine = tx, execSpec, raw, resp.Split(e.args, execRequest), tx.forLine
}

func (tx *transaction) refuse(e *request, text string) {
	tx.aborted = true
	e.refuse(text)
}

func (tx *transaction) effects(byName bool) (all coherence.Effects) {
	for _, c := range tx.commands {
		all.Add(coherence.EffectsOf(c.spec, c.args, byName))
	}
	return all
}

// acknowledgements returns the replies that the client is still owed ahead of EXEC's.
func (tx *transaction) acknowledgements() []byte {
	if tx.acknowledged {
		return nil
	}
	return append([]byte(resp.OK), bytes.Repeat([]byte(queuedReply), len(tx.commands))...)
}

// add takes Redis's next reply. If MULTI is refused, the commands run one by one, as
// they would for the client on Redis.
func (tx *transaction) add(e *request, reply resp.Reply, toRESP2 bool) {
	i := tx.step - 1
	if tx.step++; tx.verdict == nil && reply.IsError() {
		tx.verdict = bytes.Clone(reply)
	}
	switch last := i == len(tx.commands); {
	case tx.acknowledged && !last:
	case !toRESP2 || resp.SameInRESP2(reply):
		e.reply = append(e.reply, reply...)
	case !last:
		e.reply = resp.AppendRESP2(e.reply, reply, tx.commands[i].spec.Shape(tx.commands[i].args))
	case reply.Len() != len(tx.commands):
		e.reply = resp.AppendRESP2(e.reply, reply, resp.NullArray)
	default:
		e.reply, i = resp.AppendHeader(e.reply, resp.Array, len(tx.commands)), 0
		for element := range reply.Elements() {
			e.reply = resp.AppendRESP2(e.reply, element, tx.commands[i].spec.Shape(tx.commands[i].args))
			i++
		}
	}
}

// transactor decides how a client's transaction travels.
//
// On a single server, one that has arrived up to its EXEC is whole. One that comes step
// by step goes privately step by step, so that Redis judges each command as it is queued.
// The proxy acknowledges the steps itself where it cannot have the connection yet: on a
// Cluster, whose node is not known at MULTI, and while Redis is too BUSY for SELECT.
type transactor struct {
	s      *Session
	open   *transaction // being acknowledged
	broken bool         // a WATCH could not be set up, which is as good as a change of its keys
}

func (t *transactor) idle() bool { return t.open == nil && !t.broken }

func (t *transactor) reset() { t.open, t.broken = nil, false }

func (t *transactor) size() int {
	if t.open == nil {
		return 0
	}
	return t.open.size
}

// gatherWhole makes one request of a MULTI and those behind it, if they are a whole
// transaction that can go on the line.
func (t *transactor) gatherWhole(multi *request) {
	if multi.spec.Role != command.Multi || len(multi.args) != 1 || multi.placed || t.broken {
		return
	}
	exec, size := multi.next, 0
	for ; exec != nil && exec.forLine && exec.state == unsent && exec.tx == nil; exec = exec.next {
		size += len(exec.raw)
	}
	if exec == nil || exec.spec.Role != command.Exec || len(exec.args) != 1 || exec.tx != nil || size > maxLineRequest {
		return
	}
	tx := newTransaction()
	for e := (*request)(nil); e != exec; {
		if e = t.s.queue.remove(multi); e != exec {
			tx.queue(e)
		}
		t.s.hub.spare.keep(e)
	}
	tx.become(multi)
}

// take takes the requests that the proxy acknowledges itself.
func (t *transactor) take(e *request) (reason wait, taken bool) {
	s, role := t.s, e.spec.Role
	switch {
	case t.open != nil && role != command.Reset:
		return t.queue(e), true
	case role == command.Unwatch:
		t.broken = false
		return notWaiting, false
	case role != command.Multi || len(e.args) != 1 || s.who.locked || (!s.topology.IsCluster() && !t.broken) || s.privates.deciding() != nil:
		return notWaiting, false
	case s.queue.alone > 0:
		return forEarlier, true
	case t.broken:
		t.begin(e, true)
		return notWaiting, true
	}
	// Were MULTI refused later, the commands would run one by one.
	v, reason := s.who.admit(e, s.who.defaultNode())
	if v == nil {
		return reason, true
	}
	may, known := v.pass.User().Transacts()
	if !known && e.batch > v.noLine && v.pass.SharedConn(s.who.login.DB) == nil {
		return s.openLine(e, v), true
	}
	if may || !known {
		t.begin(e, !known)
	}
	return notWaiting, may || !known
}

// strays answers a WATCH that is bound for another node than the client's earlier ones,
// as when their slot is moving, and reports whether it has. No EXEC could check both.
func (t *transactor) strays(watch *request, node *upstream.Node) bool {
	if p := t.s.privates.watching(); p == nil || p.conn.Node() == node || watch.place.Slot == hashslot.None {
		return false
	}
	t.broken = true
	watch.answer([]byte(resp.OK))
	return true
}

func (t *transactor) begin(multi *request, doubtful bool) {
	t.open = newTransaction()
	t.open.acknowledged, t.open.doubtful = true, doubtful
	multi.answer([]byte(resp.OK))
}

// queue takes a command between MULTI and EXEC.
func (t *transactor) queue(e *request) wait {
	s, tx, fits, role := t.s, t.open, e.spec.Fits(len(e.args)), e.spec.Role
	switch {
	case fits && (role == command.Exec || role == command.Discard):
		return t.finish(e)
	case fits && (changesState(role) || role == command.Stream),
		e.spec.Cluster >= command.AllSame && len(s.topology.Primaries) > 1: // it would reach one node only
		tx.refuse(e, "ERR nearside: on a Cluster, "+e.spec.Name+" is not allowed inside a transaction")
		return notWaiting
	case !e.probed && (tx.doubtful || !fits || !e.spec.Known() || role == command.Multi):
		return t.tryQueueing(e, !fits || role != command.Multi) // which Redis refuses without harm
	}
	slot, reason := s.spreader.slotOf(e)
	switch {
	case reason != notWaiting || e.state != unsent:
		return reason
	case slot == hashslot.Mixed:
		tx.refuse(e, cluster.CrossSlot)
	case role == command.Watch:
		e.refuse("ERR WATCH inside MULTI is not allowed")
	case int64(tx.size+len(e.raw)) > s.hub.Config().Limits.MaxRequestSize:
		tx.refuse(e, "ERR nearside: the transaction exceeds limits.max-request-size")
	default:
		tx.queue(e)
		tx.slot = hashslot.Join(tx.slot, slot)
		e.answer([]byte(queuedReply))
	}
	return notWaiting
}

// tryQueueing asks Redis what it would say to a command inside MULTI. It uses another
// connection than the client's, since DISCARD would end a WATCH.
func (t *transactor) tryQueueing(e *request, aborts bool) wait {
	s, tx := t.s, t.open
	if s.who.locked {
		tx.refuse(e, "NOAUTH Authentication required.")
		return notWaiting
	}
	v, reason := s.who.admit(e, s.who.defaultNode())
	if v == nil {
		return reason
	}
	return s.waiter.await(e, forProbe, v.node, func(done func(error)) {
		v.pass.User().TryQueued(s.who.login, e.raw, func(verdict resp.Reply, err error) {
			_, redirected := topology.ParseRedirect(verdict, hashslot.None)
			if e.probed = err == nil; e.probed && verdict.IsError() && !redirected {
				tx.aborted = tx.aborted || aborts
				e.answer(verdict)
			}
			done(err)
		})
	})
}

// finish takes EXEC or DISCARD.
func (t *transactor) finish(e *request) wait {
	s, tx, broken, watch := t.s, t.open, t.broken, t.s.privates.watching()
	if tx.doubtful && tx.aborted && !e.probed && e.spec.Role == command.Exec {
		return t.tryAborted(e)
	}
	prefix := s.spreader.takeCaching()
	switch t.reset(); {
	case e.spec.Role == command.Discard:
		e.answer([]byte(resp.OK))
	case len(e.reply) > 0:
		s.queue.set(e, done)
	case tx.aborted:
		e.refuse(execAbort + " previous errors.")
	case broken:
		e.answer(s.nullArray())
	case tx.slot == hashslot.Mixed ||
		(watch != nil && tx.slot != hashslot.None && tx.slot != watch.watch.slot && s.topology.Owner(tx.slot) != watch.conn.Node()):
		e.refuse(cluster.CrossSlot)
	default:
		tx.become(e)
		if e.placed, e.place, e.prefix = true, (topology.Target{Slot: tx.slot}), prefix; watch != nil {
			tx.watched, e.alone, e.place.Node, e.retry.asking = true, true, watch.conn.Node(), watch.watch.asked
		}
		return notWaiting
	}
	if watch != nil {
		unwatch := s.newRequest(unwatchSpec, resp.Command("UNWATCH"))
		unwatch.silent, unwatch.placed, unwatch.alone, unwatch.place = true, true, true, topology.AtNode(watch.conn.Node())
		s.queue.insert(unwatch, e)
	}
	return notWaiting
}

// tryAborted learns whether Redis is still BUSY, which its reply to EXEC would say.
func (t *transactor) tryAborted(e *request) wait {
	s := t.s
	e.probed = true
	return s.waiter.await(e, forProbe, nil, func(done func(error)) {
		s.who.defaultNode().Ask(s.who.login.Credentials, resp.Command("PING"), 1, func(replies []resp.Reply, err error) {
			if err == nil && replies[0].HasCode("BUSY") {
				e.reply = abortedBy(replies[0])
			}
			done(nil)
		})
	})
}

func abortedBy(refusal resp.Reply) resp.Reply {
	return resp.AppendError(nil, execAbort+": "+string(refusal.Text()))
}

// fail answers for a transaction that has no connection, as Redis would while it is BUSY,
// and reports whether it has.
func (t *transactor) fail(e *request, refusal resp.Reply) bool {
	busy, tx := refusal.HasCode("BUSY"), e.tx
	switch {
	case t.open != nil:
		t.open.aborted = true
		return false
	case tx != nil && busy && tx.acknowledged:
		e.answer(abortedBy(refusal))
	case tx != nil && busy:
		e.answer(slices.Concat([]byte(resp.OK), bytes.Repeat(refusal, len(tx.commands)), abortedBy(refusal)))
	case tx != nil && !tx.acknowledged:
		e.answer(bytes.Repeat(refusal, len(tx.commands)+2))
	case busy && e.spec.Role == command.Multi && len(e.args) == 1:
		t.begin(e, true)
	case busy && e.spec.Role == command.Watch && len(e.args) > 1:
		t.broken = true
		e.answer([]byte(resp.OK))
	default:
		return false
	}
	return true
}
