package redistest

import (
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// Reply is one frame as it stood on the wire.
type Reply string

// Text returns the contents of a string, error or number, and nothing for no reply.
func (r Reply) Text() string {
	if r == "" {
		return ""
	}
	return string(resp.Reply(r).Text())
}

// Int returns a number, from an integer or a string, or 0.
func (r Reply) Int() int {
	n, _ := strconv.Atoi(r.Text())
	return n
}

// IsError reports whether the reply is an error.
func (r Reply) IsError() bool { return resp.Reply(r).IsError() }

// Elements returns an aggregate's elements.
func (r Reply) Elements() (elements []Reply) {
	for element := range resp.Reply(r).Elements() {
		elements = append(elements, Reply(element))
	}
	return elements
}

// Info returns a field of a reply like INFO's.
func (r Reply) Info(name string) string {
	_, rest, _ := strings.Cut("\n"+r.Text(), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Matches reports whether the reply's String is a text. A text that ends in "…" need only be its start.
func (r Reply) Matches(text string) bool {
	if prefix, isPrefix := strings.CutSuffix(text, "…"); isPrefix {
		return strings.HasPrefix(r.String(), prefix)
	}
	return r.String() == text
}

// String is the reply for a person: nil, a text, -error or [elements].
func (r Reply) String() string {
	switch reply := resp.Reply(r); {
	case len(r) == 0:
		return "no reply"
	case reply.IsNull():
		return "nil"
	case reply.IsError():
		return "-" + r.Text()
	case !strings.ContainsRune("*~%>", rune(r[0])):
		return r.Text()
	}
	var texts []string
	for _, element := range r.Elements() {
		texts = append(texts, element.String())
	}
	return "[" + strings.Join(texts, " ") + "]"
}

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
	for waiting := false; ; waiting = true {
		if n, err := c.scanner.Next(c.in); n > 0 || err != nil {
			reply := Reply(c.in[:n])
			c.in = c.in[n:]
			return reply, err
		}
		if !waiting {
			_ = c.SetReadDeadline(time.Now().Add(within))
		}
		if len(c.in) == cap(c.in) {
			c.in = slices.Grow(c.in, max(4<<10, len(c.in), c.scanner.Need()-len(c.in)))
		}
		n, err := c.Read(c.in[len(c.in):cap(c.in)])
		if c.in = c.in[:len(c.in)+n]; n == 0 && err != nil {
			return "", err
		}
	}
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

// Expect reads frames that must read as given. A text that ends in "…" is a prefix.
func (c *Conn) Expect(wanted ...string) {
	c.t.Helper()
	for i, want := range wanted {
		prefix, open := strings.CutSuffix(want, "…")
		if got := c.Next().String(); got != want && (!open || !strings.HasPrefix(got, prefix)) {
			c.t.Fatalf("reply %d is %.300q, want %.300q", i+1, got, want)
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
