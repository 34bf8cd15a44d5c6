package dedicated

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/fifo"
	"github.com/nearside/nearside/proxy/internal/request"
)

// call is a command whose reply a connection owes.
type call struct {
	req      *request.Request // nil if it is the proxy's own, and goes with no request
	use      replyUse
	blocking blocking
	// role is the command's, or Plain if Redis is sure to refuse it.
	role command.Role
	args [][]byte

	smallReply bool
	isScript   bool // it may have run, whatever its reply says
	// confirmations is how many a subscription still gets. It is 0 or less for an UNSUBSCRIBE
	// from everything, which ends with the last subscription.
	confirmations int
	miscount      string // the error for a queued WAIT whose count would be wrong

	effects     coherence.Effects
	unannounced *coherence.UnannouncedWrite
	sent        time.Duration // of a TIME
}

// replyUse is what becomes of a call's reply.
type replyUse uint8

const (
	completesRequest replyUse = iota
	partOfRequest             // it is one of a whole transaction's, ahead of EXEC's

	// The rest are for the proxy's own commands.

	discard
	mustSucceed // the client cannot go on if it is an error
	isTimestamp
	isMarker // see marker.go
	isRedirectProbe
)

func (c *call) isClients() bool { return c.use <= partOfRequest }

// blocking is whether a call's reply may be long in coming.
type blocking uint8

const (
	neverBlocks blocking = iota
	blocks               // and takes nothing, like XREAD or WAIT
	longPop              // it takes a job, like BRPOP
	briefPop             // it does, and its timeout ends it within a slice
)

func (c *call) pops() bool { return c.blocking >= longPop }

// mayLeaveState reports whether the client's next command may depend on the call's outcome.
func (c *call) mayLeaveState() bool {
	if c.req == nil || c.req.Tx != nil {
		return false
	}
	switch c.role {
	case command.Stream, command.Multi, command.Watch:
		return true
	default:
		return ChangesState(c.role)
	}
}

// calls is a connection's outstanding calls, oldest first. It is the only list of them.
type calls struct {
	fifo.Queue[call]
	blocking int // those that may block
	changing int // those that may leave state
}

func (cs *calls) push(c call) {
	cs.count(&c, 1)
	cs.Push(c)
}

func (cs *calls) pop() call {
	c := cs.Pop()
	cs.count(&c, -1)
	return c
}

func (cs *calls) count(c *call, sign int) {
	if c.blocking != neverBlocks {
		cs.blocking += sign
	}
	if c.mayLeaveState() {
		cs.changing += sign
	}
}

func (cs *calls) oldest() *call { return cs.At(0) }

func (cs *calls) has(meets func(call) bool) bool { return slices.ContainsFunc(cs.All(), meets) }
