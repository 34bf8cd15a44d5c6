package session

import (
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// maxBacklog is how far a client may be behind with its reading, before its private
	// connections are no longer read and its hits wait.
	maxBacklog = 1 << 20
	// maxReplies bounds one client's replies that are expected from the lines or unread.
	maxReplies = 8 << 20
	// smallReply is the most that a reply is expected to take without counting against that.
	smallReply = 512
)

// outlet sends a client's replies, in request order.
type outlet struct {
	s       *Session
	largest int  // reply in the connection's backlog
	gone    bool // the client takes no more
}

// release moves the finished replies at the head of the queue to the output, and
// reports whether there were any.
func (o *outlet) release() (released bool) {
	s, q := o.s, &o.s.queue
	for q.head != nil && q.head.state == done && s.phase != ended {
		// safeguard: provisional-read
		if q.head.provisional && !s.who.tryRelease(q.head) {
			break
		}
		e := q.remove(nil)
		switch g := e.gather; {
		case g != nil:
			if g.replies, e.reply = append(g.replies, e.reply), nil; len(g.replies) == g.parts {
				o.put(s.inProtocol(g.merge(g.replies)))
			}
		case !e.silent:
			o.put(e.reply)
		}
		if p := e.private; p != nil && p.last == e {
			p.last = nil
		}
		s.hub.spare.keep(e)
		released = true
	}
	return released
}

// inProtocol converts a RESP3 reply, or none, for the client.
func (s *Session) inProtocol(reply []byte) []byte {
	if s.who.login.RESP3 || len(reply) == 0 {
		return reply
	}
	return resp.AppendRESP2(nil, reply, resp.ByType)
}

// put outputs a reply. It keeps a slice that is longer than wire.Large.
func (o *outlet) put(reply []byte) {
	s, h := o.s, o.s.hub
	if len(reply) <= wire.Large && len(h.out)+len(reply) <= wire.Large {
		h.out = append(h.out, reply...)
		return
	}
	if o.flush(); s.phase == ended || o.gone {
		return
	}
	o.largest = max(o.largest, len(reply)) // any one value may be larger than the limit
	wire.Send(s.conn, reply)
}

func (o *outlet) flush() {
	s, h := o.s, o.s.hub
	backlog := s.conn.Backlog()
	if backlog == 0 {
		o.largest = 0
	}
	if len(h.out) > 0 && !o.gone && s.phase != ended {
		s.conn.Write(h.out)
		s.meter.replied = true
	}
	if h.out = h.out[:0]; int64(backlog-o.largest) > h.env.Config.Limits.MaxOutputBuffer {
		s.abort("over limits.max-output-buffer")
	}
	if s.queue.head == nil && s.in.empty() {
		s.meter.finish()
	}
}

// room returns what has to be waited for, if anything, before a reply of that size may
// be asked for within a budget. Back-pressure is this wait: a line is always read.
func (o *outlet) room(e *request, size, budget int) wait {
	s, q := o.s, &o.s.queue
	coming, unread := q.expected+q.ready, s.conn.Backlog()+len(s.hub.out)
	if e == q.head {
		coming = q.expected // it is being sent again, and the replies behind it wait for its own
	}
	switch {
	case o.gone || coming+unread+size <= budget || coming+unread <= wire.Large:
		return notWaiting
	case coming > 0:
		return forRoom
	}
	s.conn.AwaitDrain()
	return forReader
}
