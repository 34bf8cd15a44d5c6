package check

// Promise 4 is checked without regard to how a proxy routes a command. Each reply or message shows a step of
// Redis's history, and no read that is sent after its delivery may be placed before that step.
//
//	a write            the step at which Redis ran it, even if it failed or changed nothing
//	a message          the step at which it was published
//	a read             the earliest step that fits its values, whether it was a hit or not
//	NOPERM             the step since which the user's rules have refused that
//	any other request  the earliest step at which Redis has run such a request since it was sent
//
// Only what a proxy may answer itself shows nothing: see kind.mayBeLocal.

import (
	"fmt"
	"time"
)

// scope is the later reads that a reply orders.
type scope uint8

const (
	noReads   scope = iota // none, though promise 3 still has them see a write
	ownNode                // those of the node that replied
	everyNode              // all of them
)

// unknownNode stands for a node that no client could name.
const unknownNode = -1

// delivery is a reply or a message that has reached a client, as far as order is concerned.
type delivery struct {
	step  int // that it shows
	kind  kind
	scope scope
	node  int   // that it came from, or unknownNode
	slot  *slot // nil if it has no place in the order of its session's commands
}

// shownStep is a step that a client has been shown. The other fields say how, for the text of a failure.
type shownStep struct {
	step    int
	session *Session
	login   login // that the session had then
	kind    kind
	at      time.Duration
}

// advanceTo keeps the later of two steps.
func (s *shownStep) advanceTo(other shownStep) {
	if other.step > s.step {
		*s = other
	}
}

func (s shownStep) String() string {
	return fmt.Sprintf("%v to %s (user %s, database %d) at %v",
		s.kind, s.session.name, s.login.user, s.login.db, s.session.checker.Elapsed(s.at))
}

// shownSteps is the latest steps that one proxy has shown any of its clients.
type shownSteps struct {
	everyNode shownStep           // among the deliveries that order all reads
	byNode    [MaxNodes]shownStep // among those that order only their own node's
}

func (s *shownSteps) add(shown shownStep, orders scope, node int) {
	switch {
	case orders == everyNode:
		s.everyNode.advanceTo(shown)
	case orders == ownNode && node != unknownNode:
		s.byNode[node].advanceTo(shown)
	}
}

// floor returns the step that the reads of a node may not fall behind.
func (s *shownSteps) floor(node int) shownStep {
	floor := s.everyNode
	if node != unknownNode {
		floor.advanceTo(s.byNode[node])
	}
	return floor
}

// pipelineOrder follows the commands of one session that keep their order although they are pipelined: on a
// Cluster those of one slot, and on a single server all.
type pipelineOrder struct {
	// latest is the latest step that their replies have shown. A later write must run after it.
	latest int
	// floor is the same without the replies that order no reads. A later read may not fall behind it.
	floor shownStep
}

func (p *pipelineOrder) add(shown shownStep, orders scope) {
	p.latest = max(p.latest, shown.step)
	if orders != noReads {
		p.floor.advanceTo(shown)
	}
}
