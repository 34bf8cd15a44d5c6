package model

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// client is one connection's state, and its wire.Handler.
type client struct {
	server  *Server
	conn    wire.Conn // nil for Server.Do
	id      int
	parser  resp.Parser
	in      []byte
	unsent  []byte
	delayed bool // nothing is sent until a second reply is due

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
	wait *wait // the BLPOP that it is blocked in

	quitting, gone bool
}

func (c *client) reset() {
	anyone := c.server.users["default"]
	c.user, c.loggedIn = anyone.Name, anyone.on && anyone.noPass
	c.db, c.name, c.resp3, c.tracking, c.channels = 0, "", false, false, nil
	c.asking = false
	c.endTransaction()
}

func (c *client) Receive(p []byte) {
	if !c.gone {
		c.in = append(c.in, p...)
		c.resume()
	}
}

func (c *client) Drained() {}

func (c *client) Ended(error) { c.close() }

// resume runs the requests that have arrived, until one blocks.
func (c *client) resume() {
	taken := 0
	for c.wait == nil && !c.gone {
		c.parser.Unauthenticated = !c.loggedIn
		n, err := c.parser.Next(c.in[taken:])
		if err != nil {
			c.unsent = resp.AppendError(c.unsent, "ERR "+err.Error())
			c.close()
		}
		if n == 0 {
			break
		}
		if taken += n; len(c.parser.Args) > 0 {
			c.handle(c.parser.Args, c.parser.Raw)
		}
	}
	c.in = c.in[:copy(c.in, c.in[taken:])]
	c.send()
}

func (c *client) handle(args [][]byte, raw []byte) {
	s := c.server
	s.takeInbound()
	s.current = c
	cmd, refusal := s.lookUp(args)
	if refusal == "" {
		refusal = c.refusal(cmd, args)
	}
	isExec := cmd != nil && cmd.name == "exec"
	if refusal != "" && isExec {
		refusal = "EXECABORT Transaction discarded because of: " + strings.TrimPrefix(refusal, "ERR ")
	}
	if refusal == "" {
		refusal = c.misdirection(cmd, args)
	}
	switch {
	case refusal != "" && isExec:
		c.endTransaction()
		c.fail(refusal)
	case refusal != "":
		c.refused = c.inMulti
		c.fail(refusal)
	case c.inMulti && !cmd.is(immediate):
		c.enqueue(raw)
	default:
		c.call(cmd, args)
		c.observe(cmd, args, raw)
	}
	asked := cmd != nil && cmd.name == "asking"
	if !asked && !c.inMulti {
		c.asking = false
	}
	if c.wait == nil {
		c.endReply(args)
	} else {
		c.deliver()
	}
	if c.quitting {
		c.close()
	}
	s.serveBlocked()
}

// observe tells the observer of a request that has just been called.
func (c *client) observe(cmd *command, args [][]byte, raw []byte) {
	s := c.server
	switch {
	case s.Observer == nil, cmd.is(reads):
	case c.wait != nil: // it is reported when it wakes
	case cmd.name == "eval" && string(args[1]) != Script:
	case cmd.is(writes | acts):
		c.report(raw)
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
			if !c.gone {
				c.send()
			}
		})
	}
	c.fail("ERR a second reply")
	c.deliver()
}

// refusal returns the error that keeps a known command from running or being queued.
func (c *client) refusal(cmd *command, args [][]byte) string {
	s := c.server
	if !cmd.is(anonymous) {
		if anyone := s.users["default"]; !c.loggedIn && (!anyone.on || !anyone.noPass) {
			return "NOAUTH Authentication required."
		}
		if refusal := s.users[c.user].refusal(cmd, args); refusal != "" {
			return refusal
		}
	}
	switch {
	case s.replica && cmd.is(writes):
		return readOnly
	case len(c.channels) > 0 && !c.resp3 && !cmd.is(subscribed):
		return fmt.Sprintf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context", cmd.name)
	case s.Busy && !cmd.is(anonymous|whileBusy):
		return "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
	}
	return ""
}

func (c *client) call(cmd *command, args [][]byte) {
	cmd.run(c, args)
	c.server.calls[cmd.index]++
	c.noteProbe(cmd, args)
	if c.tracking && !c.optIn && cmd.is(reads) {
		for key := range cmd.keys(args) {
			c.server.track(c, key)
		}
	}
}

func (c *client) noteProbe(cmd *command, args [][]byte) {
	switch cmd.name {
	case "pttl", "hpttl":
		c.probed = append(c.probed, string(args[1]))
	case "asking":
	default:
		c.probed = c.probed[:0]
	}
}

func (c *client) report(request []byte) {
	if s := c.server; s.Observer != nil {
		s.Observer.Ran(s, Call{request, s.out, c.user, c.db})
	}
}

// deliver ends a command: its reply goes out, and then the client's own invalidations.
func (c *client) deliver() {
	s := c.server
	c.unsent = append(append(c.unsent, s.out...), s.own...)
	s.current, s.out, s.own = nil, s.out[:0], s.own[:0]
}

func (c *client) send() {
	if c.conn != nil && len(c.unsent) > 0 && !c.delayed {
		c.conn.Write(c.unsent)
		c.unsent = c.unsent[:0]
	}
}

func (c *client) close() {
	c.delayed = false
	c.send()
	if c.conn != nil {
		c.conn.Close()
	}
	c.forget()
}

func (c *client) forget() {
	c.gone = true
	c.endTransaction()
	c.unblock()
	c.server.clients = without(c.server.clients, c)
}

func without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(all, func(other T) bool { return other == one })
}

func is(arg []byte, word string) bool { return bytes.EqualFold(arg, []byte(word)) }
