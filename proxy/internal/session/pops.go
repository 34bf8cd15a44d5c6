package session

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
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
// null, so no write is sent behind a pop until that has been answered.

// sliceLength is how long a pop that cannot be unblocked waits at a time. Redis 5 takes
// only whole seconds.
const sliceLength = time.Second

// isBrief reports whether a pop's timeout ends it within a slice. Zero waits for ever.
func isBrief(timeout time.Duration) bool { return timeout > 0 && timeout <= sliceLength }

// popSlices is a pop that is sent again and again with a short timeout.
type popSlices struct {
	deadline time.Duration // of the client's own timeout; 0 if it has none
	sliceEnd time.Duration // the earliest at which the slice in flight runs out
}

// endsPops reports whether blocked workers have to leave.
func (h *Frontend) endsPops() bool { return h.draining || h.moving }

// preparePop decides how a request is to wait, if it is a pop that will block. It may
// have to ask Redis first.
func (p *private) preparePop(e *request) wait {
	s := p.s
	timeout, pops := e.spec.Timeout(e.args)
	switch {
	case !pops || isBrief(timeout):
		return notWaiting
	case e.slices != nil:
		return notWaiting // this is its next slice
	case p.queuing || p.decidesReplies() || s.who.locked:
		return notWaiting // Redis will queue it or refuse it
	}
	switch can, known := p.conn.Unblockable(); {
	case can:
	case !known && !e.probed:
		e.probed = true
		return s.waiter.await(e, forProbe, p.conn.Node(), func(done func(error)) {
			p.conn.User().ProbeUnblock(func() { done(nil) })
		})
	case p.blocking > 0:
		return forEarlier // which may never end, and the slice would be stuck behind it
	case timeout == 0:
		e.slices = &popSlices{}
	default:
		e.slices = &popSlices{deadline: s.now + timeout}
	}
	return notWaiting
}

// nextSlice returns the request for a pop's next slice.
func (e *request) nextSlice(now time.Duration) []byte {
	length := sliceLength
	if e.slices.deadline != 0 && e.private.conn.Node().TakesFractionalTimeouts() {
		length = min(length, e.slices.deadline-now)
	}
	e.slices.sliceEnd = now + length
	return resp.AppendCommand(nil, e.spec.WithTimeout(e.args, length)...)
}

// waitsForPop reports whether a request has to wait for the reply to an earlier pop.
func (p *private) waitsForPop(e *request) bool {
	switch {
	case p.blocking == 0:
		return false
	case p.awaitsSlice():
		return true // which may have to be sent again
	case e.isRead() || e.spec.BlockingPop(e.args):
		return false // it does no harm behind a pop that was cut short
	case p.queuing:
		return false // a pop does not block inside a transaction
	case p.s.in.eof:
		return false // the half-close will end the pop, and Redis drops what is behind it
	}
	return slices.ContainsFunc(p.expected.All(), func(x expectation) bool { return x.pops && !x.brief })
}

// awaitsSlice reports whether a slice is in flight.
func (p *private) awaitsSlice() bool {
	return p.blocking > 0 && slices.ContainsFunc(p.expected.All(), func(x expectation) bool {
		return x.request != nil && x.request.slices != nil
	})
}

// cutShort reports whether a request's reply is a null that the proxy has brought about,
// before the client's own timeout.
func (p *private) cutShort(e *request) bool {
	if len(e.reply) == 0 || !resp.Reply(e.reply).IsNull() || !e.spec.BlockingPop(e.args) {
		return false
	}
	if e.slices == nil {
		// A later pop may bring a job, whose reply needs this one ahead of it.
		return p.unblocked && !p.owesMoreThanReads()
	}
	const clockSlack = 100 * time.Millisecond
	now := p.s.now
	ranOut := now > e.slices.sliceEnd-clockSlack // or else somebody has sent CLIENT UNBLOCK
	return ranOut && (e.slices.deadline == 0 || now < e.slices.deadline)
}

// resumeOrClose has a pop that was cut short go on waiting, unless its client is to leave.
func (p *private) resumeOrClose(e *request) {
	s := p.s
	if e.slices != nil && !s.hub.endsPops() && !s.in.eof {
		e.again()
		return
	}
	s.queue.set(e, lost)
	s.close()
}

func (p *private) owesMoreThanReads() bool {
	return slices.ContainsFunc(p.expected.All(), func(x expectation) bool { return x.purpose == completes && !x.request.isRead() })
}

// popping reports whether a job may be on its way to the client.
func (p *private) popping() bool {
	return p.blocking > 0 && slices.ContainsFunc(p.expected.All(), func(x expectation) bool { return x.pops })
}

func (ps *privates) popping() bool { return ps.find((*private).popping) != nil }

// endPops has Redis answer the client's pops. It is repeated on each tick, since a pop may
// not have reached Redis yet, and another may follow it.
func (ps *privates) endPops() {
	s := ps.s
	for _, p := range ps.all {
		if p.popping() && !s.in.eof && !p.halfClosed && !p.unblocking && s.now-p.unblockedAt >= tickEvery/2 {
			p.endPop()
		}
	}
}

func (p *private) endPop() {
	first := slices.IndexFunc(p.expected.All(), func(x expectation) bool { return x.blocks })
	if p.expected.At(first).brief {
		return // it ends by itself
	}
	p.unblocking = true
	p.unblocked = true
	p.unblockedAt = p.s.now
	p.conn.Unblock(func(hopeful bool) {
		p.unblocking = false
		if !hopeful && !p.gone { // the grant has been taken away, and nothing safer is left
			p.halfClose()
		}
	})
}
