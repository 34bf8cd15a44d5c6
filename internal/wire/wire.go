// Package wire is the boundary between the proxy's state machines and whatever
// drives them: real sockets (internal/netio) or the simulator (proxy/internal/sim).
//
// A callback is any call from a driver into the state machines: a method of a Handler, an
// Acceptor, or a function that was given to After or Soon. A driver runs one callback at a
// time, so the state machines take no lock. Quick is the one exception. Every method of Host,
// Conn and Timer is called from inside a callback, never blocks, and never calls back before
// it has returned.
//
// The package says nothing of what the bytes mean, and leaves it to the handlers to bound what
// they queue.
package wire

import (
	"crypto/tls"
	"errors"
	"net"
	"time"
)

// Host gives the state machines their time and their connections.
type Host interface {
	// Now returns the present moment on a monotonic clock. It is always positive.
	Now() time.Duration
	// After calls f once d has passed. Delays as short as 50 µs are used, so a driver
	// should not round them up.
	After(d time.Duration, f func()) Timer
	// Soon calls f when the events that are ready have been handled, so that what
	// they send can leave in one batch.
	Soon(f func())
	// Dial starts to connect. What is written meanwhile is queued, and a failure
	// goes to the handler's Ended.
	Dial(to Target, h Handler) Conn
	// SetAccepting has the host's listeners take connections, or refuse them as a port with
	// no server does. An Acceptor may still be called for a few that were on their way.
	SetAccepting(on bool)
	// Random returns 64 bits that no client can predict.
	Random() uint64
}

// Rationer is a Host that can read from clients in small pieces. A handler can then stop reading
// from one before it has taken in much.
type Rationer interface {
	// RationReads begins that, or ends it. Reads are small until each beginning has had its end.
	RationReads(on bool)
}

// Timer is a call that After has yet to make.
type Timer interface {
	// Stop cancels the call. It does nothing if the call has been made.
	Stop()
}

// Target is a server to dial. Its name is looked up afresh for each dial.
type Target struct {
	Network, Addr string
	TLS           *tls.Config   // nil is plain text
	Timeout       time.Duration // for the connect and the TLS handshake
	// Priority says that the connection brings invalidations. Whatever has reached this host
	// on it goes to its handler before any client's bytes that arrived later go to theirs.
	// So no hit is served from an entry whose invalidation lies unread in a socket.
	Priority bool
}

// Conn is one connection, to a client or to Redis. What a callback writes is queued,
// and leaves after the callback has returned, at the latest after the calls of Soon. The
// queued bytes that the system has yet to take are the connection's backlog.
type Conn interface {
	// Write queues a copy of p.
	Write(p []byte)
	// Give is Write that may save the copy, if p lies in the Buffer. The connection then shares
	// that until it has sent p, and nobody may change p afterwards. The Buffer may be nil.
	Give(p []byte, in *Buffer)
	// Backlog returns the size of the backlog, in bytes.
	Backlog() int
	// Acknowledged reports whether the peer's host is known to answer the connection's packets.
	// That tells a server which is busy from one which cannot be reached.
	Acknowledged() bool
	// AwaitDrain asks for one call of the handler's Drained, once the backlog is empty.
	AwaitDrain()
	// SetReading stops or resumes the calls of Receive. One more may follow a stop. A connection
	// with Priority is always read.
	SetReading(on bool)
	// CloseWrite tells the peer, after the backlog, that nothing more will come.
	CloseWrite()
	// Close closes the connection after the backlog. The handler is not called again.
	Close()
	// Abort is Close that drops the backlog.
	Abort()
	// LocalAddr and RemoteAddr are nil until a dial has succeeded.
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
}

// Handler is the state machine at the proxy's end of a Conn.
type Handler interface {
	// Receive takes the next bytes from the peer. They are lent until it returns.
	Receive(p []byte)
	// Drained answers AwaitDrain.
	Drained()
	// Ended says that nothing more will arrive. With io.EOF the peer may still be
	// reading, so the Conn stays open for writing, and Ended comes once more if a
	// write then fails. With any other error the Conn has been aborted.
	Ended(err error)
}

// Streamer is a Handler with memory of its own to read into, which saves a copy of what it cannot
// consume at once. A driver need not use it.
type Streamer interface {
	Handler
	// ReadSpace returns that memory. The driver then calls Receive in the same callback, with the start
	// of it, unless it has found nothing to read.
	ReadSpace() []byte
}

// ErrPanic is what Ended gets after the driver has caught a panic of the handler's.
var ErrPanic = errors.New("the connection's handler panicked")

// Quick is a Handler that can answer some requests without changing anything that
// it shares. Calls of AnswerHits for different connections may run at the same time,
// but never beside a callback. Of the Host they use only Now, and of the Conn only
// Backlog.
type Quick interface {
	Handler
	// AnswerHits appends to out the replies to the requests at the start of p, and returns how many
	// bytes of p those took. The driver sends the replies. It offers the rest of p to AnswerHits
	// again, and to Receive once AnswerHits takes nothing.
	AnswerHits(p, out []byte) (taken int, replies []byte)
}

// Peer is what a driver knows of a client that has connected.
type Peer struct {
	// Trusted says that it is on this host, or has shown a verified certificate.
	Trusted bool
	Room    Room
}

// Room is how many file descriptors the process has left for clients.
type Room uint8

// The amounts of room.
const (
	Ample  Room = iota // there are plenty
	Scarce             // there is one for this client, but few for those after it
	NoRoom             // this client has one of those that are kept for Redis
)

// Acceptor makes the handler for a new client. It is a callback. To turn the client away, it
// closes the connection and returns nil. The driver then sends the backlog, and does not wait
// for the peer to close its end.
type Acceptor func(Conn, Peer) Handler
