package proxy

import (
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// On a Cluster a transaction's node is not known at MULTI, and may change before
// EXEC. So the proxy queues the commands itself and sends them whole. If they are
// redirected none has run, and they are sent again.

const execAbort = "EXECABORT Transaction discarded because of previous errors."

var (
	multiRequest   = resp.Command("MULTI")
	execRequest    = resp.Command("EXEC")
	unwatchRequest = resp.Command("UNWATCH")
)

type transaction struct {
	requests []byte
	count    int
	slot     int
	effects  effects
	aborted  bool
}

// watchedSlot is where a client's WATCH is in force.
type watchedSlot struct {
	slot    int
	private *private
	asked   bool // the slot is moving there
}

func (tx *transaction) refuse(s *session, text string) {
	tx.aborted = true
	s.answer(resp.AppendError(nil, text))
}

// queue takes a command between MULTI and EXEC.
func (s *session) queue(spec *command.Spec, req *resp.Request) {
	tx, fits := s.cluster.transaction, spec.Fits(len(req.Args))
	switch {
	case fits && spec.Role == command.Exec:
		s.cluster.transaction = nil
		reply, err := s.exec(tx)
		s.answerOrFail(spec, reply, err)
		return
	case fits && spec.Role == command.Discard:
		s.cluster.transaction = nil
		s.answerOrFail(spec, resp.Reply(resp.OK), s.unwatch())
		return
	case fits && (changesState(spec.Role) || spec.Role == command.Stream),
		spec.Cluster >= command.AllSame && len(s.topology.Primaries) > 1: // it would reach one node only
		tx.refuse(s, "ERR nearside: on a Cluster, "+spec.Name+" is not allowed inside a transaction")
		return
	}
	if !fits || !spec.Known() || spec.Role == command.Multi {
		if verdict := s.tryQueueing(req); !verdict.HasCode("MOVED") && !verdict.HasCode("ASK") && verdict.IsError() {
			tx.aborted = tx.aborted || !fits || spec.Role != command.Multi // which Redis refuses without harm
			s.answer(verdict)
			return
		}
	}
	switch at := s.placeOf(s.topology, spec, req.Args); {
	case at.slot == hashslot.Mixed:
		tx.refuse(s, crossSlot)
	case spec.Role == command.Watch:
		s.answer(resp.AppendError(nil, "ERR WATCH inside MULTI is not allowed"))
	case int64(len(tx.requests)+len(req.Raw)) > s.cfg.Limits.MaxRequestSize:
		tx.refuse(s, "ERR nearside: the transaction exceeds limits.max-request-size")
	default:
		tx.requests, tx.count, tx.slot = append(tx.requests, req.Raw...), tx.count+1, hashslot.Join(tx.slot, at.slot)
		tx.effects.add(effectsOf(spec, req.Args))
		s.answer([]byte("+QUEUED\r\n"))
	}
}

// tryQueueing asks Redis what it would say to a doubtful command inside MULTI. It
// uses a connection of its own, since DISCARD would end the client's WATCH.
func (s *session) tryQueueing(req *resp.Request) resp.Reply {
	var reply resp.Reply
	node, login := s.defaultNode(), s.login
	err := s.reach(node, func() (err error) {
		reply, err = node.AskQueued(login, req.Raw)
		return err
	})
	if err != nil {
		return errorReply(err)
	}
	return reply
}

func (s *session) exec(tx *transaction) (resp.Reply, error) {
	c := s.cluster
	caching, w := c.takeCaching(), c.watch
	at := place{slot: tx.slot}
	if tx.slot != hashslot.Mixed {
		at.node = s.topology.Owner(tx.slot)
	}
	switch {
	case tx.aborted:
		return resp.AppendError(nil, execAbort), s.unwatch()
	case tx.slot == hashslot.Mixed || (w != nil && tx.slot != hashslot.None && tx.slot != w.slot && at.node != w.private.conn.Node()):
		return resp.AppendError(nil, crossSlot), s.unwatch()
	case w == nil:
		return s.insist(at, func(node *upstream.Node, asking bool) (resp.Reply, error) {
			return s.sendWhole(tx, node, caching, asking)
		})
	}
	c.watch = nil
	reply, err := s.sendWhole(tx, w.private.conn.Node(), caching, w.asked)
	if r, redirected := parseRedirect(reply, tx.slot); redirected {
		// The watched keys have moved, which is as good as changed.
		if r.moved {
			s.unlocked(func() { s.srv.upstream.Redirected(w.private.conn.Node(), r.slot, r.endpoint, true) })
		}
		reply = resp.Reply("_\r\n")
		if !s.login.RESP3 {
			reply = resp.Reply("*-1\r\n")
		}
	}
	return reply, err
}

// sendWhole returns EXEC's reply, or a redirect if any command got one.
func (s *session) sendWhole(tx *transaction, node *upstream.Node, caching []byte, asking bool) (resp.Reply, error) {
	p, err := s.openPrivate(node)
	if err != nil {
		return nil, err
	}
	s.noteWrite(node)
	begin, count := withPrefixes(multiRequest, caching, asking)
	count++
	if !p.mayMulti {
		// Were MULTI refused, the commands would run one by one.
		replies, err := p.call(begin, count, oneReply)
		if err != nil {
			return nil, err
		}
		if replies[count-1].IsError() {
			return replies[count-1], nil
		}
		p.mayMulti, begin, count = true, nil, 0
	}
	last := expectation{role: command.Exec, replies: 1, effects: tx.effects}
	replies, err := p.call(slices.Concat(begin, tx.requests, execRequest), count+tx.count+1, last)
	if err != nil {
		return nil, err
	}
	p.watching = false
	for _, reply := range replies {
		if _, redirected := parseRedirect(reply, tx.slot); redirected {
			return reply, nil
		}
	}
	return replies[len(replies)-1], nil
}

func (s *session) watchKeys(t *upstream.Topology, spec *command.Spec, req *resp.Request) (resp.Reply, error) {
	c, at := s.cluster, s.placeOf(t, spec, req.Args)
	if at.slot == hashslot.Mixed {
		return resp.AppendError(nil, crossSlot), nil
	}
	return s.insist(at, func(node *upstream.Node, asking bool) (resp.Reply, error) {
		p, err := s.openPrivate(node)
		if err != nil {
			return nil, err
		}
		requests, count := withPrefixes(req.Raw, nil, asking)
		replies, err := p.call(requests, count+1, p.expectationOf(spec, req))
		switch {
		case err != nil:
			return nil, err
		case replies[count].IsError():
		case c.watch != nil && c.watch.private != p:
			_, err = p.call(unwatchRequest, 1, expectation{role: command.Unwatch, replies: 1})
			return resp.AppendError(nil, crossSlot), err
		default:
			c.watch = &watchedSlot{slot: at.slot, private: p, asked: asking}
		}
		return replies[count], nil
	})
}

func (s *session) unwatch() (err error) {
	if w := s.cluster.watch; w != nil {
		s.cluster.watch = nil
		_, err = w.private.call(unwatchRequest, 1, expectation{role: command.Unwatch, replies: 1})
	}
	return err
}
