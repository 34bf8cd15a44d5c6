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

// pipeLimit is the most input, in bytes, that a pipe ever holds.
//
// While its handler is not reading, a pipe holds readSize bytes and then makes Write wait. But if
// replies are waiting too, the client may not mean to read them until it has written everything,
// so the pipe goes on up to this limit.
const pipeLimit = 256 << 20

var errPipeFull = errors.New("nearside: more than 256 MiB of requests were written without reading the replies")

// replyState is what a pipe's Read finds. It follows the state of the endpoint.
//
//	repliesWaiting ◀──▶ noReplies ──▶ repliesEnded
//
// Each of them leads to pipeReleased.
type replyState uint8

const (
	noReplies      replyState = iota // Read waits
	repliesWaiting                   // the endpoint is stalled, and Read copies from its backlog
	repliesEnded                     // no more will come, and Read returns io.EOF
	pipeReleased                     // the proxy has closed its end, and Write returns io.EOF too
)

// pipe is both the transport of a client in this process and that client's net.Conn. It has a loop
// to itself. Replies are not copied into the pipe: they stay in the backlog until Read takes them.
type pipe struct {
	endpoint       *endpoint
	reader, writer pipeSide

	// mu guards the fields below. It may be taken in the loop, so the loop is never entered under it.
	mu      sync.Mutex
	changed sync.Cond // is broadcast whenever a wait may be over
	replies replyState
	held    queue // input that has yet to be delivered
	// wantsInput is what the endpoint last told setReading.
	wantsInput bool
	// delivering says that a goroutine is giving the handler input. Only one may, to keep the order.
	delivering     bool
	closedByClient bool
}

// pipeSide is what Read and Write each have of their own.
type pipeSide struct {
	sync.Mutex // is held for the whole call, and guards worker and alarm
	worker     worker
	alarm      *time.Timer // ends a wait at the deadline; nil until one is needed
	deadline   time.Time   // under pipe.mu
}

// Pipe returns a connection from a client in this process. Write runs the handler on the caller's
// goroutine, so a hit costs no system call but the check of the priority connections. Pipe and
// the methods of its result must not be called from a callback.
func (d *Driver) Pipe(accept wire.Acceptor) net.Conn {
	p := &pipe{endpoint: newEndpoint(&conn{driver: d}, newLoop())}
	p.endpoint.transport = p
	p.changed.L = &p.mu
	p.reader.worker.driver = d
	p.writer.worker.driver = d

	w := &p.writer.worker
	d.admit(w, newClient{endpoint: p.endpoint, local: pipeAddr{}, remote: pipeAddr{}}, accept)
	w.finish()
	return p
}

// Read implements net.Conn.
func (p *pipe) Read(b []byte) (n int, err error) {
	p.reader.Lock()
	defer p.reader.Unlock()
	w := &p.reader.worker
	for n == 0 && len(b) > 0 {
		err = p.awaitReplies()
		if err != nil {
			return 0, err
		}
		n = p.takeReplies(w, b)
		w.finish()
	}
	return n, nil
}

func (p *pipe) awaitReplies() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.await(&p.reader, func() bool { return p.replies != noReplies })
	if err == nil && p.replies != repliesWaiting {
		return io.EOF
	}
	return err
}

// takeReplies moves what fits of the backlog into b, and ends the stall if that was all.
func (p *pipe) takeReplies(w *worker, b []byte) (n int) {
	e := p.endpoint
	e.loop.enter(w)
	defer e.loop.leave(w)
	for n < len(b) && e.backlog.size > 0 {
		copied := copy(b[n:], e.backlog.front())
		e.recordSend(w, copied, nil)
		n += copied
	}
	if e.state == stalled && e.backlog.size == 0 {
		p.change(func() { p.replies = noReplies })
		e.resumeSending(w)
	}
	return n
}

// Write implements net.Conn.
func (p *pipe) Write(b []byte) (n int, err error) {
	p.writer.Lock()
	defer p.writer.Unlock()
	w := &p.writer.worker
	for n < len(b) {
		piece := b[n:min(len(b), n+p.endpoint.conn.readLimit(readSize))]
		mustDeliver, err := p.offer(piece)
		if err != nil {
			return n, err
		}
		if mustDeliver {
			p.deliver(w, piece, nil)
			p.change(func() { p.delivering = false })
			w.finish()
		}
		n += len(piece)
	}
	return n, nil
}

// offer holds a copy of piece, or else says that the caller is to deliver it.
func (p *pipe) offer(piece []byte) (mustDeliver bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err = p.await(&p.writer, p.mayHoldMore)
	switch {
	case err != nil:
		return false, err
	case p.replies == pipeReleased:
		return false, io.EOF // which clients take for a stale connection, and dial again
	case p.held.size >= pipeLimit:
		return false, errPipeFull
	case p.wantsInput && !p.delivering && p.held.size == 0:
		p.delivering = true
		return true, nil
	}
	p.held.write(piece)
	return false, nil
}

// mayHoldMore reports whether Write should go on rather than wait. The caller holds mu.
func (p *pipe) mayHoldMore() bool {
	if p.held.size < readSize {
		return true
	}
	// The handler is waiting for the client to read, so to wait for the handler would deadlock.
	return p.replies == repliesWaiting && !p.delivering
}

// deliver gives the handler input or its end. When it returns, wantsInput shows whether the
// handler has paused.
func (p *pipe) deliver(w *worker, input []byte, err error) {
	w.deliverRead(p.endpoint.conn, input, err)
	p.endpoint.loop.settle(w)
}

// await waits, with mu held, until ready returns true or the pipe is released. It returns an error
// if the client closes the pipe, or if the side's deadline passes.
func (p *pipe) await(side *pipeSide, ready func() bool) error {
	for {
		left := never
		if !side.deadline.IsZero() {
			left = time.Until(side.deadline)
		}
		switch {
		case p.closedByClient:
			return net.ErrClosed
		case left <= 0:
			return os.ErrDeadlineExceeded
		case p.replies == pipeReleased || ready():
			return nil
		}
		p.awaitChange(side, left)
	}
}

// awaitChange waits, with mu held, for the next change or until a time is up.
func (p *pipe) awaitChange(side *pipeSide, atMost time.Duration) {
	if atMost == never {
		p.changed.Wait()
		return
	}
	if side.alarm == nil {
		side.alarm = time.AfterFunc(atMost, func() { p.change(func() {}) })
	} else {
		side.alarm.Reset(atMost)
	}
	p.changed.Wait()
	side.alarm.Stop()
}

// change calls f under mu, and wakes those who wait. If the handler can now be given held input,
// it starts a goroutine for that.
func (p *pipe) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
	if !p.delivering && p.canDeliverHeld() {
		p.delivering = p.endpoint.conn.driver.spawn(p.deliverHeld)
	}
}

// canDeliverHeld reports whether the handler is reading, and there is held input or its end to
// give it. The caller holds mu.
func (p *pipe) canDeliverHeld() bool {
	return p.wantsInput && (p.held.size > 0 || p.closedByClient)
}

// deliverHeld gives the handler the held input, and then the end of it, for as long as it reads.
func (p *pipe) deliverHeld(w *worker) {
	for {
		p.mu.Lock()
		piece := p.held.front()
		goOn := p.canDeliverHeld()
		p.delivering = goOn
		p.changed.Broadcast()
		p.mu.Unlock()
		switch {
		case !goOn:
			return
		case len(piece) == 0:
			p.deliver(w, nil, io.EOF)
		default:
			p.deliver(w, piece, nil)
			p.change(func() { p.held.take(len(piece)) })
		}
		w.finish()
	}
}

// Close implements net.Conn. As on a socket, the connection fails if replies are left unread.
func (p *pipe) Close() error {
	e := p.endpoint
	w := worker{driver: e.conn.driver}
	e.loop.enter(&w)
	p.change(func() { p.closedByClient = true })
	if e.state == stalled {
		e.fail(&w, io.ErrClosedPipe)
	}
	e.loop.leave(&w)
	w.finish()
	return nil
}

// SetDeadline implements net.Conn.
func (p *pipe) SetDeadline(t time.Time) error {
	p.change(func() {
		p.reader.deadline = t
		p.writer.deadline = t
	})
	return nil
}

// SetReadDeadline implements net.Conn.
func (p *pipe) SetReadDeadline(t time.Time) error {
	p.change(func() { p.reader.deadline = t })
	return nil
}

// SetWriteDeadline implements net.Conn.
func (p *pipe) SetWriteDeadline(t time.Time) error {
	p.change(func() { p.writer.deadline = t })
	return nil
}

// LocalAddr implements net.Conn.
func (p *pipe) LocalAddr() net.Addr { return pipeAddr{} }

// RemoteAddr implements net.Conn.
func (p *pipe) RemoteAddr() net.Addr { return pipeAddr{} }

// The methods from here on implement transport.

// send takes nothing, so that the endpoint stalls until Read has taken the backlog.
func (p *pipe) send([]byte) (int, error) { return 0, nil }

func (p *pipe) awaitRoom() (err error) {
	p.change(func() {
		p.replies = repliesWaiting
		if p.closedByClient {
			err = io.ErrClosedPipe
		}
	})
	return err
}

func (p *pipe) setReading(on bool) error {
	p.change(func() { p.wantsInput = on })
	return nil
}

func (p *pipe) closeWrite() {
	p.change(func() { p.replies = repliesEnded })
}

func (p *pipe) close() {
	p.change(func() {
		p.replies = pipeReleased
		p.wantsInput = false
		p.held.drop()
	})
}

// pipeAddr is the address of both ends of every pipe.
type pipeAddr struct{}

func (pipeAddr) Network() string { return "pipe" }
func (pipeAddr) String() string  { return "pipe:0" }
