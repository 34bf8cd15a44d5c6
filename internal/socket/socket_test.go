package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

func pair(t *testing.T) (*Conn, *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	far, err := listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	c := New(near)
	t.Cleanup(func() {
		c.Close()
		_ = far.Close()
	})
	return c, far
}

type handlerFunc func() error

func (f handlerFunc) Input() (Want, error) { return Want{}, f() }

func (handlerFunc) Idle() {}

func TestWritesToAPeerThatDoesNotReadQueueInOrder(t *testing.T) {
	c, peer := pair(t)
	source, sent := rand.NewChaCha8([32]byte{}), make([]byte, 32<<20)
	_, _ = source.Read(sent)
	rng := rand.New(source)
	for rest := sent; len(rest) > 0; {
		n := min(len(rest), 1<<rng.IntN(20))
		if lent := bytes.Clone(rest[:n]); rng.IntN(2) == 0 {
			c.Give(lent)
		} else {
			c.Write(lent)
			clear(lent)
		}
		rest = rest[n:]
	}
	if c.Backlog() == 0 || c.Drains(0, 0) {
		t.Fatal("nothing is waiting")
	}
	go c.CloseWrite()
	if got, err := io.ReadAll(peer); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("the peer read %d other bytes: %v", len(got), err)
	}
}

func TestACloseThatHidesBehindDataIsFound(t *testing.T) {
	c, peer := pair(t)
	_, _ = peer.Write([]byte("a"))
	err := c.Serve(handlerFunc(func() error {
		switch string(c.In.Bytes()) {
		case "a":
			_, _ = peer.Write([]byte("b"))
		case "ab":
			_, _ = peer.Write([]byte("c"))
			return peer.CloseWrite()
		}
		return nil
	}))
	if !errors.Is(err, io.EOF) || string(c.In.Bytes()) != "abc" {
		t.Errorf("read %q, then %v", c.In.Bytes(), err)
	}
}

func TestWakeCallsTheHandlerWithoutInput(t *testing.T) {
	c, _ := pair(t)
	go c.Wake()
	if err := c.Serve(handlerFunc(func() error { return errors.ErrUnsupported })); !errors.Is(err, errors.ErrUnsupported) {
		t.Error(err)
	}
}

func TestAnInboxGrowsWithWhatArrivesNotWithWhatIsPromised(t *testing.T) {
	var in Inbox
	for len(in.Bytes()) < 4<<20 {
		space := in.Space(512 << 20)
		if held := len(in.Bytes()); len(space) > 8*max(held, Large) {
			t.Fatalf("%d bytes of room after %d", len(space), held)
		}
		in.Commit(len(space))
	}
}

func TestALargeSliceOfAnInboxIsNeverOverwritten(t *testing.T) {
	var in Inbox
	fill := func(with byte) {
		for len(in.Bytes()) <= 2*Large {
			space := in.Space(0)
			in.Commit(copy(space, bytes.Repeat([]byte{with}, len(space))))
		}
	}
	fill('a')
	kept := in.Take(len(in.Bytes()))
	if fill('b'); bytes.Contains(kept, []byte("b")) {
		t.Error("it was overwritten")
	}
}
