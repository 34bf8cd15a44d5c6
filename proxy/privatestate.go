package proxy

import (
	"bytes"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// redisState is what Redis holds for a private connection, as of its latest reply.
// The proxy follows it only to know when the client may go back to the line.
type redisState struct {
	multi    bool
	watching bool
	tracking bool
	sticky   bool // until RESET
	// raw means that replies no longer pair with commands, so frames are relayed
	// uncounted. It ends when the newest command is a RESET and that is answered.
	raw           bool
	opaque        bool // raw for good, and not even in frames
	resetsOwed    int
	endsInReset   bool
	subscriptions subscriptions
	// irreplaceable means that another connection would not do: the client knows
	// this one's id, or has sent a command that may have set state of any kind.
	irreplaceable bool
	unseen        effects // of queued commands, or in raw state of all
}

func (st *redisState) holdsState() bool {
	return st.multi || st.watching || st.tracking || st.sticky || st.raw || st.subscriptions.any()
}

// decidesReplies reports whether the state changes the reply to any command at all.
func (p *private) decidesReplies() bool {
	return p.multi || p.raw || (p.subscriptions.any() && !p.session.login.RESP3)
}

// expectation is a run of replies that a private connection owes.
type expectation struct {
	role    command.Role
	replies int // 0 for an UNSUBSCRIBE from everything, which ends with the last one
	blocks  bool
	args    [][]byte // kept only for a role that needs them
	effects effects
	capture *capture // takes the replies in the client's place
}

func (p *private) expectationOf(spec *command.Spec, req *resp.Request) expectation {
	args := req.Args
	e := expectation{role: spec.Role, replies: 1, blocks: spec.Flags&command.Blocks != 0, effects: effectsOf(spec, args)}
	p.irreplaceable = p.irreplaceable || !spec.Known()
	p.ranScript = p.ranScript || spec.Flags&command.Script != 0
	switch _, isSubscription := subscriptionRoles[e.role]; {
	case !spec.Fits(len(args)) && e.role != command.Exec, e.role == command.Stream && p.session.locked:
		e.role = command.Plain // Redis will refuse it
	case isSubscription:
		e.replies = len(args) - 1
	case e.role == command.Stream && len(args) == 3 && is(args[1], "reply") && is(args[2], "on"):
		e.role = command.Plain
	case e.role != command.Plain:
		e.args = resp.Split(nil, bytes.Clone(req.Raw))
	}
	return e
}

func (e *expectation) isPlain() bool {
	return e.role == command.Plain && !e.blocks && e.effects.flags == 0 && e.capture == nil
}

// expect queues an expectation. Plain ones merge, so a pipeline of any length
// takes no memory here.
func (p *private) expect(e expectation) {
	p.endsInReset = e.role == command.Reset
	switch last := len(p.expected) - 1; {
	case p.raw:
		p.skip(e)
	case last >= 0 && e.isPlain() && p.expected[last].isPlain():
		p.expected[last].replies += e.replies
	default:
		if p.expected = append(p.expected, e); e.blocks {
			p.blocking++
		}
		if last < 0 && e.role == command.Stream {
			p.goRaw()
		}
	}
}

// skip notes what still matters of a command whose reply cannot be told apart.
func (p *private) skip(e expectation) {
	if p.unseen.add(e.effects); e.role == command.Reset {
		p.resetsOwed++
	}
}

func (p *private) goRaw() {
	for _, e := range p.expected {
		p.skip(e)
	}
	p.raw, p.expected, p.blocking = true, nil, 0
	p.session.locked = false // it cannot be followed; Redis itself keeps the door
}

// receive takes in one frame, and returns what the client gets for it, if anything.
func (p *private) receive(frame resp.Reply) resp.Reply {
	if p.raw {
		if string(frame) == "+RESET\r\n" && p.resetsOwed > 0 && !p.opaque {
			if p.resetsOwed--; p.resetsOwed == 0 && p.endsInReset {
				p.observe(&expectation{role: command.Reset, args: [][]byte{nil}}, frame)
			}
		}
		return frame
	}
	if relayed, ok := p.receivePubSub(frame); ok {
		return relayed
	}
	if frame[0] != resp.Push && p.idle() && p.ranScript {
		// Replies have been paired with the wrong commands, so its state is unknown.
		p.session.drop("its script's error held a line break, and read as several replies")
	}
	if frame[0] == resp.Push || p.idle() {
		return frame
	}
	e := p.expected[0]
	queued := p.multi && string(frame) == "+QUEUED\r\n"
	if queued {
		p.unseen.add(e.effects)
	} else {
		if e.role == command.Exec {
			e.effects.add(p.unseen)
		}
		if e.effects.flags != 0 {
			p.applyEffects(e.effects.given(frame))
		}
		frame = p.observe(&e, frame)
	}
	if p.expected[0].replies--; e.role != command.Plain || p.expected[0].replies <= 0 {
		p.fulfil()
	}
	if queued && changesState(e.role) {
		p.goRaw() // its outcome will be buried in EXEC's reply
	}
	if e.capture != nil {
		e.capture.replies = append(e.capture.replies, keep(frame))
		return nil
	}
	return frame
}

// fulfil drops the oldest expectation.
func (p *private) fulfil() {
	if p.expected[0].blocks {
		p.blocking--
	}
	p.expected[0], p.expected = expectation{}, p.expected[1:]
	if !p.idle() && p.expected[0].role == command.Stream {
		p.goRaw()
	}
}

func changesState(role command.Role) bool {
	_, isSubscription := subscriptionRoles[role]
	return isSubscription || isHandshake(role) || role == command.Tracking || role == command.Sticky || role == command.ClusterMode
}

// observe follows the state through a command's reply, and returns the reply as
// the client gets it.
func (p *private) observe(e *expectation, reply resp.Reply) resp.Reply {
	s := p.session
	if e.role == command.ClientKill {
		return s.killOwnClients(e.args, reply)
	}
	if e.role == command.Exec && (p.multi || !reply.IsError() || reply.HasCode("EXECABORT")) {
		p.multi, p.watching, p.unseen = false, false, effects{}
	}
	if reply.IsError() {
		return reply
	}
	s.locked = s.locked && (e.role == command.Reset || e.role == command.Quit) // all else needs a login
	switch e.role {
	case command.Multi:
		p.multi = true
	case command.Discard:
		p.multi, p.watching, p.unseen = false, false, effects{}
	case command.Watch, command.Unwatch:
		p.watching = e.role == command.Watch
	case command.Tracking:
		p.tracking = is(e.args[2], "on")
	case command.Sticky, command.ClusterMode:
		p.sticky = true
	case command.Identity:
		p.irreplaceable = true
	case command.ClientList:
		return s.listOwnClients(e.args, reply)
	case command.Reset:
		p.redisState = redisState{irreplaceable: p.irreplaceable, endsInReset: p.endsInReset}
	default:
	}
	if isHandshake(e.role) {
		s.adopt(loginAfter(s.login, e.role, e.args), e.role)
	}
	return s.withOwnID(e.role, reply)
}
