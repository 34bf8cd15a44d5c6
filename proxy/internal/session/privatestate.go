package session

import (
	"bytes"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// redisState is what Redis holds for a private connection, as of its latest reply.
// The proxy follows it only to know when the connection may go back to its pool.
type redisState struct {
	multi    bool
	watching bool
	watch    struct {
		slot  int
		asked bool // the slot is moving to this node
	}
	tracking bool
	sticky   bool // until RESET
	// raw means that replies no longer pair with commands, so frames are relayed
	// uncounted. It ends when the newest command is a RESET and that is answered.
	raw           bool
	opaque        bool // raw for good, and not even in frames
	resetsOwed    int
	endsInReset   bool
	subscriptions subscriptions
	// irreplaceable means that another connection would not do, and that this one will not
	// for another client: its id is known, or it has been sent something that was not reviewed.
	irreplaceable bool
	ranScript     bool              // on a server whose scripts' errors may read as several replies
	unseen        coherence.Effects // of queued commands, or in raw state of all
	queued        int               // commands in the open transaction
	miscounts     map[int]string    // the errors for its WAITs, by their places
}

func (st *redisState) holdsState() bool {
	return st.multi || st.watching || st.tracking || st.sticky || st.raw || st.subscriptions.any()
}

// holdsAnything reports whether the client would miss the connection, once idle.
func (p *private) holdsAnything() bool { return p.holdsState() || p.irreplaceable || p.prefixed }

// decidesReplies reports whether the state changes the reply to any command at all.
func (p *private) decidesReplies() bool {
	return !p.mirror && (p.multi || p.raw || (p.subscriptions.any() && !p.s.who.login.RESP3))
}

func changesState(role command.Role) bool {
	_, subscribes := subscriptionRoles[role]
	return subscribes || upstream.IsHandshake(role) || role == command.Tracking || role == command.Sticky || role == command.ClusterMode
}

// skip notes what still matters of a command whose reply cannot be told apart.
func (p *private) skip(x expectation) {
	x.unannounced.End()
	if p.unseen.Add(x.effects); x.role == command.Reset {
		p.resetsOwed++
	}
	if x.purpose == completes {
		p.s.queue.set(x.request, done)
		p.news.messages, p.last = nil, x.request
	}
}

func (p *private) goRaw() {
	p.irreplaceable = true // the end of raw state is told by a frame that a script can return too
	for p.raw, p.blocking, p.changing = true, 0, 0; !p.idle(); {
		p.skip(p.expected.Pop())
	}
}

// take takes in one frame.
func (p *private) take(frame resp.Reply) {
	switch {
	case p.raw:
		if p.relay(frame); string(frame) == "+RESET\r\n" && p.resetsOwed > 0 && !p.opaque {
			if p.resetsOwed--; p.resetsOwed == 0 && p.endsInReset {
				p.observe(&expectation{role: command.Reset, args: [][]byte{nil}}, frame)
				p.queuing, p.unsure = false, false
			}
		}
	case p.takePubSub(frame):
	case frame[0] == resp.Push:
		p.relay(frame)
	case p.idle() && p.ranScript:
		// Replies have been paired with the wrong commands, so its state is unknown.
		p.sticky = true
		p.s.lose("its script's error held a line break, and read as several replies")
	case p.idle():
		p.sticky = true
		p.relay(frame)
	default:
		p.pair(frame)
	}
}

// pair takes in the reply to the oldest command.
func (p *private) pair(frame resp.Reply) {
	x, node := p.expected.At(0), p.conn.Node()
	queued, role := p.multi && string(frame) == "+QUEUED\r\n", x.role
	if p.ranScript && !frame.HasCode("NOSCRIPT") && (frame.IsError() || bytes.Contains(frame, []byte("\r\n-"))) {
		p.irreplaceable = true // the rest of it may be yet to come
	}
	if queued {
		if x.miscount == "" && (role == command.Wait || role == command.WaitAOF) {
			x.miscount = p.takeMiscount(role) // its marker may have been refused since it was sent
		}
		p.queue(x)
	} else {
		if role == command.Exec {
			x.effects.Add(p.unseen)
		}
		began := x.script || !coherence.NeverBegan(frame)
		if began && x.effects.Any() {
			node.Apply(&x.effects, p.s.now)
		}
		if x.purpose <= continues && !showsNothing(role) && !p.s.who.locked {
			// safeguard: private-news
			p.noteNews(x.request)
			p.news.unbidden = p.news.unbidden || (x.blocks && p.s.now-p.used > 2*node.RoundTrip())
		}
	}
	reply := frame
	if !queued {
		reply = p.observe(x, frame)
	}
	switch e := x.request; {
	case x.purpose == stamps:
		p.news.stamp = upstream.ParseTimestamp(frame, x.sent)
		p.conn.NoteTimeReply(frame)
	case x.purpose == marks:
		p.s.who.visit(node).marked(p, e, frame)
	case x.purpose == probes:
		e.takeProbe(frame)
	case x.purpose == required && frame.IsError():
		p.s.lose("its settings could not be repeated on another node: " + string(frame.Text()))
	case x.purpose > continues:
	case e.tx != nil:
		e.tx.add(e, reply, false)
	default:
		e.reply = p.conn.Append(e.reply, reply)
	}
	if p.fulfil(); queued && changesState(role) {
		p.goRaw() // its outcome will be buried in EXEC's reply
	}
}

// queue notes a command that Redis has queued.
func (st *redisState) queue(x *expectation) {
	st.unseen.Add(x.effects)
	if x.miscount != "" {
		if st.miscounts == nil {
			st.miscounts = map[int]string{}
		}
		st.miscounts[st.queued] = x.miscount
	}
	st.queued++
}

func (st *redisState) endTransaction() {
	st.multi = false
	st.watching = false
	st.unseen = coherence.Effects{}
	st.queued = 0
	st.miscounts = nil
}

// observe follows the state through a command's reply, and returns the reply as
// the client gets it.
func (p *private) observe(x *expectation, reply resp.Reply) resp.Reply {
	s := p.s
	if x.role == command.ClientKill {
		return s.killOwnClients(x.args, reply)
	}
	if x.role == command.Exec && (p.multi || !reply.IsError() || reply.HasCode("EXECABORT")) {
		reply = withErrors(reply, p.miscounts)
		p.endTransaction()
	}
	if reply.IsError() {
		p.sticky = p.sticky || upstream.MayHaveLoggedIn(x.role, x.args, reply)
		return reply
	}
	if upstream.LogsIn(x.role, x.args) && !upstream.AcceptsLogin(x.role, reply) {
		p.sticky = true
		s.lose("Redis left its login unanswered")
		return nil
	}
	switch x.role {
	case command.Multi:
		p.multi = true
	case command.Discard:
		p.endTransaction()
	case command.Watch:
		p.watching, p.watch.slot, p.watch.asked = true, x.request.place.Slot, x.request.retry.asking
	case command.Unwatch:
		p.watching = false
	case command.Tracking:
		p.tracking = upstream.Is(x.args[2], "on")
	case command.Sticky, command.ClusterMode:
		p.sticky = true
	case command.Identity:
		p.irreplaceable = true
	case command.ClientList:
		return s.listOwnClients(x.args, reply)
	case command.Reset:
		p.redisState = redisState{irreplaceable: p.irreplaceable, endsInReset: p.endsInReset, ranScript: p.ranScript}
	default:
	}
	if upstream.IsHandshake(x.role) {
		p.conn.FollowHandshake(x.role, x.args, p.used)
		if s.who.adopt(x.role, x.args); upstream.LogsIn(x.role, x.args) {
			s.who.visit(p.conn.Node()).admit(p.conn.User())
			s.who.status.standing = confirmed
		}
	}
	return s.who.withOwnID(x.role, reply)
}
