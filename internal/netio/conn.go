package netio

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/wire"
)

// peerKind is who is at the other end of a connection.
type peerKind uint8

const (
	clientPeer peerKind = iota // the connection was accepted or adopted
	serverPeer                 // it was dialled
)

// conn is the half of a connection that belongs to the callbacks, and the wire.Conn that a
// handler has. Its methods record what is wanted, and the endpoint hears of it when the
// callback ends.
type conn struct {
	// These do not change once the conn is in use.
	driver   *Driver
	peer     peerKind
	priority *priorityReader // nil unless it was dialled with wire.Target.Priority

	// These are under Driver.mu.
	status
	handler       wire.Handler // nil once it must not be called again
	quick         wire.Quick   // the same handler, if it is Quick
	endpoint      *endpoint    // nil until a dial has succeeded
	local, remote net.Addr
	written       queue      // what the running callback has written, or all callbacks during a dial
	changed       bool       // the conn is in Driver.changed
	cancelDial    func()     // nil for a client
	closeTimer    wire.Timer // nil until Close

	// These are shared with the endpoint.
	backlog atomic.Int64 // the bytes that have been queued and not sent, wherever they are
	gate    readGate
}

var _ wire.Conn = (*conn)(nil)

// Write implements wire.Conn.
func (c *conn) Write(p []byte) {
	if c.state != open || len(p) == 0 {
		return
	}
	c.written.write(p)
	c.backlog.Add(int64(len(p)))
	c.markChanged()
}

// Give implements wire.Conn.
func (c *conn) Give(p []byte, in *wire.Buffer) {
	if len(p) <= c.mostCopied() || !in.Holds(p) {
		c.Write(p)
		return
	}
	if c.state != open {
		return
	}
	c.written.push(newGivenChunk(p, in))
	c.backlog.Add(int64(len(p)))
	c.markChanged()
}

// mostCopied returns the size up to which given bytes are cheaper to copy than to keep apart.
func (c *conn) mostCopied() int {
	if c.endpoint != nil && c.endpoint.gatherer != nil {
		return wire.MinBuffer
	}
	return worthOwnSend
}

// Backlog implements wire.Conn.
func (c *conn) Backlog() int {
	if c.state == aborted {
		return 0
	}
	return int(c.backlog.Load())
}

// LocalAddr implements wire.Conn.
func (c *conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr implements wire.Conn.
func (c *conn) RemoteAddr() net.Addr { return c.remote }

// Acknowledged implements wire.Conn. It enters the kernel under Driver.mu, but is asked only
// after a dial has timed out.
func (c *conn) Acknowledged() bool {
	switch {
	case c.endpoint == nil:
		return false // it is still being dialled
	case c.state >= closing:
		return false // the loop may have closed the descriptor
	case c.endpoint.fd == noDescriptor:
		return true // the peer is in this process
	}
	return acknowledged(c.endpoint.fd)
}

// AwaitDrain implements wire.Conn.
func (c *conn) AwaitDrain() {
	c.awaitingDrain = true
	c.markChanged()
}

// SetReading implements wire.Conn. It does nothing to a priority connection, whose bytes every
// client would wait for.
func (c *conn) SetReading(on bool) {
	if c.priority != nil || c.input == inputEnded {
		return
	}
	c.input = inputPaused
	if on {
		c.input = inputWanted
	}
	c.markChanged()
}

// CloseWrite implements wire.Conn.
func (c *conn) CloseWrite() { c.moveTo(writeClosed) }

// Close implements wire.Conn.
func (c *conn) Close() {
	if c.state >= closing {
		return
	}
	mayGetInput := c.endpoint != nil && c.input != inputEnded
	if c.Backlog() == 0 && !mayGetInput {
		c.Abort() // there is nothing to wait for
		return
	}
	c.setHandler(nil)
	c.awaitingDrain = false
	c.moveTo(closing)
	c.awaitProgress(c.driver.Now())
}

// awaitProgress aborts a closing conn once its backlog has stood still for too long.
func (c *conn) awaitProgress(lastProgress time.Duration) {
	d := c.driver
	before := c.Backlog()
	c.closeTimer = d.After(d.closeTimeout/10, func() {
		switch {
		case c.Backlog() < before:
			c.awaitProgress(d.Now())
		case d.Now()-lastProgress < d.closeTimeout:
			c.awaitProgress(lastProgress)
		default:
			c.Abort()
		}
	})
}

// Abort implements wire.Conn. Every connection ends here, whatever the cause.
func (c *conn) Abort() {
	if c.state == aborted {
		return
	}
	c.setHandler(nil)
	c.written.drop()
	c.moveTo(aborted)
	if c.priority != nil {
		c.priority.leave() // before the loop can close the descriptor
	}
	if c.cancelDial != nil {
		c.cancelDial()
	}
	if c.closeTimer != nil {
		c.closeTimer.Stop()
	}
	delete(c.driver.conns, c)
}

// moveTo is the one place where the state changes. A move backwards does nothing.
func (c *conn) moveTo(next connState) {
	c.state = max(c.state, next)
	c.markChanged()
}

// markChanged has an update sent to the endpoint when the running callback ends.
func (c *conn) markChanged() {
	if !c.changed {
		c.changed = true
		c.driver.changed = append(c.driver.changed, c)
	}
}

// takeUpdate returns the update for the endpoint, which takes over the written bytes.
func (c *conn) takeUpdate() update {
	u := update{to: c.endpoint, status: c.status, bytes: c.written.head}
	c.written = queue{}
	return u
}

func (c *conn) setHandler(h wire.Handler) {
	c.handler = h
	c.quick, _ = h.(wire.Quick)
}

// attach gives the conn its endpoint. If the conn has been aborted, the first update closes it.
func (c *conn) attach(e *endpoint, local, remote net.Addr) {
	c.endpoint = e
	c.local = local
	c.remote = remote
	c.markChanged()
}

// isSendingLastBytes reports whether the conn is closed and has a backlog still.
func (c *conn) isSendingLastBytes() bool {
	return c.state == closing && c.Backlog() > 0
}

// receive gives the handler the outcome of a read: bytes, an error, both or neither.
func (c *conn) receive(p []byte, err error) {
	if len(p) > 0 && c.handler != nil {
		c.handler.Receive(p)
	}
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		c.endInput()
	default:
		c.abortAndTell(err)
	}
}

// endInput tells the handler that the peer has finished writing.
func (c *conn) endInput() {
	c.input = inputEnded
	c.markChanged()
	if c.handler != nil {
		c.handler.Ended(io.EOF)
	}
}

// drained answers AwaitDrain, unless more has been written since the endpoint found the backlog
// empty. The update that brought those bytes has then asked the endpoint again.
func (c *conn) drained() {
	if !c.awaitingDrain || c.handler == nil || c.Backlog() > 0 {
		return
	}
	c.awaitingDrain = false
	c.handler.Drained()
}

// fail ends the conn after an error that no read has met, such as a send's. The bytes that have
// arrived on a priority connection are delivered first, since they may be invalidations.
func (c *conn) fail(err error) {
	if c.priority != nil {
		c.priority.readArrived()
	}
	c.abortAndTell(err)
}

// abortAndTell aborts the conn, and tells its handler why.
func (c *conn) abortAndTell(err error) {
	handler := c.handler
	c.Abort()
	if handler != nil {
		handler.Ended(err)
	}
}
