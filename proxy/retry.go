package proxy

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// A command is sent again only if Redis cannot have carried it out, or if it is a
// read. While a slot is marked for that, the session routes nothing new. When all
// else in flight has settled, the marked ones go one at a time, in order.

var askingRequest = resp.Command("ASKING")

func (s *session) retryIfDue() {
	if s.retries > 0 && s.unsettled == 0 && !s.retrying && s.phase != ended {
		s.retrying = true
		go s.locking(s.retryAll)
	}
}

func (s *session) retryAll() {
	var marked []*slot
	for sl := s.head; sl != nil; sl = sl.next {
		if sl.state == lost {
			// A read must not be redone after a later write that may have happened.
			s.drop("the outcome of its write is unknown")
			return
		}
		if sl.state == retry {
			marked = append(marked, sl)
		}
	}
	r := retrier{session: s, lines: map[*upstream.Node]*upstream.Line{}}
	for _, sl := range marked {
		if s.phase == ended {
			return
		}
		r.resend(sl)
		s.retries--
		s.release()
	}
	s.retrying = false
	s.retryIfDue()
	s.flush()
	s.changed.Broadcast()
}

// retrier holds the lines that a run of retries has joined.
type retrier struct {
	session *session
	lines   map[*upstream.Node]*upstream.Line
}

func (r *retrier) resend(sl *slot) {
	s := r.session
	var replies []resp.Reply
	var answered *upstream.Node
	unknown := false
	at := sl.place
	if !at.pinned {
		at.node = s.srv.upstream.Known().Owner(at.slot)
	}
	_, err := s.insist(at, func(node *upstream.Node, asking bool) (_ resp.Reply, err error) {
		if replies, unknown, err = r.exchange(node, asking, sl); err != nil {
			return nil, err
		}
		answered = node
		return replies[0], nil
	})
	switch {
	case upstream.Denied(err) || (unknown && sl.isWrite()):
		s.drop("its command could not be sent again: " + err.Error())
	case err != nil:
		replies = slices.Repeat([]resp.Reply{errorReply(err)}, sl.commands)
	case sl.isWrite():
		s.noteWrite(answered)
		effect := sl.effects.given(replies[0]).begin(answered)
		s.unlocked(func() { answered.AwaitSync(effect) })
	}
	for _, reply := range replies {
		sl.add(reply)
	}
	sl.state = done
}

// exchange sends a slot's requests on a node's line, past the cache. unknown
// reports that they were sent and not answered.
func (r *retrier) exchange(node *upstream.Node, asking bool, sl *slot) (replies []resp.Reply, unknown bool, err error) {
	s, login := r.session, r.session.login
	requests, count := sl.request, sl.commands
	if asking {
		requests, count = slices.Concat(askingRequest, requests), count+1
	}
	if sl.spec.Flags&command.Script != 0 {
		return r.exchangePrivately(node, requests, count)
	}
	if line := r.lines[node]; line == nil || line.Closed() {
		err = s.reach(node, func() (err error) {
			r.lines[node], err = node.Line(login, upstream.Pass{})
			return err
		})
		if err != nil {
			return nil, false, err
		}
	}
	s.unlocked(func() {
		finished := make(chan struct{})
		if !r.lines[node].Go(requests, count, func(got []resp.Reply, failure error) {
			replies, unknown, err = got, failure != nil, failure
			close(finished)
		}) {
			err = errConnectionLost
			return
		}
		<-finished
	})
	if err != nil {
		return nil, unknown, errConnectionLost
	}
	return replies[count-sl.commands:], false, nil
}

// exchangePrivately is exchange for a script, which the node's line may not be able
// to carry. The script is the last of the requests.
func (r *retrier) exchangePrivately(node *upstream.Node, requests []byte, count int) (replies []resp.Reply, unknown bool, err error) {
	s := r.session
	p, err := s.openPrivate(node)
	if err != nil {
		return nil, false, err
	}
	defer s.releasePrivates()
	p.ranScript = true
	if replies, err = p.call(requests, count, oneReply); err != nil {
		return nil, true, err
	}
	return replies[count-1:], false, nil
}

// redirect is a Cluster's answer that a command has to go elsewhere, or later.
type redirect struct {
	moved, ask, again bool
	slot              int
	endpoint          string
}

// parseRedirect recognises a redirect for a command in the given slot.
func parseRedirect(reply resp.Reply, slot int) (r redirect, ok bool) {
	if len(reply) == 0 || reply[0] != resp.Error {
		return r, false
	}
	r = redirect{moved: reply.HasCode("MOVED"), ask: reply.HasCode("ASK"), again: bytes.HasPrefix(reply, []byte("-TRYAGAIN Multiple keys"))}
	words := bytes.Fields(reply.Text())
	if (!r.moved && !r.ask) || len(words) != 3 {
		return r, r.again
	}
	n, ok := resp.ParseInt(words[1])
	r.slot, r.endpoint = int(n), string(words[2])
	return r, ok && (slot == hashslot.None || slot == r.slot)
}

// redirected reports whether a slot's reply is a redirect. The line's mirror may
// then hold an absence that has ended on another node, so it is emptied before any
// later read is decided.
func (l *lane) redirected(sl *slot, reply resp.Reply) bool {
	if l.session.cluster == nil {
		return false
	}
	_, ok := parseRedirect(reply, sl.place.slot)
	if ok {
		l.mirror.Clear(status.CauseTopology)
	}
	return ok
}

// insist tries a command until a node gives a reply that is no redirect, or
// upstream.timeout has passed.
func (s *session) insist(at place, try func(node *upstream.Node, asking bool) (resp.Reply, error)) (resp.Reply, error) {
	const (
		quickHops = 2
		maxPause  = 50 * time.Millisecond
	)
	node, asking := at.node, false
	var deadline time.Duration
	for hops := 0; ; hops++ {
		reply, err := try(node, asking)
		r, ok := parseRedirect(reply, at.slot)
		if hops == 0 {
			deadline = s.now + s.cfg.Upstream.Timeout // from now, since it may have blocked
		}
		if err != nil || !ok || s.cluster == nil || s.phase == ended || s.now > deadline {
			return reply, err
		}
		from := node
		s.unlocked(func() {
			if r.again {
				node, asking = s.srv.upstream.Known().Owner(at.slot), false
			} else {
				node, asking = s.srv.upstream.Redirected(from, r.slot, r.endpoint, r.moved), r.ask
				from.AwaitSync(clearing(status.CauseTopology))
			}
			if r.again || hops >= quickHops {
				time.Sleep(min(time.Duration(hops+1)*time.Millisecond, maxPause))
			}
		})
	}
}
