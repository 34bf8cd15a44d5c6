package redistest

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// Conn is a client that sends nothing of its own accord. Its Try methods return
// errors, and may be used from any one goroutine; the others fail the test.
type Conn struct {
	net.Conn
	t       T
	in      []byte // read, and not yet returned
	scanner resp.Scanner
}

// Dial connects to host:port or to the path of a Unix socket.
func Dial(t T, addr string) *Conn {
	t.Helper()
	c, err := TryDial(t, addr)
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(c.Close)
	return c
}

// TryDial is Dial, but the caller closes the connection.
func TryDial(t T, addr string) (*Conn, error) {
	network := "tcp"
	if strings.HasPrefix(addr, "/") {
		network = "unix"
	}
	conn, err := net.DialTimeout(network, addr, Patience)
	if err != nil {
		return nil, err
	}
	return Over(t, conn), nil
}

// Over speaks RESP over a connection.
func Over(t T, conn net.Conn) *Conn { return &Conn{Conn: conn, t: t} }

// Close closes the connection.
func (c *Conn) Close() { _ = c.Conn.Close() }

// Requests encodes commands whose arguments are separated by spaces.
func Requests(commands ...string) (requests []byte) {
	for _, command := range commands {
		requests = resp.AppendCommand(requests, strings.Fields(command)...)
	}
	return requests
}

// TrySend writes bytes.
func (c *Conn) TrySend(data []byte) error {
	_ = c.SetWriteDeadline(time.Now().Add(Patience))
	_, err := c.Write(data)
	return err
}

// TryNext reads a frame, waiting no longer than given.
func (c *Conn) TryNext(within time.Duration) (Reply, error) {
	hasDeadline := false
	for {
		n, err := c.scanner.Next(c.in)
		if n > 0 || err != nil {
			reply := Reply(c.in[:n])
			c.in = c.in[n:]
			return reply, err
		}
		if !hasDeadline { // a frame that has already been read costs no system call
			_ = c.SetReadDeadline(time.Now().Add(within))
			hasDeadline = true
		}
		if err := c.readMore(); err != nil {
			return "", err
		}
	}
}

// readMore adds to the bytes that have been read. An error that comes with bytes is left for the next read.
func (c *Conn) readMore() error {
	if len(c.in) == cap(c.in) {
		missing := c.scanner.Need() - len(c.in)
		c.in = slices.Grow(c.in, max(4<<10, len(c.in), missing))
	}
	n, err := c.Read(c.in[len(c.in):cap(c.in)])
	c.in = c.in[:len(c.in)+n]
	if n > 0 {
		return nil
	}
	return err
}

// TryDo sends a command and reads a frame.
func (c *Conn) TryDo(args ...string) (Reply, error) {
	if err := c.TrySend(resp.Command(args...)); err != nil {
		return "", err
	}
	return c.TryNext(Patience)
}

// SendBytes writes bytes.
func (c *Conn) SendBytes(data []byte) {
	c.t.Helper()
	if err := c.TrySend(data); err != nil {
		c.t.Fatalf("cannot send: %v", err)
	}
}

// Send writes commands, as Requests takes them, in one piece.
func (c *Conn) Send(commands ...string) {
	c.t.Helper()
	c.SendBytes(Requests(commands...))
}

// Next reads a frame.
func (c *Conn) Next() Reply {
	c.t.Helper()
	reply, err := c.TryNext(Patience)
	if err != nil {
		c.t.Fatalf("no reply: %v", err)
	}
	return reply
}

// Do sends a command and reads a frame.
func (c *Conn) Do(args ...string) Reply {
	c.t.Helper()
	c.SendBytes(resp.Command(args...))
	return c.Next()
}

// Expect reads frames that must match the texts, as in Reply.Matches.
func (c *Conn) Expect(wanted ...string) {
	c.t.Helper()
	for i, want := range wanted {
		got := c.Next()
		if !got.Matches(want) {
			c.t.Fatalf("reply %d is %.300q, want %.300q", i+1, got.String(), want)
		}
	}
}

// Want is Send and Expect for one command.
func (c *Conn) Want(command, want string) {
	c.t.Helper()
	c.Send(command)
	c.Expect(want)
}

// Run sends commands that must not fail, one at a time.
func (c *Conn) Run(commands ...string) {
	c.t.Helper()
	for _, command := range commands {
		if reply := c.Do(strings.Fields(command)...); reply.IsError() {
			c.t.Fatalf("%s: %v", command, reply)
		}
	}
}

// ExpectSilence checks that nothing arrives for a moment.
func (c *Conn) ExpectSilence() {
	c.t.Helper()
	if reply, err := c.TryNext(30 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("want silence, got %v (%v)", reply, err)
	}
}

// ExpectClosed checks that the peer closes without sending more.
func (c *Conn) ExpectClosed() {
	c.t.Helper()
	if reply, err := c.TryNext(Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("want a closed connection, got %v (%v)", reply, err)
	}
}
