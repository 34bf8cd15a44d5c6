package socket

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// Handler consumes a connection's input.
type Handler interface {
	// Input takes what it can from the Inbox. It is called after each read and
	// after Wake. An error ends Serve.
	Input() (Want, error)
	// Idle is called once the peer has been quiet for a while, to free buffers.
	Idle()
}

// Want is what a Handler asks of the next read.
type Want struct {
	Need int // see Inbox.Space
	// Prompt asks to learn at once if the peer has closed. Without it that may take
	// confirmAfter, and each request saves a system call.
	Prompt bool
}

const (
	confirmAfter = 100 * time.Millisecond
	idleAfter    = 5 * time.Second
)

// pause is why the reader has set a deadline.
type pause uint8

const (
	asleep      pause = iota // it has not
	unconfirmed              // it has not seen the socket empty since its last read
	resting                  // it will call Idle
)

// reader is the state of Serve.
//
// Go's Read always tries the socket before it waits, which in request-reply
// traffic is one failed system call for each request. This reader stays inside
// RawConn.Read instead, and after a short read waits for the next edge straight
// away. The one thing that can hide behind a short read is a FIN that came with
// the data, so a deadline makes it look again.
type reader struct {
	*Conn
	handler Handler
	want    Want
	pause   pause
	served  bool // a first request, often the only one, has been read
	err     error
}

// Serve reads until the peer closes, which gives io.EOF, or the handler fails.
func (c *Conn) Serve(h Handler) error {
	r := &reader{Conn: c, handler: h}
	readable := r.readable
	for {
		var err error
		if c.raw != nil {
			err = c.raw.Read(readable)
		} else {
			err = r.readPortably()
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = nil
			r.deadlinePassed()
		}
		if r.err != nil {
			return r.err
		}
		if err != nil {
			return err
		}
	}
}

// Wake makes Serve call Input even if nothing arrives.
func (c *Conn) Wake() {
	c.woken.Store(true)
	_ = c.conn.SetReadDeadline(time.Unix(1, 0))
}

// readable reads what the socket holds. It returns false to wait for more.
func (r *reader) readable(fd uintptr) bool {
	for {
		space := r.In.Space(r.want.Need)
		n, err := read(fd, space)
		switch {
		case errors.Is(err, syscall.EAGAIN):
			return false
		case errors.Is(err, syscall.EINTR):
			continue
		case err != nil:
			r.err = err
		case n == 0:
			r.err = io.EOF
		default:
			r.received(n)
		}
		if r.err != nil {
			return true
		}
		if n < len(space) && r.served && !r.want.Prompt {
			return false
		}
		r.served = true
	}
}

func (r *reader) readPortably() error {
	n, err := r.conn.Read(r.In.Space(r.want.Need))
	if n > 0 {
		r.received(n)
	}
	return err
}

func (r *reader) received(n int) {
	r.In.Commit(n)
	r.want, r.err = r.handler.Input()
	if r.pause != unconfirmed {
		r.pauseFor(unconfirmed, time.Now().Add(confirmAfter))
	}
}

func (r *reader) deadlinePassed() {
	switch {
	case r.woken.Swap(false):
		r.pauseFor(resting, time.Now().Add(idleAfter))
		r.want, r.err = r.handler.Input()
	case r.pause == unconfirmed:
		r.pauseFor(resting, time.Now().Add(idleAfter))
	default:
		r.pauseFor(asleep, time.Time{})
		r.In.shrink()
		r.handler.Idle()
	}
}

func (r *reader) pauseFor(why pause, until time.Time) {
	r.pause = why
	_ = r.conn.SetReadDeadline(until)
	if r.woken.Load() {
		r.Wake() // whose deadline was just overwritten
	}
}
