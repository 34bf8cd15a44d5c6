package check

// Promise 4 is checked without regard to how a proxy routes a command. Each reply or
// message shows a step of Redis's history, and no read that is sent after its delivery
// may be placed before that step.
//
//	a write            the step at which Redis ran it, even if it failed or changed nothing
//	a message          the step at which it was published
//	a read             the earliest step that fits its values, whether it was a hit or not
//	NOPERM             the step since which the user's rules have refused that
//	any other request  the earliest step at which Redis has run such a request since it was sent
//
// Only what a proxy may answer itself shows nothing: see kind.mayBeLocal.

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// scope is the reads that a reply orders.
type scope uint8

const (
	noReads   scope = iota // though a write is still seen
	ownNode                // those of the node that replied
	everyNode              // on a single server, all of them
)

// unknownNode stands for a node that no client could name.
const unknownNode = -1

// mark is a step that has been shown, and the delivery that showed it.
type mark struct {
	step    int
	session *Session
	login   login // that the session had then
	kind    kind
	at      time.Duration
}

func (m *mark) raise(other mark) {
	if other.step > m.step {
		*m = other
	}
}

func (m mark) String() string {
	s := m.session
	return fmt.Sprintf("%v to %s (user %s, database %d) at %v", m.kind, s.name, m.login.user, m.login.db, s.truth.Clock(m.at))
}

// horizon is all that one proxy has shown its clients.
type horizon struct {
	all   mark
	nodes [MaxNodes]mark
}

// of returns the mark that binds the reads of a node.
func (h *horizon) of(node int) mark {
	m := h.all
	if node != unknownNode {
		m.raise(h.nodes[node])
	}
	return m
}

// lane is the commands of one session that keep their order although they are pipelined:
// those of one slot, or on a single server all.
type lane struct {
	reached int  // the latest step that their replies have shown
	floor   mark // the same, without the replies that order no reads
}

func (s *Session) lane(in *slot) *lane {
	l := s.lanes[in]
	if l == nil {
		l = &lane{}
		s.lanes[in] = l
	}
	return l
}

// showing is what a delivery shows.
type showing struct {
	step  int
	kind  kind
	scope scope
	node  int
	slot  *slot // nil if it has no place among its session's commands
}

// show notes a delivery.
func (s *Session) show(x showing) {
	m := mark{step: x.step, session: s, login: s.login, kind: x.kind, at: s.truth.now()}
	if x.slot != nil {
		l := s.lane(x.slot)
		l.reached = max(l.reached, x.step)
		if x.scope != noReads {
			l.floor.raise(m)
		}
	}
	switch {
	case x.scope == everyNode:
		s.proxy.shown.all.raise(m)
	case x.scope == ownNode && x.node != unknownNode:
		s.proxy.shown.nodes[x.node].raise(m)
	}
}

// scopeFor returns the scope of a reply under a value of cache.order.
func (t *Truth) scopeFor(order config.Order, plain bool) scope {
	switch {
	case order == config.OrderNone:
		return noReads
	case !t.isCluster():
		return everyNode
	case order == config.OrderNode, plain:
		return ownNode
	}
	return everyNode
}

// orderOf returns the safest order of some keys, or without any the cache's.
func (t *Truth) orderOf(keys [][]byte) config.Order {
	if len(keys) == 0 {
		return t.cache.Order
	}
	order := config.OrderNone
	for _, key := range keys {
		order = min(order, t.cache.OrderFor(key))
	}
	return order
}

// showRun notes the reply to a request that Redis ran at a step.
func (s *Session) showRun(r *request, keys [][]byte, step, node int) {
	t := s.truth
	s.show(showing{
		step:  step,
		kind:  r.kind,
		scope: t.scopeFor(t.orderOf(keys), r.decidesNothing()),
		node:  node,
		slot:  t.slotOfAll(keys),
	})
}

// decidesNothing reports whether a request that is not judged as a read orders only its
// own node of a Cluster.
func (r *request) decidesNothing() bool {
	switch string(r.args[0]) {
	case "INFO", "PING", "SETEX", "MSET", "PUBLISH":
		return true
	case "EXPIRE", "PEXPIRE":
		return len(r.args) == 3
	case "SET":
		return !slices.ContainsFunc(r.args[3:], isCondition)
	}
	return r.kind.reads()
}

func isCondition(option []byte) bool {
	switch string(option) {
	case "NX", "XX", "GET":
		return true
	}
	return bytes.HasPrefix(option, []byte("IF"))
}

// sighting is the earliest run of a request that neither reads nor writes data. Such
// requests may have the same bytes, so any of their runs may be the one that is answered.
type sighting struct {
	seen bool
	step int
	node int
}

// expectRun starts to look out for a request, unless its reply shows nothing.
func (t *Truth) expectRun(r *request) {
	if r.kind.mayBeLocal(t.cache.AnswerLocally) {
		return
	}
	t.awaited = append(t.awaited, r)
}

// forgetRuns ends the look-out for the requests that pass a test.
func (t *Truth) forgetRuns(over func(*request) bool) { t.awaited = slices.DeleteFunc(t.awaited, over) }

// Served implements model.Observer.
func (t *Truth) Served(s *model.Server, raw []byte) {
	for _, r := range t.awaited {
		if !bytes.Equal(r.raw, raw) {
			continue
		}
		run := sighting{seen: true, step: t.stepOf(s), node: s.Node()}
		if r.run.seen {
			run.step = min(run.step, r.run.step)
		}
		if r.run.seen && r.run.node != run.node {
			run.node = unknownNode
		}
		r.run = run
	}
}
