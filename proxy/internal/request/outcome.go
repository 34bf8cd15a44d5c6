package request

import (
	"time"

	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream"
)

// Outcome is what a step on a request's way returns. The request has been sent, it has been
// answered, or it waits for a named thing. Otherwise it proceeds to the next step.
//
// After a wait the request is routed again, since the client's login or the topology may have
// changed meanwhile. It records its Placement, and the Questions that Redis has been asked about
// it, so those steps are not done twice. Whatever else a step does before it returns a wait must
// be harmless to come to again.
type Outcome struct {
	kind outcomeKind
	// Reason is what it waits for, or NotWaiting.
	Reason Wait
	// Node is the server that Start needs, or nil. If Start fails, so do the requests for that
	// node that have arrived by then.
	Node *upstream.Node
	// Start begins whatever ends the wait, and calls done once, now or later. It is nil for a
	// wait that the client's own progress ends.
	Start func(done func(error))
}

type outcomeKind uint8

const (
	proceed outcomeKind = iota
	sent
	answered
	waiting
)

// Wait is why a client's next request cannot be sent yet. This is the whole list.
type Wait uint8

// The waits, in groups by how they end.
const (
	NotWaiting Wait = iota

	// These are looked at again whenever the client is woken. Whatever ends one must wake it.

	ForEarlier // the client's earlier requests, which this one must not overtake
	ForRoom    // replies to come back, or Redis to take what was sent, within the budgets
	ForReader  // the client to read its replies

	// These end when Start calls back.

	ForNewMode  // nothing: a step has changed the client's mode, which may give the request another path
	ForPause    // a moment, after TRYAGAIN
	ForBulkRoom // room among a shared connection's bulk traffic

	// So do these, each of which counts as a wait for Redis.

	ForTopology  // sentinels or a Cluster to say where the primaries are
	ForLogin     // Redis to judge the client's credentials
	ForHandshake // Redis to answer a run of handshakes
	ForShared    // a shared connection to open
	ForDedicated // a dedicated connection
	ForQuestion  // Redis to say something about a command, before it is sent
)

// IsForRedis reports whether the wait takes a round trip.
func (w Wait) IsForRedis() bool { return w >= ForTopology }

// Proceed is the outcome of a step that leaves the request to the next.
func Proceed() Outcome { return Outcome{} }

// Sent is the outcome of a step that has put the request in flight.
func Sent() Outcome { return Outcome{kind: sent} }

// Answered is the outcome of a step that has completed the request, or given it up.
func Answered() Outcome { return Outcome{kind: answered} }

// WaitFor is the outcome for a wait that the client's own progress ends.
func WaitFor(reason Wait) Outcome { return Outcome{kind: waiting, Reason: reason} }

// Await is the outcome for a wait that ends when start calls back.
func Await(reason Wait, node *upstream.Node, start func(done func(error))) Outcome {
	return Outcome{kind: waiting, Reason: reason, Node: node, Start: start}
}

// Pause is the outcome for a wait of a given length.
func Pause(host wire.Host, length time.Duration) Outcome {
	return Await(ForPause, nil, func(done func(error)) {
		host.After(length, func() { done(nil) })
	})
}

// NewMode is the outcome of a step that has changed the client's mode.
func NewMode() Outcome {
	return Await(ForNewMode, nil, func(done func(error)) { done(nil) })
}

// Stops reports whether the request goes no further for now.
func (o Outcome) Stops() bool { return o.kind != proceed }

// IsSent reports whether the request has been put in flight.
func (o Outcome) IsSent() bool { return o.kind == sent }

// Waits reports whether the request has to wait.
func (o Outcome) Waits() bool { return o.kind == waiting }
