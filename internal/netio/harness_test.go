package netio

import (
	"bytes"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/wire"
)

const wait = 20 * time.Second

// script is a handler made of the functions that a test gives it.
type script struct {
	wire.Conn
	peer    wire.Peer
	receive func(s *script, p []byte)
	drained func(s *script)
	ended   chan error
}

func (s *script) Receive(p []byte) { s.receive(s, p) }
func (s *script) Drained()         { s.drained(s) }
func (s *script) Ended(err error)  { s.ended <- err }

// give queues p itself on c.
func give(c wire.Conn, p []byte) {
	var buffer wire.Buffer
	buffer.Adopt(p)
	c.Give(p, &buffer)
}

func echo(s *script, p []byte) { s.Write(p) }

// quickScript answers each leading 'q' with a 'Q', one at a time.
type quickScript struct{ *script }

func (quickScript) AnswerHits(p, out []byte) (int, []byte) {
	switch p[0] {
	case 'q':
		return 1, append(out, 'Q')
	case '!':
		panic("secret")
	}
	return 0, out
}

// rig is a Driver with one way for clients to reach it.
type rig struct {
	*testing.T
	*Driver
	kind string // tcp, unix, tls or pipe
}

func onBothDrivers(t *testing.T, test func(rig))    { on(t, test, "tcp") }
func onEveryTransport(t *testing.T, test func(rig)) { on(t, test, "tcp", "unix", "tls", "pipe") }

func on(t *testing.T, test func(rig), kinds ...string) {
	for _, driver := range []string{"default", "goroutines"} {
		for _, kind := range kinds {
			t.Run(driver+"/"+kind, func(t *testing.T) {
				t.Setenv("NEARSIDE_DRIVER", driver)
				d := New(zap.NewNop())
				t.Cleanup(d.Close)
				test(rig{t, d, kind})
			})
		}
	}
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// tempDir has a name that is short enough for a Unix socket.
func (r rig) tempDir() string {
	dir, err := os.MkdirTemp("", "netio")
	r.check(err)
	r.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// tlsConfig serves for both ends.
func (r rig) tlsConfig() *tls.Config {
	return redistest.NewCertificate(r.T, r.TempDir()).Client
}

// serve returns where accept listens.
func (r rig) serve(accept wire.Acceptor) wire.Target {
	to := wire.Target{Network: "tcp", Addr: "127.0.0.1:0", Timeout: wait}
	var secure func() *tls.Config
	switch r.kind {
	case "unix":
		to.Network, to.Addr = "unix", filepath.Join(r.tempDir(), "s")
	case "tls":
		config := r.tlsConfig()
		to.TLS, secure = config, func() *tls.Config { return config }
	}
	l, err := Listen(to.Network, to.Addr, 0)
	r.check(err)
	r.Serve(l, secure, accept)
	to.Addr = l.Addr().String()
	return to
}

func (r rig) dial(to wire.Target) (client net.Conn) {
	var err error
	if to.TLS != nil {
		client, err = tls.Dial(to.Network, to.Addr, to.TLS)
	} else {
		client, err = net.Dial(to.Network, to.Addr)
	}
	r.check(err)
	return r.keep(client)
}

func (r rig) keep(client net.Conn) net.Conn {
	r.Cleanup(func() { _ = client.Close() })
	r.check(client.SetDeadline(time.Now().Add(wait)))
	return client
}

func acceptor(receive func(*script, []byte), accepted chan<- *script) wire.Acceptor {
	return func(c wire.Conn, peer wire.Peer) wire.Handler {
		s := &script{Conn: c, peer: peer, receive: receive, ended: make(chan error, 2)}
		if accepted != nil {
			accepted <- s
		}
		return quickScript{s}
	}
}

// connect returns the two ends of a new client's connection.
func (r rig) connect(receive func(*script, []byte)) (client net.Conn, s *script) {
	accepted := make(chan *script, 1)
	if r.kind == "pipe" {
		client = r.keep(r.Pipe(acceptor(receive, accepted)))
	} else {
		client = r.dial(r.serve(acceptor(receive, accepted)))
	}
	return client, next(r, accepted)
}

func (r rig) send(c net.Conn, text string) {
	r.Helper()
	_, err := io.WriteString(c, text)
	r.check(err)
}

func (r rig) expect(c net.Conn, want string) {
	r.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(c, got)
	r.check(err)
	if string(got) != want {
		r.Fatalf("got %.40q, want %.40q", got, want)
	}
}

func (r rig) expectLast(c net.Conn, want string) {
	r.Helper()
	got, err := io.ReadAll(c)
	r.check(err)
	if string(got) != want {
		r.Fatalf("got %d bytes, %.40q; want %d, %.40q", len(got), got, len(want), want)
	}
}

func (r rig) eventually(what string, holds func() bool) {
	r.Helper()
	for end := time.Now().Add(wait); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			r.Fatalf("never happened: %s", what)
		}
	}
}

// openConns returns how many connections have not been aborted.
func (r rig) openConns() (n int) {
	r.Do(func() { n = len(r.conns) })
	return n
}

func (r rig) backlogOf(c wire.Conn) (n int) {
	r.Do(func() { n = c.Backlog() })
	return n
}

// inLoop calls f with a connection's endpoint, in the loop that owns it.
func (r rig) inLoop(c wire.Conn, f func(*endpoint)) {
	var e *endpoint
	r.Do(func() { e = c.(*conn).endpoint })
	w := worker{driver: r.Driver}
	defer w.finish()
	e.loop.enter(&w)
	defer e.loop.leave(&w)
	f(e)
}

func next[T any](r rig, from <-chan T) (v T) {
	r.Helper()
	select {
	case v = <-from:
	case <-time.After(wait):
		r.Fatal("nothing came")
	}
	return v
}

// digits returns n bytes that show any reordering, and that quickScript leaves alone.
func digits(n int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	block := make([]byte, 9973)
	for i := range block {
		block[i] = '0' + byte(random.IntN(10))
	}
	return bytes.Repeat(block, n/len(block)+1)[:n]
}
