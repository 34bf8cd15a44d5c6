package session

import (
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/proxy/internal/cluster"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

// state is how far a request has got.
//
//	unsent ──answered by the proxy──────────────────→ done
//	   ├──→ waiting ──hit───────────────────────────→ done
//	   │       ↓ no hit, or a write has to go
//	   └────→ sent ──reply──→ (held) ───────────────→ done
//	           ├─ a read's connection closed, or it was redirected → unsent
//	           └─ a write's connection closed → lost, and the client is disconnected
type state uint8

const (
	unsent  state = iota
	waiting       // a read that will take the hit test when its turn on the line comes
	sent
	held // its reply waits for other lines, or other proxies, to catch up
	done
	lost
)

// request is one place in a client's order of replies: a command, a whole transaction,
// one node's part of a command, or messages that nothing has asked for.
//
// Hundreds are in flight at once, and waiting for their memory is much of a forward's
// cost. So what every request needs comes first, and the flags lie together.
type request struct {
	s          *Session
	next       *request // in the queue
	seat       *seat
	nextInSeat *request
	spec       *command.Spec
	tx         *transaction

	state         state
	turn          coherence.Turn
	order         config.Order // how far its reply orders later reads
	shadow        shadowRole
	redirectProbe redirectProbe
	forLine       bool // it is small, and in a form that was reviewed
	isSmall       bool // its reply is sure to be
	prefetched    bool
	behind        bool // it is a cached read that waits for promise 4
	provisional   bool // its reply may not go out until Redis has confirmed the login
	canary        bool // it is the write whose invalidation its mirror watches for
	malformed     bool // it stands for bytes that did not parse
	probed        bool // Redis has been asked how it would take it
	sought        bool // Redis has been asked where its keys are
	placed        bool // on a Cluster, it has been spread
	alone         bool // nothing else of the client's goes beside it
	silent        bool // the proxy's own, whose reply nobody gets
	mirror        bool // it copies a subscription onto another node

	raw         []byte
	args        [][]byte
	reply       []byte
	batch       uint64
	due         uint64 // the mark of the barrier that a waiting read needs
	expected    int    // bytes of its reply, by estimate and then in fact
	depth       int    // of the wait for Redis that it is part of
	place       topology.Target
	gather      *gather // takes the reply, if this is one part of a command
	fetch       *fetch  // a read's current call; replies to any other are ignored
	private     *private
	effects     *coherence.Effects // of a write on a line; nil if it has none
	unannounced *coherence.SilentWrite
	prefix      []byte     // ASKING or CLIENT CACHING, which covers only the next command
	slices      *popSlices // nil unless it is a pop that waits in slices
	retry       retry
}

// retry is what has happened to a request that is to be sent again.
type retry struct {
	avoidLine bool
	asking    bool
	unsafe    bool   // it may be what put its line out of step
	marker    marker // the first that its WAIT may try
	pause     time.Duration
	unmarked  resp.Reply    // the refusal of its marker
	paused    time.Duration // in all, between redirects
	attempts  int
}

// newRequest returns a request of the proxy's own making.
func (s *Session) newRequest(spec *command.Spec, raw []byte) *request {
	e := s.hub.spare.request()
	e.raw = append(e.raw, raw...)
	return e.init(s, spec)
}

func (e *request) init(s *Session, spec *command.Spec) *request {
	e.s, e.spec, e.batch, e.place = s, spec, s.in.batch, topology.AnyNode
	if len(e.raw) > 0 {
		if len(e.args) == 0 {
			e.args = resp.Split(e.args, e.raw)
		}
		e.forLine, e.isSmall = len(e.raw) <= maxLineRequest && spec.KnownForm(e.args), spec.SmallReply(e.args)
	}
	return e
}

func (e *request) isRead() bool { return e.spec.Route == command.Read }

// isData reports whether it is a read, a write or a whole transaction.
func (e *request) isData() bool { return e.isRead() || e.spec.Route == command.Write || e.tx != nil }

func (e *request) isScript() bool {
	return e.spec.Flags&command.Script != 0 || (e.tx != nil && e.tx.script)
}

// isHandshake reports whether it sets up a connection, as clients do on connecting.
func (e *request) isHandshake() bool { return e.spec.Route == command.Spare && !e.spec.Stateless }

// mutes reports whether it is a CLIENT REPLY other than ON.
func (e *request) mutes() bool {
	return e.spec == clientReplySpec && len(e.args) == 3 && !upstream.Is(e.args[2], "on")
}

func (e *request) logsIn() bool { return upstream.LogsIn(e.spec.Role, e.args) }

func (e *request) handshake() upstream.Handshake {
	return upstream.Handshake{Role: e.spec.Role, Echo: e.spec == echoSpec && len(e.args) == 2, Request: resp.Request{Args: e.args, Raw: e.raw}}
}

// pops reports whether it is a write whose reply may be large. That cannot be sent
// again elsewhere if it turns out to be.
func (e *request) pops() bool { return !e.isRead() && !e.isSmall }

// inRESP3 reports whether a reply from a line stays as it is.
func (e *request) inRESP3() bool { return e.s.who.login.RESP3 || e.gather != nil }

func (e *request) effectsOn(byName bool) coherence.Effects {
	if e.tx != nil {
		return e.tx.effects(byName)
	}
	return coherence.EffectsOf(e.spec, e.args, byName && e.spec.Role != command.Exec)
}

// answer gives it a reply that is ready, in the client's protocol.
func (e *request) answer(reply []byte) {
	e.reply = append(e.reply[:0], reply...)
	e.s.queue.set(e, done)
}

func (e *request) refuse(text string) { e.answer(resp.AppendError(nil, text)) }

// add takes the next reply from a line.
func (e *request) add(line *upstream.SharedConn, reply resp.Reply) {
	switch {
	case e.tx != nil:
		e.tx.add(e, reply, !e.inRESP3())
	case e.inRESP3() || resp.SameInRESP2(reply):
		e.reply = line.Append(e.reply, reply)
	default:
		e.reply = resp.AppendRESP2(e.reply, reply, e.spec.Shape(e.args))
	}
}

// Reply implements upstream.Call for a write.
func (e *request) Reply(reply resp.Reply) {
	if e.retry.asking {
		e.retry.asking = false // that was its reply
		return
	}
	if !e.takeProbe(reply) {
		e.add(e.seat.line, reply)
	}
}

// mayBeTracked reports whether Redis could add its keys to the tracking table.
func (e *request) mayBeTracked() bool {
	switch {
	case e.tx != nil || e.isScript() || e.spec.Flags&command.Tracked != 0:
		return true
	case e.isRead():
		return len(e.args) > 1 && !e.spec.Stateless
	}
	return false
}

// load returns what the request puts on a line, and what has to go ahead of it.
func (e *request) load() (load upstream.Load, prefix []byte) {
	load = upstream.Load{Replies: 1, Expected: e.expected, Writes: !e.isRead(), Script: e.isScript(), Orders: e.order.CoversNode()}
	if !e.mayBeTracked() {
		load.Tracking = upstream.Indifferent
	}
	if e.tx != nil {
		load.Replies = len(e.tx.commands) + 2
	}
	if e.retry.asking {
		load.Replies, prefix = load.Replies+1, askingRequest
	}
	if probe := e.beginProbe(e.seat.line.User()); probe != nil { // a script that needs ASKING takes no line
		load.Replies++
		prefix = probe
	}
	return load, prefix
}

// Done implements upstream.Call for a write. Its own invalidations have been applied.
func (e *request) Done(hold *upstream.Hold, err error) { e.seat.complete(e, hold, err) }

// await completes the request when a hold ends, or now if there is none.
func (e *request) await(hold *upstream.Hold) {
	// safeguard: hold
	if hold == nil {
		e.s.queue.set(e, done)
		return
	}
	if hold.Barrier && e.depth > 0 {
		e.depth = e.s.meter.deepen(e, e.depth+1)
	}
	e.s.queue.set(e, held)
	hold.Add(e)
}

// Released implements upstream.Waiter.
func (e *request) Released() {
	e.s.queue.set(e, done)
	e.s.wake()
}

// again has it sent anew, once all else in flight has settled. Redis cannot have
// carried it out, or it is a read.
func (e *request) again() {
	e.reply = e.reply[:0]
	e.fetch = nil
	e.provisional = false
	if e.tx != nil {
		e.tx.step, e.tx.verdict = 0, nil
	}
	e.s.queue.set(e, unsent)
}

// lose gives it up, and the client with it.
func (e *request) lose(cause string) {
	e.s.queue.set(e, lost)
	e.s.lose(cause)
}

// answered takes in Redis's whole reply. It returns false if that is a redirect, and the
// request is to be sent again.
func (e *request) answered(node *upstream.Node) bool {
	s, verdict := e.s, resp.Reply(e.reply)
	if e.tx != nil && e.tx.verdict != nil {
		verdict = e.tx.verdict
	}
	if e.isData() && !e.isSmall {
		s.hub.sizes.learn(e, len(e.reply))
	}
	if len(verdict) == 0 || verdict[0] != resp.Error {
		if !e.isRead() {
			e.noteKey(s.who.visit(node))
		}
		return true
	}
	node.NoteError(verdict)
	if verdict.HasCode("CLUSTERDOWN") && s.topology.Serves(node, e.place.Slot) {
		// safeguard: refusal-clears
		node.Clear(status.CauseTopology) // it would refuse the cached reads too
	}
	if verdict.HasCode("CLUSTERDOWN") && e.tx != nil && e.tx.acknowledged {
		e.reply = append(e.reply[:0], verdict...) // cluster clients retry that, and take EXECABORT as final
	}
	to, redirected := topology.ParseRedirect(verdict, e.place.Slot)
	if to.Kind == topology.Moved && redirected && !node.InCluster() && e.isData() {
		return !e.retryOnCluster()
	}
	switch {
	case !redirected || !node.InCluster():
		return true
	case e.spec.Flags&command.Script != 0 && e.redirectProbe != probeRedirected:
		return true // it is the script's own error
	}
	return !e.follow(node, to)
}

func (s *Session) nullArray() []byte {
	if s.who.login.RESP3 {
		return []byte("_\r\n")
	}
	return []byte("*-1\r\n")
}

// gather collects the replies to the parts of one command, which are released in
// order, and makes one reply of them.
type gather struct {
	parts   int
	replies []resp.Reply
	merge   cluster.Merge
}

// spares keeps requests and fetches for their next use.
type spares struct {
	requests []*request
	fetches  []*fetch
}

const maxSpares, maxSpareBytes = 2048, 4 << 10

func (sp *spares) request() *request {
	n := len(sp.requests)
	if n == 0 {
		return new(request)
	}
	e := sp.requests[n-1]
	sp.requests = sp.requests[:n-1]
	return e
}

func (sp *spares) keep(e *request) {
	raw, args, reply := e.raw, e.args, e.reply
	*e = request{} // whatever still points to it must not keep its successors
	if len(sp.requests) < maxSpares && cap(raw)+cap(reply) <= maxSpareBytes {
		e.raw, e.args, e.reply = raw[:0], args[:0], reply[:0]
		sp.requests = append(sp.requests, e)
	}
}
