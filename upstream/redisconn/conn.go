// Package redisconn is one connection to Redis, as a state machine over package wire, and a plain
// pool of such connections. It is the project's only client for Redis.
//
// It guarantees that replies are matched to requests in order, that whoever reads a connection is
// told once when it closes, and that nothing is sent which the caller has not asked for. Which
// server to dial, what to ask it and when to try again are left to the caller.
//
// Every method is called from inside a callback of the wire.Host.
package redisconn

import (
	"errors"
	"fmt"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

var (
	// ErrClosed is the cause of a connection's end when Close has ended it.
	ErrClosed = errors.New("the connection was closed by the proxy")
	// ErrUnasked is the cause when Redis has sent more replies than there were requests.
	ErrUnasked = errors.New("a reply arrived that nothing had asked for")
)

// Status says who reads a connection.
//
//	Idle ── Exchange ──▶ Exchanging ── the last reply ──▶ Idle
//	Idle ── Lend ──────▶ Lent ──────── TakeBack ────────▶ Idle
//	Idle ── Stream ────▶ Streaming
//	any status ── Close, Abort or a failure ──▶ Closed
type Status uint8

// The statuses.
const (
	Idle       Status = iota // nobody reads it, so a reply that is not to be discarded closes it
	Exchanging               // a batch has been sent, and its replies are being collected
	Streaming                // one Reader takes all that arrives, until the connection closes
	Lent                     // a Reader takes what arrives, for a client that has borrowed it
	Closed                   // it never opens again
)

// Reader takes what arrives on a connection.
type Reader interface {
	// Receive says that bytes have arrived. The Reader takes what it can, and the rest is kept.
	Receive(now time.Duration)
	// Drained answers the socket's AwaitDrain.
	Drained()
	// Ended says that the connection has closed.
	Ended(cause error)
}

// Observer follows a connection for its whole life, whoever reads it.
type Observer interface {
	// Asked says that requests have been sent which Redis should answer promptly.
	Asked(now time.Duration)
	// Heard says that bytes have arrived.
	Heard()
	// Discarded shows a reply that nobody waited for, unless the connection is Lent.
	Discarded(reply resp.Reply)
	// PingDenied says that such a reply was the ACL's refusal of PING.
	PingDenied()
	// Ended says that the connection has closed, and which status it had. The Reader is told next.
	Ended(cause error, was Status)
}

// unobserved is the Observer of a connection that has none.
type unobserved struct{}

func (unobserved) Asked(time.Duration)  {}
func (unobserved) Heard()               {}
func (unobserved) Discarded(resp.Reply) {}
func (unobserved) PingDenied()          {}
func (unobserved) Ended(error, Status)  {}

// Options are a connection's settings.
type Options struct {
	// MaxFrame is the length in bytes past which an incomplete reply closes the connection. 0 is no limit.
	MaxFrame int
	// WaitOutDial has an Exchange's timeout start again if it runs out during the dial. The dial
	// then fails by its own timeout, with an error that says how far it had come.
	WaitOutDial bool
	// Observer may be nil.
	Observer Observer
}

// Conn is one connection to Redis.
type Conn struct {
	// Login is the state that Redis has for the connection. Whoever sends a request that changes that
	// state keeps this field up to date.
	Login Login

	host        wire.Host
	socket      wire.Conn
	observer    Observer
	maxFrame    int
	waitOutDial bool

	status Status
	reader Reader // nil while it is Idle or Closed
	cause  error  // why it is Closed
	used   bool   // it has had an Exchange, here or in another process

	inbox   wire.Inbox
	scanner resp.Scanner

	discards int   // replies that nobody waits for; they come ahead of any that the reader waits for
	proof    proof // whether its replies are known to be in step with its requests
	retired  bool  // it must not be used again after its present use

	lastHeard    time.Duration // when bytes last arrived
	waitingSince time.Duration // since when it has been silent with a prompt reply due; 0 if none is due
}

// Dial starts to connect. Requests may be sent at once, and a failure to connect is their error.
func Dial(host wire.Host, target wire.Target, options Options) *Conn {
	c := newConn(host, options)
	c.socket = host.Dial(target, c)
	return c
}

// Handover is what another process needs, beside the socket, to go on with a connection.
type Handover struct {
	Login    Login
	Discards int    // replies that nobody waits for
	Unread   []byte // the start of a frame
}

// Adopt goes on with a connection that another process has opened. The caller makes the Conn the
// socket's handler.
func Adopt(host wire.Host, socket wire.Conn, from Handover, options Options) *Conn {
	c := newConn(host, options)
	c.socket = socket
	c.Login = from.Login
	c.used = true
	c.discards = from.Discards
	c.lastHeard = host.Now()
	c.inbox.Add(from.Unread)
	c.inbox.Keep()
	return c
}

func newConn(host wire.Host, options Options) *Conn {
	c := &Conn{
		host:        host,
		observer:    options.Observer,
		maxFrame:    options.MaxFrame,
		waitOutDial: options.WaitOutDial,
		inbox:       wire.NewInbox(host),
	}
	if c.observer == nil {
		c.observer = unobserved{}
	}
	return c
}

// Status returns who reads the connection.
func (c *Conn) Status() Status { return c.status }

// Closed reports whether the connection has closed.
func (c *Conn) Closed() bool { return c.status == Closed }

// Used reports whether the connection has had an Exchange, and so may differ from a new one.
func (c *Conn) Used() bool { return c.used }

// Socket returns the connection beneath, for its addresses and for back-pressure.
func (c *Conn) Socket() wire.Conn { return c.socket }

// Stream hands an Idle connection to a reader for the rest of its life.
func (c *Conn) Stream(reader Reader) { c.handTo(reader, Streaming) }

// Lend hands an Idle connection to a reader until TakeBack. The reader takes frames with NextLent.
func (c *Conn) Lend(reader Reader) {
	c.handTo(reader, Lent)
	c.MarkUnproven()
}

// TakeBack ends a loan.
func (c *Conn) TakeBack() { c.handTo(nil, Idle) }

func (c *Conn) handTo(reader Reader, status Status) {
	if c.status != Closed {
		c.reader = reader
		c.status = status
	}
}

// Write sends requests whose replies the connection's Reader takes.
func (c *Conn) Write(requests []byte) { c.socket.Write(requests) }

// SendAndDiscard sends requests whose replies do not matter. No other reply may be outstanding.
func (c *Conn) SendAndDiscard(batch Batch) {
	if batch.Count > 0 {
		c.socket.Write(batch.Requests)
		c.discards += batch.Count
	}
}

// Discards returns how many replies have yet to come that nobody waits for.
func (c *Conn) Discards() int { return c.discards }

// LastHeard returns when bytes last arrived.
func (c *Conn) LastHeard() time.Duration { return c.lastHeard }

// WaitingSince returns since when the connection has been silent although a prompt reply is due, or 0.
func (c *Conn) WaitingSince() time.Duration { return c.waitingSince }

// StartWaiting notes that a reply is due which should not take long.
func (c *Conn) StartWaiting(now time.Duration) {
	if c.waitingSince == 0 {
		c.waitingSince = now
	}
}

// Asked is StartWaiting that also tells the Observer.
func (c *Conn) Asked(now time.Duration) {
	c.StartWaiting(now)
	c.observer.Asked(now)
}

// StopWaiting notes that no such reply is due.
func (c *Conn) StopWaiting() { c.waitingSince = 0 }

// ReadSpace implements wire.Streamer.
func (c *Conn) ReadSpace() []byte { return c.inbox.ReadSpace() }

// Receive implements wire.Handler.
func (c *Conn) Receive(p []byte) {
	now := c.host.Now()
	c.lastHeard = now
	if c.waitingSince != 0 {
		c.waitingSince = now
	}
	c.observer.Heard()
	if size := c.inbox.Completing(p); size > 0 && c.status == Lent {
		c.consume(p[:size], now)
		p = p[size:]
	}
	if c.status != Closed {
		c.consume(p, now)
	}
}

// consume offers bytes that have arrived to whoever reads the connection, and keeps what is left.
func (c *Conn) consume(p []byte, now time.Duration) {
	c.inbox.Add(p)
	defer c.inbox.Keep()

	for c.nextFrameIsUnwanted() {
		frame := c.Next()
		if frame == nil {
			return
		}
		c.takeUnwanted(frame)
	}
	if c.status != Closed {
		c.reader.Receive(now)
	}
}

// nextFrameIsUnwanted reports whether the next frame is for no Reader.
func (c *Conn) nextFrameIsUnwanted() bool {
	switch c.status {
	case Idle:
		return true
	case Exchanging, Streaming:
		return c.discards > 0
	default:
		return false // a borrower's pushes may come among the replies to discard, so NextLent sorts them
	}
}

func (c *Conn) takeUnwanted(frame resp.Reply) {
	if c.discards == 0 {
		c.Abort(ErrUnasked)
		return
	}
	c.discard(frame)
	if c.status == Closed {
		return
	}
	c.observer.Discarded(frame)
	if c.status == Idle && c.discards == 0 {
		c.StopWaiting()
	}
}

// discard takes a frame while replies are due that nobody waits for.
func (c *Conn) discard(frame resp.Reply) {
	if c.proof.awaited {
		c.takeWhileProving(frame)
		return
	}
	c.discards--
	if deniesPing(frame) {
		c.observer.PingDenied()
	}
}

// Drained implements wire.Handler.
func (c *Conn) Drained() {
	if c.reader != nil {
		c.reader.Drained()
	}
}

// Ended implements wire.Handler.
func (c *Conn) Ended(err error) { c.Abort(err) }

// Next takes a frame, or returns nil if none is complete. The frame is lent until Receive returns.
func (c *Conn) Next() resp.Reply {
	size, _ := c.Scan(0)
	if size == 0 {
		return nil
	}
	return c.Take(size)
}

// NextLent is Next for a Lent connection. It passes over the replies that nobody waits for, and over
// the pushes that were meant for an earlier borrower.
func (c *Conn) NextLent() resp.Reply {
	for frame := c.Next(); frame != nil; frame = c.Next() {
		isOwnPush := frame[0] == resp.Push && !c.proof.awaited
		if c.discards == 0 || isOwnPush {
			return frame
		}
		c.discard(frame)
	}
	return nil
}

// Scan returns the size of the frame that starts at an offset into Unread, or 0 if it is incomplete.
// The next call must then be for the same frame. nestedPush says that the frame has a push, as
// Redis 6.2 sends them. A malformed frame closes the connection.
func (c *Conn) Scan(offset int) (size int, nestedPush bool) {
	rest := c.inbox.Bytes()[offset:]
	size, err := c.scanner.Next(rest)
	switch {
	case err != nil:
		c.Abort(err)
	case size == 0 && c.maxFrame > 0 && max(len(rest), c.scanner.Need()) > c.maxFrame:
		c.Abort(fmt.Errorf("a reply is longer than %d bytes", c.maxFrame))
	case size == 0:
		c.inbox.Expect(c.scanner.Need() - len(rest))
	}
	if c.status == Closed {
		return 0, false
	}
	return size, c.scanner.NestedPush
}

// Unread returns the bytes that have arrived and have not been taken.
func (c *Conn) Unread() []byte { return c.inbox.Bytes() }

// Take takes so many of the Unread bytes. They are lent until Receive returns.
func (c *Conn) Take(size int) resp.Reply { return c.inbox.Take(size) }

// Append is wire.Inbox.Append for a frame that has just been taken.
func (c *Conn) Append(in *wire.Buffer, dst []byte, frame resp.Reply) []byte {
	return c.inbox.Append(in, dst, frame)
}

// Buffered returns the size in bytes of the memory used for the Unread bytes.
func (c *Conn) Buffered() int { return c.inbox.Size() }

// Close closes the connection, after what has been written has left.
func (c *Conn) Close() {
	if c.status != Closed {
		c.socket.Close()
		c.end(ErrClosed)
	}
}

// Abort closes the connection at once, for a cause that its Observer and its Reader are told.
func (c *Conn) Abort(cause error) {
	if c.status != Closed {
		c.socket.Abort()
		c.end(cause)
	}
}

func (c *Conn) end(cause error) {
	was := c.status
	reader := c.reader
	c.status = Closed
	c.reader = nil
	c.cause = cause
	c.observer.Ended(cause, was)
	if reader != nil {
		reader.Ended(cause)
	}
}
