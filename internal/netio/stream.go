package netio

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// stream is the link of a net.Conn. One goroutine reads it, and another writes for
// as long as the kernel does not take the backlog at once, which under TLS is always.
type stream struct {
	c      *conn
	socket net.Conn
	secure *tls.Conn       // over socket; nil for plain text
	raw    syscall.RawConn // of socket; nil under TLS
	start  sync.Once
	wake   chan struct{} // for a reader that is paused
}

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

func newStream(c *conn, socket net.Conn, secure *tls.Conn) *stream {
	s := &stream{c: c, socket: socket, secure: secure, wake: make(chan struct{}, 1)}
	if plain, ok := socket.(syscall.Conn); ok && secure == nil {
		s.raw, _ = plain.SyscallConn() // without it, reads and writes block
	}
	return s
}

func (s *stream) text() net.Conn {
	if s.secure != nil {
		return s.secure
	}
	return s.socket
}

func (s *stream) watch(*turn) {
	s.start.Do(func() { s.c.d.spawn(s.read) })
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *stream) read(t *turn) {
	next := s.readRaw
	switch {
	case s.c.priority != nil:
		next = s.readPriority
	case s.raw == nil:
		buf := make([]byte, recordSize)
		next = func(t *turn) error {
			n, err := s.text().Read(buf)
			s.c.received(t, buf[:n], err)
			return err
		}
	}
	for !s.c.dead() {
		if !s.c.wantsInput(false) {
			<-s.wake
			continue
		}
		if next(t) != nil {
			return
		}
		t.finish()
	}
}

// readPriority waits until the socket is readable, and leaves the reading to a callback.
func (s *stream) readPriority(t *turn) error {
	raw, err := s.socket.(syscall.Conn).SyscallConn()
	if err == nil {
		err = raw.Read(isReadable)
	}
	if err != nil {
		s.c.fail(t, err)
		return err
	}
	s.c.priority.readReady(t)
	return nil
}

// readRaw waits with no buffer and no claim, so an idle socket is small and can be detached.
func (s *stream) readRaw(t *turn) (err error) {
	var buf *[readSize]byte
	var n int
	closed := s.raw.Read(func(fd uintptr) bool {
		if !s.c.wantsInput(true) {
			return true
		}
		buf = readBuffers.Get().(*[readSize]byte)
		if n, err = outcome(receive(int(fd), buf[:])); n > 0 || err != nil {
			return true
		}
		readBuffers.Put(buf)
		buf = nil
		s.c.received(t, nil, nil)
		return false
	})
	if buf == nil {
		s.c.received(t, nil, closed)
		return closed
	}
	s.c.received(t, buf[:n], err)
	readBuffers.Put(buf)
	return err
}

// outcome turns the result of a read that does not block into bytes, an error or neither.
func outcome(n int, err error) (int, error) {
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return progress(n, err)
}

// progress takes "try again" for no bytes and no error.
func progress(n int, err error) (int, error) {
	if err != nil && (errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)) {
		err = nil
	}
	return max(n, 0), err
}

func (s *stream) send(p []byte) (n int, err error) {
	if s.raw == nil {
		return 0, nil
	}
	if closed := s.raw.Control(func(fd uintptr) { n, err = progress(transmit(int(fd), p)) }); closed != nil {
		return 0, closed
	}
	return n, err
}

// stall writes in pieces, so that Backlog shows the progress of a large value.
func (s *stream) stall(*turn) {
	s.c.d.spawn(func(t *turn) {
		for done := false; !done; {
			done = s.c.pump(t, s.writePiece)
		}
	})
}

// writePiece waits until the socket has taken the start of p.
func (s *stream) writePiece(p []byte) (int, error) {
	n, err := s.text().Write(p[:min(len(p), chunkSize)])
	if err != nil {
		return n, err
	}
	return n, s.flushRecords()
}

// flushRecords sends what a tlsTransport holds, if there is one.
func (s *stream) flushRecords() error {
	transport := transportOf(s.secure)
	if transport == nil {
		return nil
	}
	return transport.flush()
}

// closeWrite leaves a failure for the reader to find.
func (s *stream) closeWrite() {
	s.c.d.spawn(func(*turn) {
		if s.secure != nil {
			_ = s.secure.CloseWrite()
			_ = s.flushRecords()
		}
		if half, ok := s.socket.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	})
}

func (s *stream) close() {
	_ = s.socket.Close()
	s.watch(nil)
}

func (s *stream) number() int {
	number := noDescriptor
	_ = withDescriptor(s.socket.(syscall.Conn), func(fd int) error { // a closed socket has none
		number = fd
		return nil
	})
	return number
}

func (s *stream) dup() (int, error) {
	if s.raw == nil {
		return 0, errors.ErrUnsupported
	}
	return dup(s.socket.(syscall.Conn))
}

func (s *stream) acknowledged() (is bool) {
	if plain, ok := s.socket.(syscall.Conn); ok {
		_ = withDescriptor(plain, func(fd int) error { // a closed socket is not
			is = acknowledged(fd)
			return nil
		})
	}
	return is
}

func dup(socket syscall.Conn) (copied int, err error) {
	err = withDescriptor(socket, func(fd int) (err error) {
		copied, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return copied, err
}
