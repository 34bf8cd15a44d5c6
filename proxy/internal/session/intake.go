package session

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// maxLineRequest is the largest request that goes on a line. It is below the
	// lowest limit at which any Redis would close the connection.
	maxLineRequest = 512 << 10
	// maxQueuedBytes bounds one client's unanswered requests.
	maxQueuedBytes = 4 << 20
	// maxUnparsed is how much is read from a client whose queue is full.
	maxUnparsed = 256 << 10
)

var (
	nearsideSpec = specOf("NEARSIDE")
	execSpec     = specOf("EXEC")
	multiSpec    = specOf("MULTI")
)

func specOf(name string) *command.Spec { return command.Lookup([][]byte{[]byte(name)}) }

// intake turns a client's bytes into requests in its queue.
type intake struct {
	s       *Session
	box     wire.Inbox
	parser  resp.Parser
	batch   uint64 // counts the client's round trips; a request carries its own
	full    bool   // the queue takes no more
	stuck   bool   // a request in the queue stands for bytes that did not parse
	lenient bool   // Redis is down, so the next request is not held to the limits before AUTH
	paused  bool
	eof     bool
}

func (in *intake) empty() bool { return len(in.box.Bytes()) == 0 }

func (in *intake) add(p []byte) {
	if in.empty() && in.s.meter.begin() {
		in.batch++
	}
	in.box.Add(p, in.parser.Need())
}

// parse fills the queue. Until Redis has accepted the client, its limits for before AUTH apply.
func (in *intake) parse() {
	s, limits := in.s, &in.s.hub.env.Config.Limits
	in.parser.MaxSize = limits.MaxRequestSize
	for in.full = false; !in.empty() && !in.stuck; {
		in.full = s.queue.count >= limits.MaxInFlight || s.queue.requested >= maxQueuedBytes
		if in.full && in.eof && s.privates.popping() {
			in.full = false // the rest has to be on the pop's connection before that is half-closed
		}
		if in.full {
			break
		}
		in.parser.Unauthenticated = s.who.locked || (s.phase == greeting && !in.lenient)
		n, err := in.parser.Next(in.box.Bytes())
		if err != nil {
			e := s.newRequest(nearsideSpec, nil)
			e.malformed, in.stuck = true, true
			s.queue.push(e)
		}
		if n == 0 {
			break
		}
		in.lenient = false
		room := cap(in.box.Bytes())
		if taken := in.box.Take(n); len(in.parser.Args) > 0 {
			e := s.hub.spare.request()
			if raw := in.parser.Raw; &raw[0] == &taken[0] {
				e.raw = in.box.Append(e.raw, raw)
				for _, arg := range in.parser.Args { // which lie in the copy as they do in the inbox
					e.args = append(e.args, e.raw[room-cap(arg):][:len(arg)])
				}
			} else {
				e.raw = append(e.raw, raw...)
			}
			s.queue.push(e.init(s, command.Lookup(in.parser.Args)))
		}
	}
	in.forget()
}

// forget drops the parser's view of the latest request, which would pin its buffer.
func (in *intake) forget() {
	if clear(in.parser.Args); cap(in.parser.Args) > 32 {
		in.parser.Args = nil
	}
	in.parser.Raw = nil
}

// retry parses again what was refused, under the limits that apply now. It returns the
// error if there still is one.
func (in *intake) retry() error {
	in.stuck, in.parser.Unauthenticated = false, in.s.who.locked
	parser := in.parser
	_, err := parser.Next(in.box.Bytes())
	return err
}

// throttle stops reading from a client that is far ahead of Redis. One that waits for
// itself, or for good, has to be read: it may send a whole pipeline before it reads, or leave.
func (in *intake) throttle() {
	s := in.s
	ahead := (in.full || in.stuck) && len(in.box.Bytes()) > maxUnparsed
	pause := ahead && s.conn.Backlog() < maxBacklog/2 && !s.privates.blocked()
	if pause != in.paused {
		in.paused = pause
		s.conn.SetReading(!pause)
	}
	if ahead && int64(len(in.box.Bytes())) > s.hub.env.Config.Limits.MaxRequestSize+maxUnparsed && !pause {
		s.abort("over limits.max-request-size behind a blocking command, or without reading its replies")
	}
}
