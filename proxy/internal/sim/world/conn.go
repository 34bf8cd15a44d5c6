package world

import (
	"io"
	"net"
	"syscall"
	"time"

	"github.com/nearside/nearside/internal/wire"
)

// Conn is one end of a connection, and a wire.Conn.
type Conn struct {
	// ID numbers the connection among the world's dials. Both ends have the same.
	ID int

	owner   *Machine // nil at the listening end until it is connected
	peer    *Conn
	out     *Pipe
	handler wire.Handler // nil at the listening end until it is accepted
	answers []byte       // the buffer for a wire.Quick handler's replies

	state       connState
	dialled     bool // this is the end that dialled
	connected   bool // the dial has reached a listener, which it may do after Close
	paused      bool // SetReading has turned reading off
	awaitsDrain bool // the handler is to be told when the backlog is gone
}

// connState says what a Conn's own handler has done with it. An open Conn moves to one of the other states,
// and stays there.
type connState uint8

const (
	open    connState = iota
	closed            // what was written is still delivered
	aborted           // the backlog is dropped, and a dial that is under way never connects
)

// newPair returns the dialling end of a new connection.
func newPair(dialler *Machine, id int) *Conn {
	near := &Conn{ID: id, owner: dialler, dialled: true}
	far := &Conn{ID: id, peer: near}
	near.peer = far
	near.out = &Pipe{from: near, to: far, dialler: dialler}
	far.out = &Pipe{from: far, to: near, dialler: dialler}
	return near
}

// connect completes a dial, and sends what was written while it was under way.
func (c *Conn) connect(listener *Machine) {
	c.connected = true
	c.peer.connected = true
	c.peer.owner = listener
	c.out.markUnsent()
	c.offerDrain()
}

func (c *Conn) isClosed() bool { return c.state != open }

// isClosedAtBothEnds counts a far end that was never accepted as closed.
func (c *Conn) isClosedAtBothEnds() bool {
	return c.isClosed() && (c.peer.handler == nil || c.peer.isClosed())
}

// Machine returns the machine at this end, which is nil if a dial has yet to reach it.
func (c *Conn) Machine() *Machine { return c.owner }

// Peer returns the other end.
func (c *Conn) Peer() *Conn { return c.peer }

// Out returns the direction that leads away from this end.
func (c *Conn) Out() *Pipe { return c.out }

// In returns the direction that leads to this end.
func (c *Conn) In() *Pipe { return c.peer.out }

// Cut breaks the connection at a random byte of what is under way, in each direction. Each end gets a reset
// when that byte arrives, but not before the silence has passed. A pipe that is held loses all of its unread
// bytes, and holds the reset in their place.
func (c *Conn) Cut(silence time.Duration) {
	if c.connected {
		c.out.cut(silence)
		c.peer.out.cut(silence)
	}
}

// Write implements wire.Conn.
func (c *Conn) Write(p []byte) {
	if c.out.end == nil {
		c.out.bytes = append(c.out.bytes, p...)
		c.out.markUnsent()
	}
}

// Give implements wire.Conn.
func (c *Conn) Give(p []byte, _ *wire.Buffer) { c.Write(p) }

// Backlog implements wire.Conn. The link's window stands for the kernel's buffers, so only the unread bytes
// beyond it count.
func (c *Conn) Backlog() int {
	unread := len(c.out.Unread())
	if !c.connected {
		return unread
	}
	if window := c.out.dialler.Link.Window; window > 0 {
		return max(unread-window, 0)
	}
	return 0
}

// Acknowledged implements wire.Conn. Only a partition stops acknowledgements, since the kernel sends them for
// a frozen process.
func (c *Conn) Acknowledged() bool {
	return c.connected && c.out.dialler.partitionedUntil <= c.owner.world.now
}

// AwaitDrain implements wire.Conn.
func (c *Conn) AwaitDrain() {
	c.awaitsDrain = true
	c.offerDrain()
}

// offerDrain calls the handler's Drained in a callback of its own, if it waits for that and the backlog is gone.
func (c *Conn) offerDrain() {
	if !c.awaitsDrain || c.Backlog() > 0 {
		return
	}
	c.owner.After(0, func() {
		if c.awaitsDrain && !c.isClosed() && c.Backlog() == 0 {
			c.awaitsDrain = false
			c.handler.Drained()
		}
	})
}

// SetReading implements wire.Conn.
func (c *Conn) SetReading(on bool) {
	if c.paused && on {
		c.In().wake(0)
	}
	c.paused = !on
}

// CloseWrite implements wire.Conn.
func (c *Conn) CloseWrite() { c.out.finish(io.EOF) }

// Close implements wire.Conn.
func (c *Conn) Close() {
	c.CloseWrite()
	c.SetReading(true) // so that whatever still arrives is answered with a reset
	if c.state == open {
		c.state = closed
	}
}

// Abort implements wire.Conn.
func (c *Conn) Abort() {
	if c.isClosed() {
		return
	}
	c.out.truncate(c.out.written() - c.Backlog())
	c.out.markUnsent() // an end of the stream that was already under way has to be sent again
	c.Close()
	c.state = aborted
}

// fail aborts the connection and tells its handler why, unless the handler has closed it.
func (c *Conn) fail(err error) {
	if !c.isClosed() {
		c.Abort()
		c.handler.Ended(err)
	}
}

// receive passes bytes to the handler as a real driver does: a wire.Quick handler is first asked to answer
// them on the spot.
func (c *Conn) receive(data []byte) {
	if c.isClosed() {
		c.out.reset(syscall.EPIPE)
		return
	}
	if quick, ok := c.handler.(wire.Quick); ok {
		var taken int
		taken, c.answers = quick.AnswerHits(data, c.answers[:0])
		if len(c.answers) > 0 {
			c.Write(c.answers)
		}
		data = data[taken:]
	}
	if len(data) > 0 {
		c.handler.Receive(data)
	}
}

// LocalAddr implements wire.Conn.
func (c *Conn) LocalAddr() net.Addr {
	switch {
	case !c.connected:
		return nil
	case c.dialled:
		return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 10000 + c.ID%50000}
	}
	return &net.TCPAddr{IP: net.IPv4(10, 0, 0, c.owner.IP), Port: 6379}
}

// RemoteAddr implements wire.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.peer.LocalAddr() }
