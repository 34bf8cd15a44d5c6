package netio

import (
	"crypto/tls"
	"net"
	"sync"
	"syscall"
	"time"
)

// recordSize is the most plain text in a TLS record, in bytes.
const recordSize = 16 << 10

// tlsBuffer lies between crypto/tls and the socket of a priority connection. After the handshake
// it keeps crypto/tls off the socket, so that a callback can decrypt and never wait.
//
// It buffers writes too. To read a record may be to answer it, for which crypto/tls takes the
// lock that a writer holds, and a writer that waited for the socket would hold up the callback.
type tlsBuffer struct {
	net.Conn                // the socket
	secure        *tls.Conn // over this buffer
	handshakeDone bool      // until it is set, reads and writes go to the socket

	// These are under Driver.mu.
	input    []byte // read from the socket, and lent until decrypt has used it up
	inputEnd error  // what follows the input; nil if more may come

	mu     sync.Mutex // guards output
	output []byte     // records that wait for flush

	sending []byte // takes turns with output; belongs to the goroutine that writes
}

// bufferOf returns the buffer beneath a TLS connection, or nil if there is none.
func bufferOf(secure *tls.Conn) *tlsBuffer {
	if secure == nil {
		return nil
	}
	buffer, _ := secure.NetConn().(*tlsBuffer)
	return buffer
}

// supply takes the outcome of a read of the socket.
func (b *tlsBuffer) supply(p []byte, err error) {
	b.input = p
	b.inputEnd = err
}

// decrypt returns plain text, an error, both, or neither if no whole record is left.
func (b *tlsBuffer) decrypt(p []byte) (int, error) {
	return ignoreTryAgain(b.secure.Read(p))
}

// Read is for crypto/tls, which takes EAGAIN as temporary and keeps a partial record.
func (b *tlsBuffer) Read(p []byte) (int, error) {
	switch {
	case !b.handshakeDone:
		return b.Conn.Read(p)
	case len(b.input) > 0:
		n := copy(p, b.input)
		b.input = b.input[n:]
		return n, nil
	case b.inputEnd != nil:
		return 0, b.inputEnd
	}
	return 0, syscall.EAGAIN
}

// Write is for crypto/tls. What it writes in answer to a record leaves with the next request.
func (b *tlsBuffer) Write(p []byte) (int, error) {
	if !b.handshakeDone {
		return b.Conn.Write(p)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.output = append(b.output, p...)
	return len(p), nil
}

// SetWriteDeadline does nothing. crypto/tls sets one in the past as soon as it has written its
// last record, which here has yet to be flushed.
func (b *tlsBuffer) SetWriteDeadline(time.Time) error { return nil }

// flush sends the records that have been written, and waits for the socket to take them.
func (b *tlsBuffer) flush() error {
	b.mu.Lock()
	records := b.output
	b.output = b.sending[:0]
	b.mu.Unlock()
	b.sending = records
	_, err := b.Conn.Write(records)
	return err
}
