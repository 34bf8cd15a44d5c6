package model

import (
	"bytes"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// client is one connection's state, and its wire.Handler. The commands are its methods.
type client struct {
	server *Server
	conn   wire.Conn // nil for Server.Do
	id     int
	parser resp.Parser
	in     []byte // the requests that have yet to run
	unsent []byte // whole replies and pushes

	delayed  bool // nothing is sent until a second reply is due
	quitting bool // it closes behind the running command's reply
	closed   bool

	// What its commands have set.
	user     string
	loggedIn bool
	db       int
	name     string
	resp3    bool
	tracking bool
	optIn    bool // no read is tracked, since the model has no CLIENT CACHING
	asking   bool // ASKING has let its next command, or transaction, into a slot that is being imported
	channels []string
	probed   []string // the keys whose TTLs it has asked for since its last other command
	transaction
	blockedPop *blockedPop // nil unless it is blocked
}

// reset gives the client the state of a new connection.
func (c *client) reset() {
	c.user = "default"
	c.loggedIn = c.server.needsNoLogin()
	c.db = 0
	c.name = ""
	c.resp3 = false
	c.tracking = false
	c.asking = false
	c.channels = nil
	c.endTransaction()
}

func (c *client) Receive(p []byte) {
	if !c.closed {
		c.in = append(c.in, p...)
		c.resume()
	}
}

func (c *client) Drained() {}

func (c *client) Ended(error) { c.close() }

// resume runs the requests that have arrived, until one blocks.
func (c *client) resume() {
	taken := 0
	for c.blockedPop == nil && !c.closed {
		c.parser.Unauthenticated = !c.loggedIn
		n, err := c.parser.Next(c.in[taken:])
		if err != nil {
			c.unsent = resp.AppendError(c.unsent, "ERR "+err.Error())
			c.close()
		}
		if n == 0 {
			break
		}
		taken += n
		if len(c.parser.Args) > 0 {
			c.handle(c.parser.Args, c.parser.Raw)
		}
	}
	kept := copy(c.in, c.in[taken:])
	c.in = c.in[:kept]
	c.send()
}

// handle refuses, queues or runs one request, as Redis's processCommand does.
func (c *client) handle(args [][]byte, raw []byte) {
	s := c.server
	s.takeInbound()
	s.current = c
	cmd, refusal := c.admit(args)
	switch {
	case refusal != "" && cmd.isNamed("exec"):
		c.endTransaction()
		c.replyError(refusal)
	case refusal != "":
		c.queueFailed = c.inMulti
		c.replyError(refusal)
	case c.inMulti && !cmd.has(notQueued):
		c.enqueue(raw)
	default:
		c.call(cmd, args)
		c.observe(cmd, args, raw)
	}
	if !cmd.isNamed("asking") && !c.inMulti {
		c.asking = false
	}
	if c.blockedPop == nil {
		c.endReply(args)
	} else {
		c.deliver() // there is no reply yet, but there may be invalidations
	}
	if c.quitting {
		c.close()
	}
	s.serveBlocked()
}

// admit returns a request's command, which is nil if it is unknown, and the error that keeps it from running or
// being queued, or "".
func (c *client) admit(args [][]byte) (cmd *command, refusal string) {
	cmd, refusal = c.server.lookUp(args)
	if refusal == "" {
		refusal = c.refusal(cmd, args)
	}
	switch {
	case refusal == "":
		return cmd, c.clusterRefusal(cmd, args)
	case cmd.isNamed("exec"):
		return cmd, execRefused + strings.TrimPrefix(refusal, "ERR ")
	}
	return cmd, refusal
}

// observe tells the observer of a request that has just been called.
func (c *client) observe(cmd *command, args [][]byte, raw []byte) {
	s := c.server
	switch {
	case s.Observer == nil, cmd.has(reads):
		// A read's reply is checked against the history, and not against its call.
	case c.blockedPop != nil:
		// It is reported when it wakes.
	case cmd.name == "eval" && string(args[1]) != Script:
		// The model cannot run it, so it has changed nothing.
	case cmd.has(writes | hasEffect):
		c.reportRan(raw)
	default:
		s.Observer.Served(s, raw)
	}
}

// endReply delivers a request's reply, and a second one if the server is to give that.
func (c *client) endReply(args [][]byte) {
	s := c.server
	if s.AnswersTwice == nil || !s.AnswersTwice(args) {
		c.deliver()
		return
	}
	if s.SecondReplyDelay > 0 {
		c.unsent = append(c.unsent, s.out...)
		s.out = s.out[:0]
		c.send()
		c.delayed = true
		s.host.After(s.SecondReplyDelay, func() {
			c.delayed = false
			if !c.closed {
				c.send()
			}
		})
	}
	c.replyError("ERR a second reply")
	c.deliver()
}

// refusal returns the error that the state of the client or of its server gives a known command, or "". The
// checks come in Redis's order.
func (c *client) refusal(cmd *command, args [][]byte) string {
	s := c.server
	if !cmd.has(anonymous) {
		if !c.loggedIn && !s.needsNoLogin() {
			return "NOAUTH Authentication required."
		}
		if refusal := s.users[c.user].refusal(cmd, args); refusal != "" {
			return refusal
		}
	}
	switch {
	case s.replica && cmd.has(writes):
		return readOnly
	case c.isRESP2Subscriber() && !cmd.has(subscribed):
		return "ERR Can't execute '" + cmd.name +
			"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"
	case s.Busy && !cmd.has(anonymous|whileBusy):
		return "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
	}
	return ""
}

func (c *client) isRESP2Subscriber() bool { return len(c.channels) > 0 && !c.resp3 }

// call runs a command that has been admitted, counts it, and tracks the keys that it has read.
func (c *client) call(cmd *command, args [][]byte) {
	cmd.run(c, args)
	c.server.calls[cmd.index]++
	c.noteProbe(cmd, args)
	if c.tracking && !c.optIn && cmd.has(reads) {
		for key := range cmd.keys(args) {
			c.server.track(c, key)
		}
	}
}

// noteProbe keeps the list for Server.IsProbed.
func (c *client) noteProbe(cmd *command, args [][]byte) {
	switch cmd.name {
	case "pttl", "hpttl":
		c.probed = append(c.probed, string(args[1]))
	case "asking":
	default:
		c.probed = c.probed[:0]
	}
}

// reportRan tells the observer of a call whose reply has just been written.
func (c *client) reportRan(request []byte) {
	s := c.server
	if s.Observer != nil {
		s.Observer.Ran(s, Call{Request: request, Reply: s.out, User: c.user, DB: c.db})
	}
}

// deliver ends a command: its reply goes out, and then the client's own invalidations.
func (c *client) deliver() {
	s := c.server
	c.unsent = append(c.unsent, s.out...)
	c.unsent = append(c.unsent, s.ownPushes...)
	s.current = nil
	s.out = s.out[:0]
	s.ownPushes = s.ownPushes[:0]
}

// send writes what is ready to the connection.
func (c *client) send() {
	if c.conn != nil && len(c.unsent) > 0 && !c.delayed {
		c.conn.Write(c.unsent)
		c.unsent = c.unsent[:0]
	}
}

// close sends what is left, and closes the connection.
func (c *client) close() {
	c.delayed = false
	c.send()
	if c.conn != nil {
		c.conn.Close()
	}
	c.remove()
}

// remove takes the client out of the server, and does not touch its connection.
func (c *client) remove() {
	c.closed = true
	c.endTransaction()
	c.unblock()
	c.server.clients = without(c.server.clients, c)
}

// without removes an item from a list, in place.
func without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(all, func(other T) bool { return other == one })
}

// isWord reports whether an argument is a word, in any case.
func isWord(arg []byte, word string) bool { return bytes.EqualFold(arg, []byte(word)) }
