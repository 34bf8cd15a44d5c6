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
	// ID counts the world's dials. Both ends have the same.
	ID int

	owner   *Machine // nil at the listening end until it is connected
	peer    *Conn
	out     *Pipe
	handler wire.Handler
	answers []byte

	dialled, connected bool
	paused             bool // by SetReading
	awaitsDrain        bool
	closed, aborted    bool
}

func newPair(dialler *Machine, id int) *Conn {
	a, b := &Conn{ID: id, owner: dialler, dialled: true}, &Conn{ID: id}
	a.peer, b.peer = b, a
	a.out, b.out = &Pipe{from: a, to: b, dialler: dialler}, &Pipe{from: b, to: a, dialler: dialler}
	return a
}

func (c *Conn) connect(listener *Machine) {
	c.peer.owner, c.connected, c.peer.connected = listener, true, true
	c.out.touch()
	c.offerDrain()
}

// Machine returns the machine at this end, which is nil if a dial has yet to reach it.
func (c *Conn) Machine() *Machine { return c.owner }

// Peer returns the other end.
func (c *Conn) Peer() *Conn { return c.peer }

// Out returns the direction that leads away from this end.
func (c *Conn) Out() *Pipe { return c.out }

// In returns the direction that leads to this end.
func (c *Conn) In() *Pipe { return c.peer.out }

// Cut breaks the connection at a random byte of what is under way, in each direction.
// Each end learns of it when that byte arrives, and at the earliest after the silence.
// What is held is lost, and the news is held in its place.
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
		c.out.touch()
	}
}

// Give implements wire.Conn.
func (c *Conn) Give(p []byte) { c.Write(p) }

// Backlog implements wire.Conn.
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

// Acknowledged implements wire.Conn. A frozen process's host acknowledges.
func (c *Conn) Acknowledged() bool {
	return c.connected && c.out.dialler.rejoin <= c.owner.world.now
}

// AwaitDrain implements wire.Conn.
func (c *Conn) AwaitDrain() {
	c.awaitsDrain = true
	c.offerDrain()
}

func (c *Conn) offerDrain() {
	if !c.awaitsDrain || c.Backlog() > 0 {
		return
	}
	c.owner.After(0, func() {
		if c.awaitsDrain && !c.closed && c.Backlog() == 0 {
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
	c.SetReading(true) // what arrives from now on is answered with a reset
	c.closed = true
}

// Abort implements wire.Conn.
func (c *Conn) Abort() {
	if !c.closed {
		c.out.truncate(c.out.written() - c.Backlog())
		c.out.touch() // an end that was already under way has to be sent again
		c.Close()
		c.aborted = true
	}
}

func (c *Conn) fail(err error) {
	if !c.closed {
		c.Abort()
		c.handler.Ended(err)
	}
}

// receive hands over bytes as a driver does.
func (c *Conn) receive(p []byte) {
	if c.closed {
		c.out.reset(syscall.EPIPE)
		return
	}
	if quick, ok := c.handler.(wire.Quick); ok {
		var taken int
		if taken, c.answers = quick.Answer(p, c.answers[:0]); len(c.answers) > 0 {
			c.Write(c.answers)
		}
		p = p[taken:]
	}
	if len(p) > 0 {
		c.handler.Receive(p)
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
