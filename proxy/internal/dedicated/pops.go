package dedicated

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/request"
)

// A blocking pop, such as BRPOP, cannot be ended by closing its connection. If Redis sees a
// push and the close in one turn, it pops the job and drops the reply. So when the proxy
// stops, or moves to another Redis, it has Redis answer each pop first:
//
//   - with CLIENT UNBLOCK, if the proxy or the user may run that;
//   - otherwise the pop has been waiting in short slices all along, and the last one runs out.
//
// The reply is then a job, which is delivered, or a null that the client has not asked for.
// The proxy drops that null, and closes the client. Redis would run whatever follows such a
// null, so no write is sent after a pop until that has been answered.

const (
	// sliceLength is how long a pop that cannot be unblocked waits at a time. Redis 5 takes
	// only whole seconds.
	sliceLength = time.Second
	// unblockEvery is the least time between two CLIENT UNBLOCKs for one connection.
	unblockEvery = 50 * time.Millisecond
)

// unblocking is how far the proxy has got with ending a connection's pops.
type unblocking struct {
	state unblockState
	at    time.Duration // when it last asked
}

type unblockState uint8

const (
	neverUnblocked unblockState = iota
	unblockSent
	unblockAnswered
)

// isBrief reports whether a pop's timeout ends it within a slice. Zero waits for ever.
func isBrief(timeout time.Duration) bool { return timeout > 0 && timeout <= sliceLength }

// blockingOf returns how one of a request's commands may block.
func blockingOf(req *request.Request, cmd *request.Command) blocking {
	timeout, pops := cmd.Spec.Timeout(cmd.Args)
	switch {
	case pops && (req.Slices != nil || isBrief(timeout)):
		return briefPop
	case pops:
		return longPop
	case cmd.Spec.MayBlock(cmd.Args):
		return blocks
	}
	return neverBlocks
}

func (c *Conn) isPopping() bool {
	return c.isBlocked() && c.calls.has(func(next call) bool { return next.pops() })
}

// preparePop decides how a request is to wait, if it is a pop that will block. It may
// have to ask Redis first.
func (c *Conn) preparePop(req *request.Request) request.Outcome {
	timeout, pops := req.Spec.Timeout(req.Args)
	switch {
	case !pops || isBrief(timeout):
		return request.Proceed()
	case req.Slices != nil:
		return request.Proceed() // this is its next slice
	case c.sent.inMulti || c.isModal() || c.set.login.NeedsPassword():
		return request.Proceed() // Redis will queue it or refuse it
	}

	canUnblock, known := c.up.Unblockable()
	switch {
	case canUnblock:
	case !known && !req.WasAsked(request.AboutAcceptance):
		req.NoteAsked(request.AboutAcceptance)
		return request.Await(request.ForQuestion, c.Node(), func(done func(error)) {
			c.up.User().ProbeUnblock(func() { done(nil) })
		})
	case c.isBlocked():
		return request.WaitFor(request.ForEarlier) // which may never end, and would hold up the slice
	case timeout == 0:
		req.Slices = &request.PopSlices{}
	default:
		req.Slices = &request.PopSlices{Deadline: c.set.backend.Now + timeout}
	}
	return request.Proceed()
}

// nextSlice returns the command for a pop's next slice.
func (c *Conn) nextSlice(pop *request.Request) []byte {
	now := c.set.backend.Now
	length := sliceLength
	if pop.Slices.Deadline != 0 && c.Node().TakesFractionalTimeouts() {
		length = min(length, pop.Slices.Deadline-now)
	}
	pop.Slices.SliceEnd = now + length
	return resp.AppendCommand(nil, pop.Spec.WithTimeout(pop.Args, length)...)
}

// mustFollowPop reports whether a request has to wait for the reply to an earlier pop.
func (c *Conn) mustFollowPop(req *request.Request) bool {
	switch {
	case !c.isBlocked():
		return false
	case c.calls.has(func(next call) bool { return next.req != nil && next.req.Slices != nil }):
		return true // a slice may have to be sent again
	case req.IsRead() || req.Spec.BlockingPop(req.Args):
		return false // it does no harm after a pop that was cut short
	case c.sent.inMulti:
		return false // a pop does not block inside a transaction
	case c.set.clientLeft:
		return false // the half-close will end the pop, and Redis drops what is after it
	}
	return c.calls.has(func(next call) bool { return next.blocking == longPop })
}

// wasCutShort reports whether a request's reply is a null that the proxy has brought about,
// before the client's own timeout.
func (c *Conn) wasCutShort(req *request.Request) bool {
	if len(req.Reply) == 0 || !resp.Reply(req.Reply).IsNull() || !req.Spec.BlockingPop(req.Args) {
		return false
	}
	if req.Slices == nil {
		// A later pop may bring a job, whose reply needs this one ahead of it.
		owesMoreThanReads := c.calls.has(func(next call) bool {
			return next.use == completesRequest && !next.req.IsRead()
		})
		return c.unblock.state != neverUnblocked && !owesMoreThanReads
	}
	const clockSlack = 100 * time.Millisecond
	now := c.set.backend.Now
	ranOut := now > req.Slices.SliceEnd-clockSlack // or else somebody has sent CLIENT UNBLOCK
	return ranOut && (req.Slices.Deadline == 0 || now < req.Slices.Deadline)
}

// resumeOrClose has a pop that was cut short go on waiting, unless its client is to leave.
func (c *Conn) resumeOrClose(pop *request.Request) {
	if pop.Slices != nil && !c.set.backend.EndingPops && !c.set.clientLeft {
		pop.Resend()
		return
	}
	pop.Move(request.Lost)
	c.set.queue.Close()
}

// endPops has Redis answer the client's pops. It is repeated on each tick, since a pop may
// not have reached Redis yet, and another may follow it.
func (s *Set) endPops() {
	if s.clientLeft {
		return // the half-close ends them
	}
	for _, conn := range s.conns {
		due := conn.unblock.state != unblockSent && s.backend.Now-conn.unblock.at >= unblockEvery
		if due && conn.life == open && conn.isPopping() {
			conn.endPop()
		}
	}
}

func (c *Conn) endPop() {
	first := slices.IndexFunc(c.calls.All(), func(next call) bool { return next.blocking != neverBlocks })
	if c.calls.At(first).blocking == briefPop {
		return // it ends by itself
	}
	c.unblock = unblocking{state: unblockSent, at: c.set.backend.Now}
	c.up.Unblock(func(mayWorkAgain bool) {
		c.unblock.state = unblockAnswered
		if !mayWorkAgain && c.life != gone {
			c.halfClose() // the grant has been taken away, and nothing safer is left
		}
	})
}
