package netio

import (
	"crypto/tls"
	"net"
	"sync"
	"syscall"
	"time"
)

const recordSize = 16 << 10 // the most plain text in a TLS record

// tlsTransport lies between crypto/tls and the socket of a priority connection. After the
// handshake it keeps crypto/tls off the socket, so that a callback can decrypt and never wait.
// That goes for writes too: to read a record may be to answer it, under the lock that a writer holds.
type tlsTransport struct {
	net.Conn           // the socket
	secure   *tls.Conn // over this transport
	buffered bool      // set once, when the handshake is over

	// Under Driver.mu.
	input    []byte // read from the socket, and lent until decrypt has used it up
	inputEnd error  // what follows the input; nil if more may come

	mu     sync.Mutex
	output []byte // records that wait for flush

	sending []byte // belongs to the connection's writer
}

// transportOf returns the transport beneath a TLS connection, or nil if there is none.
func transportOf(secure *tls.Conn) *tlsTransport {
	if secure == nil {
		return nil
	}
	transport, _ := secure.NetConn().(*tlsTransport)
	return transport
}

// supply takes the outcome of a read of the socket.
func (tr *tlsTransport) supply(p []byte, err error) {
	tr.input = p
	tr.inputEnd = err
}

// decrypt returns plain text, an error, both, or neither if no whole record is left.
func (tr *tlsTransport) decrypt(p []byte) (int, error) {
	return progress(tr.secure.Read(p))
}

// Read is for crypto/tls, which takes EAGAIN as temporary and keeps a partial record.
func (tr *tlsTransport) Read(p []byte) (int, error) {
	switch {
	case !tr.buffered:
		return tr.Conn.Read(p)
	case len(tr.input) > 0:
		n := copy(p, tr.input)
		tr.input = tr.input[n:]
		return n, nil
	case tr.inputEnd != nil:
		return 0, tr.inputEnd
	}
	return 0, syscall.EAGAIN
}

// Write is for crypto/tls. What it writes in answer to a record leaves with the next request.
func (tr *tlsTransport) Write(p []byte) (int, error) {
	if !tr.buffered {
		return tr.Conn.Write(p)
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.output = append(tr.output, p...)
	return len(p), nil
}

// SetWriteDeadline does nothing. crypto/tls sets one in the past as soon as it has written its
// last record, which here has yet to be flushed.
func (tr *tlsTransport) SetWriteDeadline(time.Time) error { return nil }

// flush sends the records that have been written, and waits for the socket to take them.
func (tr *tlsTransport) flush() error {
	tr.mu.Lock()
	records := tr.output
	tr.output = tr.sending[:0]
	tr.mu.Unlock()
	tr.sending = records
	_, err := tr.Conn.Write(records)
	return err
}
