package proxy

import (
	"bytes"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
	"github.com/nearside/nearside/upstream"
)

const (
	// maxBytesInFlight bounds one client's unanswered requests on the lines.
	maxBytesInFlight = 4 << 20
	// maxRepliesInFlight bounds their replies, as far as the earlier ones foretell
	// them: a line delivers whether or not the client reads.
	maxRepliesInFlight = 16 << 20
	firstReplySize     = 64 << 10 // the guess for a new client
	maxSpareSlots      = 256
)

// output puts a client's replies in request order.
type output struct {
	head, tail *slot // the commands whose replies have not gone out
	commands   int   // in those slots
	requested  int   // bytes of their requests
	unsettled  int   // slots that are waiting or sent
	replySize  int   // the largest recent reply, fading with each smaller one
	retries    int   // slots that have to be sent again
	retrying   bool
	spareSlots []*slot

	out      []byte // replies for the next write
	scratch  []byte
	largest  int64 // reply in the socket's backlog
	flushDue bool  // a line's reader will call Flush
	hits     uint64
	writes   uint64
}

// newSlot appends a slot for one command.
func (s *session) newSlot(g *gather) *slot {
	var sl *slot
	if n := len(s.spareSlots); n > 0 {
		sl, s.spareSlots = s.spareSlots[n-1], s.spareSlots[:n-1]
	} else {
		sl = new(slot)
	}
	sl.session, sl.commands, sl.gather, sl.resp3 = s, 1, g, s.login.RESP3 || g != nil
	if s.head == nil {
		s.head = sl
	} else {
		s.tail.next = sl
	}
	s.tail = sl
	s.commands++
	return sl
}

func (s *session) recycle(sl *slot) {
	if len(s.spareSlots) < maxSpareSlots && cap(sl.request)+cap(sl.reply) <= socket.Large/8 {
		*sl = slot{request: sl.request[:0], reply: sl.reply[:0]}
		s.spareSlots = append(s.spareSlots, sl)
	}
}

// answer gives the command in hand a reply that is ready.
func (s *session) answer(reply []byte) { s.answerPart(nil, reply) }

func (s *session) answerPart(g *gather, reply []byte) {
	s.sendRun()
	sl := s.newSlot(g)
	sl.state, sl.reply = done, keepOrAppend(sl.reply, reply)
	s.release()
}

// keepOrAppend appends a lent reply, but takes a large one as it is.
func keepOrAppend(dst, reply []byte) []byte {
	if len(dst) == 0 && len(reply) > socket.Large {
		return reply[:len(reply):len(reply)]
	}
	return append(dst, reply...)
}

// keep returns bytes from an Inbox in a form that outlasts the next read.
func keep(lent []byte) []byte {
	if len(lent) > socket.Large {
		return lent
	}
	return bytes.Clone(lent)
}

// release moves the finished replies at the head of the queue to the output.
func (s *session) release() {
	for sl := s.head; sl != nil && (sl.state == done || sl.state == lost); sl = s.head {
		s.head = sl.next
		s.commands -= sl.commands
		s.requested -= len(sl.request)
		s.replySize = max(len(sl.reply), s.replySize-s.replySize/16)
		switch {
		case sl.gather != nil && sl.state == done:
			s.emit(s.inProtocol(sl.gather.add(sl.reply)))
		case !sl.silent:
			s.emit(sl.reply)
		}
		if sl.state == lost {
			s.drop("the outcome of its write is unknown")
			return
		}
		s.recycle(sl)
	}
	s.retryIfDue()
}

// inProtocol converts a RESP3 reply, or none, for the client.
func (s *session) inProtocol(reply []byte) []byte {
	if s.login.RESP3 || len(reply) == 0 {
		return reply
	}
	return resp.AppendRESP2(nil, reply, resp.ByType)
}

// emit outputs a reply from a source that cannot wait for a slow client.
func (s *session) emit(reply []byte) {
	backlog := s.conn.Backlog()
	if backlog == 0 {
		s.largest = 0
	}
	// Any one value may be larger than the limit.
	if s.largest = max(s.largest, int64(len(reply))); backlog-s.largest > s.cfg.Limits.MaxOutputBuffer {
		s.drop("over limits.max-output-buffer")
		s.conn.Close()
	}
	s.put(reply)
}

// put outputs bytes. It keeps a slice that is longer than socket.Large.
func (s *session) put(reply []byte) {
	switch {
	case s.phase == ended:
	case len(reply) > socket.Large:
		s.write()
		s.conn.Give(reply)
	default:
		if s.out = append(s.out, reply...); len(s.out) > socket.Large {
			s.write()
		}
	}
}

// flush sends off everything that was held back for batching.
func (s *session) flush() {
	s.sendRun()
	s.write()
}

func (s *session) write() {
	if s.hits > 0 {
		s.srv.counters.hits.Add(s.hits)
	}
	if s.writes > 0 {
		s.srv.counters.writes.Add(s.writes)
	}
	if len(s.out) > 0 && s.phase != ended {
		s.conn.Write(s.out)
	}
	if s.hits, s.writes, s.out = 0, 0, s.out[:0]; cap(s.out) > 32*socket.Large {
		s.out = nil
	}
}

// completed is the last step of each completion on a line's reader. It returns
// the session if the reader has yet to be told to flush it.
func (s *session) completed() upstream.Flusher {
	s.release()
	if s.flushDue {
		return nil
	}
	s.flushDue = true
	return s
}

// Flush implements upstream.Flusher.
func (s *session) Flush() {
	s.mu.Lock()
	defer s.unlock()
	s.flushDue = false
	s.flush()
	s.changed.Broadcast()
}
