package netio

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/nearside/nearside/internal/wire"
)

// link moves a conn's bytes: a socket of a loop, a stream or a pipe. No method waits
// for the peer, and any may be called after close.
type link interface {
	// send takes what it can of p.
	send(p []byte) (int, error)
	// stall follows a short send. The link calls pump until that returns true.
	stall(t *turn)
	// watch starts or stops reading, as wantsInput now says.
	watch(t *turn)
	closeWrite()
	close()
	acknowledged() bool
	// dup returns a new descriptor for a plain socket.
	dup() (int, error)
}

// socketLink is a link that has a socket.
type socketLink interface {
	link
	// number returns the socket's descriptor, which is valid until close.
	number() int
}

// side is who is at the other end of a conn.
type side uint8

const (
	clientSide side = iota // it was accepted or adopted
	serverSide             // it was dialled
)

// phase is how far a conn has gone. It only moves forward, and may skip.
type phase uint8

const (
	open     phase = iota
	closing        // Close: the backlog leaves, and input is dropped until the peer closes too
	killed         // the next flush closes the link
	released       // it has
)

// conn is the wire.Conn of every link.
type conn struct {
	d *Driver

	// These are set before the conn has a link.
	side     side
	priority *priorityReader // nil unless it was dialled with wire.Target.Priority

	// Under Driver.mu.
	handler       wire.Handler // nil once it must not be called again
	quick         wire.Quick   // the same, if it is Quick
	local, remote net.Addr
	touched       bool

	mu       sync.Mutex
	link     link   // nil until attach
	stopDial func() // nil for a client
	out      queue
	giveUp   *time.Timer // runs while closing
	phase    phase
	paused   bool // by SetReading
	rewatch  bool // the link has yet to hear of a change in wantsInput
	holding  bool // a reader may have bytes that the handler has not seen
	eof      bool
	writing  bool // one goroutine is in pump, or the link has stalled
	awaiting bool // Drained is wanted
	sealed   bool // nothing more may be queued
	shut     bool // and the peer has been told
}

// newConn returns a conn that queues until attach. After Close it is born dead.
func (d *Driver) newConn() (c *conn, alive bool) {
	d.life.Lock()
	defer d.life.Unlock()
	if d.ctx.Err() != nil {
		return &conn{d: d, phase: released, sealed: true}, false
	}
	c = &conn{d: d}
	d.conns[c] = struct{}{}
	return c, true
}

func (c *conn) setHandler(h wire.Handler) {
	c.handler = h
	c.quick, _ = h.(wire.Quick)
}

func (c *conn) attach(t *turn, l link) {
	c.mu.Lock()
	late := c.phase == released
	c.link, c.rewatch = l, true
	c.mu.Unlock()
	if late {
		c.closeLink(l)
		return
	}
	c.flush(t)
}

func (c *conn) closeLink(l link) {
	if c.priority != nil {
		c.priority.leave()
	}
	l.close()
}

// change is how a callback alters the conn: under its lock, with a flush to follow.
func (c *conn) change(f func()) {
	c.mu.Lock()
	f()
	c.mu.Unlock()
	if !c.touched {
		c.touched, c.d.touched = true, append(c.d.touched, c)
	}
}

func (c *conn) Write(p []byte) {
	c.change(func() {
		if !c.sealed && len(p) > 0 {
			c.out.write(p)
		}
	})
}

func (c *conn) Give(p []byte) {
	if len(p) < worthGift {
		c.Write(p)
		return
	}
	c.change(func() {
		if !c.sealed {
			c.out.push(&chunk{bytes: p, given: true})
		}
	})
}

func (c *conn) Backlog() int         { return int(c.out.size.Load()) }
func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }
func (c *conn) AwaitDrain()          { c.change(func() { c.awaiting = true }) }
func (c *conn) CloseWrite()          { c.change(func() { c.sealed = true }) }

// Acknowledged enters the kernel under the lock, but is asked only after a dial has timed out.
func (c *conn) Acknowledged() bool {
	c.mu.Lock()
	l := c.link
	c.mu.Unlock()
	return l != nil && l.acknowledged()
}

// SetReading does nothing to a priority connection, whose bytes every client would wait for.
func (c *conn) SetReading(on bool) {
	if c.priority != nil {
		return
	}
	c.change(func() { c.rewatch, c.paused = c.rewatch || c.paused == on, !on })
}

// Close goes on reading, because the kernel resets a connection that is closed with
// input unread, and the peer may then lose the last reply. That cannot happen after
// the peer's end, or during a dial.
func (c *conn) Close() {
	c.setHandler(nil)
	c.change(func() {
		if c.phase != open {
			return
		}
		c.phase, c.sealed, c.awaiting, c.rewatch = closing, true, false, c.rewatch || c.paused
		if c.Backlog() == 0 && (c.eof || c.stopDial != nil && c.link == nil) {
			c.phase = killed
		}
	})
}

func (c *conn) Abort() {
	c.setHandler(nil)
	c.change(func() {})
	c.kill()
}

// Detach gives up a plain socket without closing it, and its handler is not called
// again. It is called in a callback. It refuses while bytes are on their way in or
// out, when a later try may succeed, and always for TLS, pipes and half-closed sockets.
// It enters the kernel under the lock, to copy the descriptor.
func (d *Driver) Detach(w wire.Conn) (*os.File, bool) {
	if files := d.DetachAll(w); files != nil {
		return files[0], true
	}
	return nil, false
}

// DetachAll is Detach for all of the conns, or for none, when it returns nil.
func (d *Driver) DetachAll(conns ...wire.Conn) []*os.File {
	if len(conns) == 0 {
		return []*os.File{}
	}
	c, ok := conns[0].(*conn)
	if !ok {
		return nil
	}
	var l link
	var paused bool
	c.change(func() {
		if !c.sealed && !c.eof && !c.holding && c.Backlog() == 0 {
			l = c.link
		}
		paused, c.paused, c.rewatch = c.paused, true, true // so that no read starts
	})
	if l != nil {
		if fd, err := l.dup(); err == nil {
			file := os.NewFile(uintptr(fd), "socket")
			if rest := d.DetachAll(conns[1:]...); rest != nil {
				c.Abort()
				return append([]*os.File{file}, rest...)
			}
			_ = file.Close()
		}
	}
	c.SetReading(!paused)
	return nil
}

// parting reports whether the conn is closed and has yet to send its last bytes.
func (c *conn) parting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.phase == closing && c.Backlog() > 0
}

func (c *conn) dead() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.phase >= killed
}

// flush does what callbacks have asked for.
func (c *conn) flush(t *turn) {
	c.mu.Lock()
	l, dead, rewatch := c.link, c.phase >= killed, c.rewatch
	mine := l != nil && !c.writing
	c.writing, c.rewatch = c.writing || mine, false
	if c.phase == closing && c.giveUp == nil {
		c.awaitProgress(c.d.Now())
	}
	c.mu.Unlock()
	if dead {
		c.release()
		return
	}
	if rewatch && l != nil {
		l.watch(t)
	}
	if mine && !c.pump(t, l.send) {
		l.stall(t)
	}
}

// pump sends the backlog, and then does what was waiting for that. It returns false
// if send took less than it was offered, and the caller is then still the writer.
func (c *conn) pump(t *turn, send func([]byte) (int, error)) bool {
	c.mu.Lock()
	for p := c.out.front(); len(p) > 0; p = c.out.front() {
		c.mu.Unlock()
		n, err := c.sendBy(send, p)
		if err != nil {
			c.fail(t, err)
			return true
		}
		c.mu.Lock()
		if c.out.take(n); n < len(p) {
			c.mu.Unlock()
			return false
		}
	}
	l, over, shut, drained := c.link, c.phase == closing && c.eof, c.sealed && !c.shut && c.phase < killed, c.awaiting
	c.writing, c.shut = false, c.sealed
	c.mu.Unlock()
	switch {
	case over:
		c.release()
	case shut:
		l.closeWrite()
	}
	if drained {
		t.post(c, c.drained)
	}
	return true
}

func (c *conn) sendBy(send func([]byte) (int, error), p []byte) (int, error) {
	if c.priority != nil {
		return c.priority.send(send, p)
	}
	return send(p)
}

func (c *conn) drained() {
	c.mu.Lock()
	due := c.awaiting && c.phase == open && c.Backlog() == 0
	c.awaiting = c.awaiting && !due
	c.mu.Unlock()
	if due && c.handler != nil {
		c.handler.Drained()
	}
}

// awaitProgress releases a closing conn once its backlog has stood still for too long.
// The caller holds mu.
func (c *conn) awaitProgress(since time.Duration) {
	before := c.Backlog()
	c.giveUp = time.AfterFunc(c.d.patience/10, func() {
		c.mu.Lock()
		if c.Backlog() < before {
			since = c.d.Now()
		}
		hopeful := c.phase == closing && c.d.Now()-since < c.d.patience
		if hopeful {
			c.awaitProgress(since)
		}
		c.mu.Unlock()
		if !hopeful {
			c.release()
		}
	})
}

// wantsInput reports whether the link should read. With claim, the caller then does,
// and passes the outcome to received.
func (c *conn) wantsInput(claim bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	wants := !c.eof && (c.phase == closing || c.phase == open && !c.paused)
	c.holding = c.holding || wants && claim
	return wants
}

// received takes the outcome of a read: bytes, an error, both or neither.
func (c *conn) received(t *turn, p []byte, err error) {
	if c.side == clientSide && len(p) > 0 {
		t.catchUp()
	}
	c.deliver(t, p, err)
}

// deliver is received for a caller that has caught up with the priority connections since the read.
func (c *conn) deliver(t *turn, p []byte, err error) {
	for len(p) > 0 {
		taken := c.answer(p)
		if taken == 0 {
			break
		}
		switch p = p[taken:]; {
		case c.Backlog() >= worthGift, len(p) == 0 && (err != nil || !t.inRounds):
			c.flush(t)
		case len(p) == 0:
			t.answered = append(t.answered, c)
		}
		if len(p) == 0 && err == nil {
			return
		}
	}
	if len(p) > 0 {
		t.call(c, func() {
			var alive bool
			c.change(func() { c.holding, alive = false, c.phase == open })
			if alive && c.handler != nil {
				c.handler.Receive(p)
			}
		})
	}
	switch {
	case errors.Is(err, io.EOF):
		t.call(c, c.endInput)
	case err != nil:
		c.fail(t, err)
	case len(p) == 0:
		c.mu.Lock()
		c.holding = false
		c.mu.Unlock()
	}
}

// answer queues the replies before it unlocks, so that no callback's write overtakes them.
func (c *conn) answer(p []byte) (taken int) {
	c.d.mu.RLock()
	defer c.d.mu.RUnlock()
	if c.quick == nil {
		return 0
	}
	k := newChunk()
	c.d.guard(c, func() { taken, k.bytes = c.quick.Answer(p, k.bytes) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = taken < len(p)
	if !c.sealed {
		c.out.absorb(k)
	}
	return taken
}

// endInput tells the handler that the peer has finished writing. It is called in a callback.
func (c *conn) endInput() {
	c.change(func() {
		c.holding = false
		c.eof = true
		c.rewatch = true
	})
	if c.handler != nil {
		c.handler.Ended(io.EOF)
	}
}

// end aborts the conn and tells its handler why. It is called in a callback.
func (c *conn) end(err error) {
	h := c.handler
	c.Abort()
	if h != nil {
		h.Ended(err)
	}
}

// fail is end for a caller that is outside a callback.
func (c *conn) fail(t *turn, err error) {
	if c.priority != nil {
		c.priority.fail(t, err)
		return
	}
	c.release()
	t.post(nil, func() {
		if h := c.handler; h != nil {
			c.setHandler(nil)
			h.Ended(err)
		}
	})
}

// kill stops the bytes in both directions, with no system call.
func (c *conn) kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase, c.sealed = max(c.phase, killed), true
	c.out.drop()
}

// release kills the conn and frees what it holds.
func (c *conn) release() {
	c.kill()
	c.mu.Lock()
	l, stopDial, giveUp, again := c.link, c.stopDial, c.giveUp, c.phase == released
	c.phase = released
	c.mu.Unlock()
	if again {
		return
	}
	if giveUp != nil {
		giveUp.Stop()
	}
	if stopDial != nil {
		stopDial()
	}
	if l != nil {
		c.closeLink(l)
	}
	c.d.life.Lock()
	defer c.d.life.Unlock()
	delete(c.d.conns, c)
}
