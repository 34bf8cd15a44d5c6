package sim

import (
	"fmt"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// client is one connection of an application, whose every reply is judged.
type client struct {
	*check.Session
	stage *stage
	conn  *world.Conn
	// heard is called for each frame, and with nil when the connection is over.
	heard func(resp.Reply)

	in         []byte
	scanner    resp.Scanner
	halfClosed bool
	closed     bool
}

// dial and a client's methods are for use in a callback of the entrance's machine.
func (st *stage) dial(e *entrance, heard func(resp.Reply)) *client {
	c := &client{stage: st, heard: heard}
	c.conn = e.clients.Dial(wire.Target{Network: "tcp", Addr: e.address}, c).(*world.Conn)
	c.Session = e.judge.NewSession(fmt.Sprint("#", c.conn.ID))
	return c
}

func (c *client) send(request []byte) {
	c.Sent(request)
	c.conn.Write(request)
}

func (c *client) halfClose() {
	c.halfClosed = true
	c.conn.CloseWrite()
}

func (c *client) close() {
	if !c.closed {
		c.closed = true
		c.Closed()
		c.conn.Close()
		c.heard(nil)
	}
}

func (c *client) Receive(p []byte) {
	c.in = append(c.in, p...)
	rest := c.in
	for !c.closed {
		n, err := c.scanner.Next(rest)
		if err != nil {
			c.ReceivedMalformed(rest, err)
		}
		if n == 0 {
			break
		}
		usable := c.Received(rest[:n])
		if c.heard(rest[:n]); !usable {
			c.close()
		}
		rest = rest[n:]
	}
	c.in = c.in[:copy(c.in, rest)]
}

func (c *client) Drained() {}

func (c *client) Ended(error) {
	if !c.halfClosed || c.Waiting() > 0 {
		c.Disconnected()
	}
	c.close()
}
