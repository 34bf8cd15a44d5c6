package netio

import (
	"crypto/tls"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// netSocket is the transport of a net.Conn, and has a loop to itself.
//
// Nothing may wait in a loop, so two goroutines make the calls that wait for the peer. Each asks
// the loop what to do, and leaves it to make the call. The reader lives as long as the input does.
// The writer lives while the endpoint is stalled, which under TLS is for every send.
type netSocket struct {
	endpoint *endpoint
	socket   net.Conn
	secure   *tls.Conn       // over socket; nil for plain text
	raw      syscall.RawConn // of socket; nil if that has no descriptor

	readerStarted bool          // belongs to the loop
	resumed       chan struct{} // wakes a paused reader, and is closed with the socket
	// paused is for a reader that was already waiting for the socket when the pause came.
	paused atomic.Bool
}

// maxFullReads is how many plain sockets may each have a full read that waits for its callback. Any
// more clients are read in small pieces, since no handler can refuse what has been read already.
const maxFullReads = 16

// readBuffers are shared, so that an idle plain socket has none.
var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// buffersInUse counts the readBuffers that have been taken and not put back.
var buffersInUse atomic.Int32

// takeReadBuffer returns a buffer, and how much of it the conn's next read may fill.
func takeReadBuffer(c *conn) (buffer *[readSize]byte, limit int) {
	limit = c.readLimit(readSize)
	inUse := buffersInUse.Add(1)
	if inUse > maxFullReads && c.peer == clientPeer {
		limit = rationedRead
	}
	return readBuffers.Get().(*[readSize]byte), limit
}

func putReadBuffer(buffer *[readSize]byte) {
	buffersInUse.Add(-1)
	readBuffers.Put(buffer)
}

// newNetEndpoint takes over a socket, and returns an endpoint for it. secure is the TLS connection
// over the socket, or nil.
func newNetEndpoint(c *conn, socket net.Conn, secure *tls.Conn) *endpoint {
	e := newEndpoint(c, newLoop())
	s := &netSocket{endpoint: e, socket: socket, secure: secure, resumed: make(chan struct{}, 1)}
	if system, ok := socket.(syscall.Conn); ok {
		s.raw, _ = system.SyscallConn()
	}
	e.transport = s
	e.fd = descriptorOf(socket)
	e.plain = secure == nil && e.fd != noDescriptor
	return e
}

// cleartext returns the connection that carries the handler's bytes as they are.
func (s *netSocket) cleartext() net.Conn {
	if s.secure != nil {
		return s.secure
	}
	return s.socket
}

func (s *netSocket) setReading(on bool) error {
	s.paused.Store(!on)
	switch {
	case !on:
	case !s.readerStarted:
		s.readerStarted = true
		s.endpoint.conn.driver.spawn(s.runReader)
	default:
		select {
		case s.resumed <- struct{}{}:
		default: // a signal is waiting already
		}
	}
	return nil
}

// runReader is the reader's goroutine.
func (s *netSocket) runReader(w *worker) {
	e := s.endpoint
	readNext := s.chooseRead()
	for {
		e.loop.enter(w)
		wanted := e.wantsInput()
		e.loop.leave(w)
		w.finish()
		if wanted {
			err := readNext(w)
			if err != nil {
				return
			}
			continue
		}
		_, isOpen := <-s.resumed
		if !isOpen {
			return
		}
	}
}

// chooseRead returns the function that waits for the next input and delivers it. When that returns
// an error, the conn has been told.
func (s *netSocket) chooseRead() func(*worker) error {
	switch {
	case s.endpoint.conn.priority != nil:
		return s.readPriority
	case s.endpoint.plain:
		return s.readPlain
	}
	buffer := make([]byte, recordSize)
	return func(w *worker) error {
		n, err := s.cleartext().Read(buffer)
		w.deliverRead(s.endpoint.conn, buffer[:n], err)
		return err
	}
}

// readPriority waits until the socket is readable, and leaves the reading to a callback.
func (s *netSocket) readPriority(w *worker) error {
	c := s.endpoint.conn
	err := s.raw.Read(isReadable)
	if err != nil {
		w.call(c, func() { c.fail(err) })
		return err
	}
	c.priority.readInCallback(w)
	return nil
}

// readPlain waits with no buffer and without the conn's gate, so an idle socket is small and can
// be detached.
func (s *netSocket) readPlain(w *worker) error {
	c := s.endpoint.conn
	var buffer *[readSize]byte // nil unless the gate is claimed
	var n int
	var err error
	// Each time the function returns false, Read waits for the socket and calls it again.
	closedErr := s.raw.Read(func(fd uintptr) bool {
		if s.paused.Load() {
			return true
		}
		claimed := c.gate.tryBeginRead()
		if !claimed {
			return true
		}
		var limit int
		buffer, limit = takeReadBuffer(c)
		n, err = readNow(int(fd), buffer[:limit])
		if n > 0 || err != nil {
			return true
		}
		putReadBuffer(buffer)
		buffer = nil
		c.gate.free()
		return false
	})
	switch {
	case closedErr != nil:
		w.deliverRead(c, nil, closedErr)
		return closedErr
	case buffer == nil:
		runtime.Gosched() // for the callback that may be detaching the socket
		return nil
	}
	w.deliverRead(c, buffer[:n], err)
	c.gate.free()
	putReadBuffer(buffer)
	return err
}

// send takes nothing under TLS, where every write may wait.
func (s *netSocket) send(p []byte) (int, error) {
	if !s.endpoint.plain {
		return 0, nil
	}
	return sendNow(s.endpoint.fd, p)
}

func (s *netSocket) awaitRoom() error {
	s.endpoint.conn.driver.spawn(s.runWriter)
	return nil
}

// runWriter is the writer's goroutine. It ends the stall once it has written the whole backlog.
func (s *netSocket) runWriter(w *worker) {
	e := s.endpoint
	e.loop.enter(w)
	for e.backlog.size > 0 {
		front := e.backlog.front()
		e.loop.leave(w)
		w.finish()
		n, err := s.writePiece(front)
		e.loop.enter(w)
		e.recordSend(w, n, err)
	}
	e.resumeSending(w)
	e.loop.leave(w)
}

// writePiece waits until the socket has taken the start of p. It writes no more than a chunk, so
// that Backlog shows the progress of a large value.
func (s *netSocket) writePiece(p []byte) (int, error) {
	priority := s.endpoint.conn.priority
	priority.beginSend()
	defer priority.endSend()
	n, err := s.cleartext().Write(p[:min(len(p), chunkSize)])
	if err != nil {
		return n, err
	}
	return n, s.flushRecords()
}

// flushRecords sends what is in the socket's tlsBuffer, if there is one.
func (s *netSocket) flushRecords() error {
	buffer := bufferOf(s.secure)
	if buffer == nil {
		return nil
	}
	return buffer.flush()
}

// closeWrite uses a goroutine, because TLS has a last record to write.
func (s *netSocket) closeWrite() {
	s.endpoint.conn.driver.spawn(func(*worker) {
		if s.secure != nil {
			_ = s.secure.CloseWrite()
			_ = s.flushRecords()
		}
		if half, ok := s.socket.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	})
}

func (s *netSocket) close() {
	_ = s.socket.Close() // which ends the reader's and the writer's waits
	close(s.resumed)
}
