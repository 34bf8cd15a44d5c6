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

// While its handler is not reading, a pipe holds readSize bytes of input and then
// makes Write wait. But if replies are waiting too, the caller may not mean to read
// them until it has written everything, so the pipe holds up to pipeLimit.
const pipeLimit = 256 << 20

var errPipeFull = errors.New("nearside: more than 256 MiB of requests were written without reading the replies")

// pipe is both the link of a client in this process and that client's net.Conn.
type pipe struct {
	c              *conn
	reader, writer pipeSide

	mu      sync.Mutex
	changed sync.Cond
	held    queue // input that the handler has yet to be given
	feeding bool  // a goroutine is giving the handler input
	ready   bool  // replies wait, and Read may pump them
	shut    bool  // no more replies will come
	gone    bool  // the conn has been released
	closed  bool  // by the caller
}

// pipeSide is what Read and Write each own.
type pipeSide struct {
	sync.Mutex // held for the whole call
	turn       turn
	alarm      *time.Timer
	deadline   time.Time // under pipe.mu
}

// Pipe returns a connection from a client in this process. Write runs the handler on
// the caller's goroutine, so an answer costs no system call but that of catchUp. Pipe
// and the methods of its result must not be called from a callback.
func (d *Driver) Pipe(accept wire.Acceptor) net.Conn {
	p := &pipe{}
	p.changed.L, p.reader.turn.d, p.writer.turn.d = &p.mu, d, d
	t := &p.writer.turn
	p.c = d.admit(t, p.RemoteAddr(), p.LocalAddr(), wire.Peer{}, accept)
	p.c.attach(t, p)
	t.finish()
	return p
}

func (p *pipe) Read(b []byte) (n int, err error) {
	side := &p.reader
	side.Lock()
	defer side.Unlock()
	for n == 0 && len(b) > 0 {
		p.mu.Lock()
		err = p.await(side, func() bool { return p.ready || p.shut })
		if err == nil && (p.gone || !p.ready) {
			err = io.EOF
		}
		p.ready = p.ready && err != nil
		p.mu.Unlock()
		if err != nil {
			return 0, err
		}
		if !p.c.pump(&side.turn, func(replies []byte) (int, error) {
			copied := copy(b[n:], replies)
			n += copied
			return copied, nil
		}) {
			p.stall(&side.turn)
		}
		side.turn.finish()
	}
	return n, nil
}

func (p *pipe) Write(b []byte) (n int, err error) {
	side := &p.writer
	side.Lock()
	defer side.Unlock()
	for n < len(b) {
		piece := b[n:min(len(b), n+readSize)]
		direct, err := p.offer(piece)
		if err != nil {
			return n, err
		}
		if direct {
			p.c.received(&side.turn, piece, nil)
			p.update(func() { p.feeding = false })
			side.turn.finish()
		}
		n += len(piece)
	}
	return n, nil
}

// offer holds a copy of piece, or else says that the caller is to deliver it.
func (p *pipe) offer(piece []byte) (direct bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err = p.await(&p.writer, func() bool { return p.held.size.Load() < readSize || p.ready && !p.feeding })
	switch {
	case err != nil:
		return false, err
	case p.gone:
		return false, io.EOF // which clients take for a stale connection, and dial again
	case p.held.size.Load() >= pipeLimit:
		return false, errPipeFull
	case p.held.head == nil && !p.feeding && p.c.wantsInput(false):
		p.feeding = true
		return true, nil
	}
	p.held.write(piece)
	return false, nil
}

// await waits, with mu held, until done or the end of the pipe or of the side's time.
func (p *pipe) await(side *pipeSide, done func() bool) error {
	for {
		left := never
		if !side.deadline.IsZero() {
			left = time.Until(side.deadline)
		}
		switch {
		case p.closed:
			return net.ErrClosed
		case left <= 0:
			return os.ErrDeadlineExceeded
		case p.gone || done():
			return nil
		case left == never:
			p.changed.Wait()
			continue
		case side.alarm == nil:
			side.alarm = time.AfterFunc(left, func() { p.update(func() {}) })
		default:
			side.alarm.Reset(left)
		}
		p.changed.Wait()
		side.alarm.Stop()
	}
}

// update changes the pipe, wakes those who wait, and starts to feed if that is due.
func (p *pipe) update(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
	if !p.feeding && (p.held.head != nil || p.closed) && p.c.wantsInput(false) {
		p.feeding = p.c.d.spawn(p.feed)
	}
}

// feed gives the handler the held input, and then the end of it, while it reads.
func (p *pipe) feed(t *turn) {
	for {
		p.mu.Lock()
		piece := p.held.front()
		more := (len(piece) > 0 || p.closed) && p.c.wantsInput(false)
		p.feeding = more
		p.changed.Broadcast()
		p.mu.Unlock()
		switch {
		case !more:
			return
		case len(piece) == 0:
			p.c.received(t, nil, io.EOF)
		default:
			p.c.received(t, piece, nil)
			p.update(func() { p.held.take(len(piece)) })
		}
		t.finish()
	}
}

func (p *pipe) Close() error {
	var unread bool
	p.update(func() { unread, p.closed = p.ready, true })
	if unread {
		t := turn{d: p.c.d}
		p.c.fail(&t, io.ErrClosedPipe)
		t.finish()
	}
	return nil
}

func (p *pipe) SetDeadline(t time.Time) error {
	p.update(func() { p.reader.deadline, p.writer.deadline = t, t })
	return nil
}

func (p *pipe) SetReadDeadline(t time.Time) error {
	p.update(func() { p.reader.deadline = t })
	return nil
}

func (p *pipe) SetWriteDeadline(t time.Time) error {
	p.update(func() { p.writer.deadline = t })
	return nil
}

func (p *pipe) LocalAddr() net.Addr  { return pipeAddr{} }
func (p *pipe) RemoteAddr() net.Addr { return pipeAddr{} }

type pipeAddr struct{}

func (pipeAddr) Network() string { return "pipe" }
func (pipeAddr) String() string  { return "pipe:0" }

// The link takes nothing: replies stay in the backlog until Read pumps them.

func (p *pipe) send([]byte) (int, error) { return 0, nil }
func (p *pipe) watch(*turn)              { p.update(func() {}) }
func (p *pipe) closeWrite()              { p.update(func() { p.shut = true }) }
func (p *pipe) close()                   { p.update(func() { p.gone = true; p.held.drop() }) }
func (p *pipe) acknowledged() bool       { return true }
func (p *pipe) dup() (int, error)        { return 0, errors.ErrUnsupported }

func (p *pipe) stall(t *turn) {
	var closed bool
	p.update(func() { p.ready, closed = true, p.closed })
	if closed {
		p.c.fail(t, io.ErrClosedPipe)
	}
}
