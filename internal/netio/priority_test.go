package netio

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/nearside/nearside/internal/wire"
)

// tally is what the handlers of priority connections have been told. It is under Driver.mu.
type tally struct{ bytes, ends int }

func (n tally) String() string { return fmt.Sprintf("%8d bytes, %3d ends", n.bytes, n.ends) }

// witness is a client's handler that answers each byte with the tally: a 'q' in AnswerHits, and
// any other in Receive.
type witness struct {
	conn wire.Conn
	seen *tally
}

func (w witness) Drained()    {}
func (w witness) Ended(error) {}

func (w witness) Receive(p []byte) {
	for range p {
		w.conn.Write([]byte(w.seen.String()))
	}
}

func (w witness) AnswerHits(p, out []byte) (int, []byte) {
	if p[0] != 'q' {
		return 0, out
	}
	return 1, append(out, w.seen.String()...)
}

func (r rig) connectWitness(seen *tally) net.Conn {
	accept := func(c wire.Conn, _ wire.Peer) wire.Handler { return witness{c, seen} }
	if r.kind == "pipe" {
		return r.keep(r.Pipe(accept))
	}
	return r.dial(r.serve(accept))
}

// unreadConn is a priority connection whose transport has stopped reading, as if its loop or its
// goroutine never got a processor. So only a client can have its bytes delivered.
type unreadConn struct {
	rig
	conn      *conn
	seen      *tally
	stopped   chan struct{}
	onReceive func() // under Driver.mu; may be nil

	server net.Conn  // the other end
	socket *recorder // beneath server
}

// recorder is a socket that can keep what is written to it.
type recorder struct {
	net.Conn
	keeping bool
	kept    []byte
}

func (s *recorder) Write(p []byte) (int, error) {
	if !s.keeping {
		return s.Conn.Write(p)
	}
	s.kept = append(s.kept, p...)
	return len(p), nil
}

// newUnreadConn dials a server of its own, over TLS unless secure is nil.
func (r rig) newUnreadConn(secure *tls.Config, seen *tally) *unreadConn {
	listener, err := Listen("tcp", "127.0.0.1:0", 0)
	r.check(err)
	defer func() { _ = listener.Close() }()
	l := &unreadConn{rig: r, seen: seen, stopped: make(chan struct{})}
	to := wire.Target{Network: "tcp", Addr: listener.Addr().String(), TLS: secure, Priority: true}
	r.Do(func() { l.conn = r.Dial(to, l).(*conn) })
	socket, err := listener.Accept()
	r.check(err)
	l.socket = &recorder{Conn: r.keep(socket)}
	l.server = l.socket
	if secure != nil {
		l.server = tls.Server(l.socket, secure)
	}
	r.send(l.server, "the first bytes stop the transport")
	next(r, l.stopped)
	r.Do(func() {}) // which waits for that callback to end
	return l
}

func (l *unreadConn) Drained()    {}
func (l *unreadConn) Ended(error) { l.seen.ends++ }

func (l *unreadConn) Receive(p []byte) {
	select {
	case <-l.stopped:
		l.seen.bytes += len(p)
	default:
		l.conn.input = inputPaused // as SetReading would, if it did not pass over a priority connection
		l.conn.markChanged()
		close(l.stopped)
	}
	if l.onReceive != nil {
		l.onReceive()
	}
}

// encode returns what the server would put on the wire for a text.
func (l *unreadConn) encode(text string) []byte {
	l.socket.keeping = true
	l.send(l.server, text)
	encoded := l.socket.kept
	*l.socket = recorder{Conn: l.socket.Conn}
	return encoded
}

// arrive returns once the bytes are in the driver's socket.
func (l *unreadConn) arrive(encoded []byte) {
	want := l.queued() + len(encoded)
	l.send(l.socket, string(encoded))
	l.eventually("the bytes' arrival", func() bool { return l.queued() == want })
}

// queued returns how many bytes the driver's socket holds. It is safe in a callback and outside one.
func (l *unreadConn) queued() int {
	l.priority.mu.Lock()
	defer l.priority.mu.Unlock()
	return l.conn.priority.queued()
}

func (l *unreadConn) reset() {
	l.check(l.socket.Conn.(*net.TCPConn).SetLinger(0))
	l.check(l.socket.Close())
}

func (l *unreadConn) awaitReadable() {
	l.eventually("the end's arrival", func() bool {
		return slices.Contains(l.priority.appendReadable(nil), l.conn.priority)
	})
}

// besideAnUnreadConn runs a test for each driver and each kind of client, with and without TLS to the server.
func besideAnUnreadConn(t *testing.T, test func(l *unreadConn, client net.Conn)) {
	for _, server := range []string{"plain", "tls"} {
		t.Run(server, func(t *testing.T) {
			onEveryTransport(t, func(r rig) {
				var secure *tls.Config
				if server == "tls" {
					secure = r.tlsConfig()
				}
				seen := new(tally)
				test(r.newUnreadConn(secure, seen), r.connectWitness(seen))
			})
		})
	}
}

// ask checks the tally that a client's next request finds.
func (r rig) ask(client net.Conn, request string, want tally) {
	r.Helper()
	r.send(client, request)
	r.expect(client, want.String())
}

func TestPriorityBytesThatHaveArrivedGoBeforeAClients(t *testing.T) {
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		l.arrive(l.encode("1"))
		l.ask(client, "q", tally{bytes: 1})
		l.arrive(l.encode("2"))
		l.arrive(l.encode("3"))
		l.ask(client, "r", tally{bytes: 3})
	})
}

func TestMorePriorityBytesThanOneReadTakesGoBeforeAClients(t *testing.T) {
	const size = 2*readSize + 1
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		l.check(setReceiveBuffer(l.conn.priority, 4*size))
		l.arrive(l.encode(string(digits(size))))
		l.ask(client, "q", tally{bytes: size})
	})
}

func TestEveryPriorityConnectionGoesBeforeAClient(t *testing.T) {
	const connections = 200
	on(t, func(r rig) {
		seen := new(tally)
		client := r.connectWitness(seen)
		for range connections {
			l := r.newUnreadConn(nil, seen)
			l.arrive([]byte("1"))
		}
		r.ask(client, "q", tally{bytes: connections})
	}, "tcp")
}

func TestAPriorityConnectionsCloseGoesOnceBeforeAClientsBytes(t *testing.T) {
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		l.check(l.server.Close())
		l.awaitReadable()
		l.ask(client, "q", tally{ends: 1})
		l.ask(client, "q", tally{ends: 1})
	})
}

func TestAPriorityConnectionsResetGoesBeforeAClientsBytes(t *testing.T) {
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		l.reset()
		l.awaitReadable()
		l.ask(client, "q", tally{ends: 1})
	})
}

func TestAPriorityConnectionsPanicGoesBeforeAClientsBytes(t *testing.T) {
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		l.Do(func() { l.onReceive = func() { panic("secret") } })
		l.arrive(l.encode("1"))
		l.ask(client, "q", tally{bytes: 1, ends: 1})
	})
}

func TestAFailedWriteDoesNotHideAPriorityConnectionsLastBytesOrItsEnd(t *testing.T) {
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		l.arrive(l.encode("1"))
		l.inLoop(l.conn, func(e *endpoint) { e.transport = brokenTransport{e.transport} })
		l.Do(func() { l.conn.Write([]byte("2")) })
		l.eventually("the end", func() (ended bool) {
			l.Do(func() { ended = l.seen.ends > 0 })
			return ended
		})
		l.ask(client, "q", tally{bytes: 1, ends: 1})
	})
}

// brokenTransport fails every send.
type brokenTransport struct{ transport }

func (brokenTransport) send([]byte) (int, error) { return 0, io.ErrClosedPipe }

// A failed send uses up the socket's error, and is reported only with the calls of Soon.
func TestAClientFindsAPriorityConnectionsEndWhileAFailedWriteIsUnreported(t *testing.T) {
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		l.reset()
		l.awaitReadable()
		writer := worker{driver: l.Driver}
		defer writer.finish()
		e := l.conn.endpoint
		e.loop.enter(&writer)
		_, err := sendNow(e.fd, []byte("1"))
		e.recordSend(&writer, 0, err)
		e.loop.leave(&writer)
		if err == nil {
			l.Fatal("the send succeeded")
		}
		l.ask(client, "q", tally{ends: 1})
	})
}

func TestAClientDoesNotWaitForTheRestOfATLSRecord(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		seen := new(tally)
		l := r.newUnreadConn(r.tlsConfig(), seen)
		client := r.connectWitness(seen)
		l.arrive(l.encode("1"))
		record := l.encode("23")
		for i := range len(record) - 1 {
			l.arrive(record[i : i+1])
			r.ask(client, "q", tally{bytes: 1})
		}
		l.arrive(record[len(record)-1:])
		r.ask(client, "q", tally{bytes: 3})
	})
}

func TestAClientDoesNotWaitForAPriorityConnectionThatNeverRunsDry(t *testing.T) {
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		l.arrive(l.encode("1"))
		l.Do(func() { l.onReceive = func() { l.arrive(l.encode("2")) } })
		l.ask(client, "q", tally{bytes: 2}) // what had arrived, and one read more
	})
}

// crypto/tls answers a bad record with an alert, for which it needs the writer's lock.
func TestAClientDoesNotWaitForAPriorityConnectionsStalledWriter(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		seen := new(tally)
		l := r.newUnreadConn(r.tlsConfig(), seen)
		client := r.connectWitness(seen)
		r.Do(func() { give(l.conn, digits(beyondKernel)) })
		r.eventually("the start of the write", func() bool { return r.backlogOf(l.conn) < beyondKernel })
		l.arrive([]byte("no record"))
		r.ask(client, "q", tally{ends: 1})
	})
}

func TestAPriorityConnectionCarriesBytesBothWaysWithNoClient(t *testing.T) {
	want := digits(4 << 20)
	on(t, func(r rig) {
		accepted := make(chan *script, 1)
		to := r.serve(acceptor(echo, accepted))
		to.Priority = true
		var got []byte
		s := r.dialled(to, func(_ *script, p []byte) { got = append(got, p...) })
		r.Do(func() {
			s.SetReading(false) // which is ignored
			give(s, want)
			s.CloseWrite()
		})
		server := next(r, accepted)
		ends := []error{next(r, server.ended)}
		r.Do(server.Close)
		ends = append(ends, next(r, s.ended))
		if !slices.Equal(ends, []error{io.EOF, io.EOF}) {
			r.Errorf("ended with %v", ends)
		}
		if string(got) != "Q"+string(want) {
			r.Errorf("got %d bytes, %.40q", len(got), got)
		}
	}, "tcp", "unix", "tls")
}

func setReceiveBuffer(r *priorityReader, size int) error {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	return syscall.SetsockoptInt(r.fd, syscall.SOL_SOCKET, syscall.SO_RCVBUF, size)
}
