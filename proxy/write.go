package proxy

import (
	"bytes"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

// write puts a write on the line. Consecutive plain writes share one slot and
// one call, which stays open in s.run until anything else happens.
func (l *lane) write(spec *command.Spec, req *resp.Request, at place, g *gather) {
	s := l.session
	s.writes++
	s.wrote = true
	plain := spec.Flags == 0 && s.cluster == nil && (s.login.RESP3 || spec.Shape(req.Args) == resp.ByType)
	if sl := s.run; plain && sl != nil && len(sl.request) < socket.Large {
		sl.request = append(sl.request, req.Raw...)
		sl.commands++
		s.commands++
		s.requested += len(req.Raw)
		return
	}
	s.sendRun()
	if l.waiting > 0 {
		l.sendWaiting()
	}
	l.demoteShadows()
	s.run = l.enter(spec, req, at, g)
	if plain {
		return
	}
	s.run.effects = effectsOf(spec, req.Args)
	if spec.Flags&command.Retimes != 0 && spec.Fits(len(req.Args)) {
		l.sendWithRefill(req.Args[1])
	}
	s.sendRun()
}

// sendRun sends the open run of writes, if there is one.
func (s *session) sendRun() {
	sl := s.run
	if sl == nil {
		return
	}
	s.run = nil
	l := sl.lane
	l.mirror.scripts.sent(sl.spec, s.now)
	if !l.line.Send(upstream.Call{Handler: sl, Replies: sl.commands, Linger: true, Sent: s.now}, sl.request) {
		sl.settle(retry) // it never left
		l.advance()
		s.release()
	}
}

// sendWithRefill sends a write that changes only a key's TTL, and reads the key
// again behind it if it is in use. A store that renews the TTL on every read would
// otherwise never get a hit.
func (l *lane) sendWithRefill(name []byte) {
	s, m := l.session, l.mirror
	key := localcache.NewKey(name)
	info, cached := m.part.Inspect(key, s.now) // before the invalidation can arrive
	if !cached && m.pending.has(key.Hash, getVariant) {
		info.Bare = command.Get.ID
	}
	at := s.run.place
	if s.sendRun(); info.Bare == 0 || s.srv.churn.futile(key.Hash) {
		return
	}
	spec := command.ByID(info.Bare)
	args := [][]byte{[]byte(spec.Name), name}
	req := resp.Request{Args: args, Raw: resp.AppendCommand(nil, args...)}
	if s.plan(m, spec, &req); s.read.isCached() {
		s.read.stamp, s.read.restamp = info.Stamp, cached
		sl := l.enter(spec, &req, at, nil)
		sl.silent = true
		l.send(sl, &s.read)
		l.advance()
		s.release()
	}
}

// Reply implements upstream.Handler for a run of writes.
func (sl *slot) Reply(reply resp.Reply) { sl.add(reply) }

// Done implements upstream.Handler. The writes' own invalidations have been
// applied by now; the other lines of the node have yet to catch up.
func (sl *slot) Done(err error) upstream.Flusher {
	s, l := sl.session, sl.lane
	s.mu.Lock()
	defer s.unlock()
	l.mirror.scripts.done(sl.spec)
	switch {
	case err != nil:
		sl.reply = sl.reply[:0] // what it has of them has waited for no barrier
		sl.settle(lost)
	case l.redirected(sl, sl.reply):
		sl.reply = sl.reply[:0]
		sl.settle(retry)
	case l.holdForOthers(sl):
		sl.settle(held)
	default:
		sl.settle(done)
	}
	l.advance()
	return s.completed()
}

// holdForOthers starts the barriers that a write's reply has to wait for, and
// reports whether there are any.
func (l *lane) holdForOthers(sl *slot) bool {
	effect := sl.effects.given(sl.reply).begin(l.node)
	if effect != nil {
		effect(l.mirror)
	}
	s := l.session
	return l.node.NeedsSync(l.line) && l.node.Sync(l.line, effect, func() {
		s.locking(func() {
			sl.state = done
			s.release()
			s.flush()
			s.changed.Broadcast()
		})
	})
}

// effects is what a command changes without Redis announcing it.
type effects struct {
	flags command.Flags
	keys  [][]byte // those of SilentKey
}

// maxSilentKeys is how many keys are remembered before it becomes all of them.
const maxSilentKeys = 1024

func effectsOf(spec *command.Spec, args [][]byte) (e effects) {
	if spec.Flags&command.Unannounced == 0 || !spec.Fits(len(args)) {
		return e
	}
	if e.flags = spec.Effects(args); e.flags&command.SilentKey != 0 {
		e.keys = [][]byte{bytes.Clone(args[1])}
	}
	return e
}

func (e *effects) add(other effects) {
	e.flags, e.keys = e.flags|other.flags, append(e.keys, other.keys...)
	if len(e.keys) > maxSilentKeys {
		e.flags, e.keys = e.flags|command.SwapsDB, nil
	}
}

// given returns the effects, or none if the reply shows that Redis never began the
// command. After any other error a part of it may have been carried out.
func (e effects) given(reply resp.Reply) effects {
	if e.flags != 0 && (reply.HasCode("NOAUTH") || reply.HasCode("NOPERM") || reply.HasCode("EXECABORT")) {
		return effects{}
	}
	return e
}

// begin tells the node of the changes, once Redis has made them, and returns
// what is left to do on each of its mirrors, or nil.
func (e effects) begin(n *upstream.Node) upstream.Effect {
	if e.flags&command.ChangesLogin != 0 {
		n.LoginsChanged()
	}
	switch {
	case e.flags&command.ChangesACL != 0:
		n.ACLChanged()
		return clearing(status.CauseACL)
	case e.flags&command.SwapsDB != 0:
		return clearing(status.CauseSwapDB)
	case len(e.keys) == 0:
		return nil
	}
	keys := e.keys
	return func(m upstream.Mirror) {
		for _, key := range keys {
			m.Invalidate(key)
		}
	}
}

func clearing(cause status.Cause) upstream.Effect {
	return func(m upstream.Mirror) { m.Clear(cause) }
}
