package sim

import (
	"fmt"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// endpoint is a way for clients to reach Redis: through one proxy, or directly.
type endpoint struct {
	clients *world.Machine // on which those clients run
	address string
	checker *check.Proxy
}

// dial connects a new client.
func (e *endpoint) dial() *client {
	c := &client{onFrame: func(resp.Reply) {}, onClose: func() {}}
	c.conn = e.clients.Dial(wire.Target{Network: "tcp", Addr: e.address}, c).(*world.Conn)
	c.Session = e.checker.NewSession(fmt.Sprint("#", c.conn.ID))
	return c
}

// client is one connection of an application, and its wire.Handler. Each of its replies is checked. Its
// methods are for use in a callback of its machine.
type client struct {
	*check.Session
	conn *world.Conn
	// onFrame is called for each frame, after it has been checked. The frame is valid during the call.
	onFrame func(resp.Reply)
	// onClose is called once, whichever end has closed.
	onClose func()

	state   clientState
	in      []byte // the start of a frame that has not arrived whole
	scanner resp.Scanner
}

// clientState only moves forward, and may skip clientHalfClosed.
type clientState uint8

const (
	clientOpen       clientState = iota
	clientHalfClosed             // it sends no more, but takes its replies
	clientClosed
)

func (c *client) isClosed() bool { return c.state == clientClosed }

func (c *client) send(request []byte) {
	c.Sent(request)
	c.conn.Write(request)
}

func (c *client) halfClose() {
	c.state = clientHalfClosed
	c.conn.CloseWrite()
}

func (c *client) close() {
	if c.isClosed() {
		return
	}
	c.state = clientClosed
	c.Closed()
	c.conn.Close()
	c.onClose()
}

func (c *client) Receive(data []byte) {
	c.in = append(c.in, data...)
	rest := c.in
	for !c.isClosed() {
		n, err := c.scanner.Next(rest)
		if err != nil {
			c.ReceivedMalformed(rest, err)
		}
		if n == 0 {
			break
		}
		frame := rest[:n]
		rest = rest[n:]
		usable := c.Received(frame)
		c.onFrame(frame)
		if !usable {
			c.close()
		}
	}
	kept := copy(c.in, rest)
	c.in = c.in[:kept]
}

func (c *client) Drained() {}

func (c *client) Ended(error) {
	expected := c.state == clientHalfClosed && c.Waiting() == 0
	if !expected {
		c.Disconnected()
	}
	c.close()
}
