// Package scripted is a wire.Host for tests that are lists of events. Its clock moves only when the test
// says so, and its sockets only record what is written. It knows no command of Redis's: each byte that
// arrives is one that the test has spelt out.
//
// Requests are shown as words, with "; " between two of them. Frames are written as follows:
//
//	+OK   -ERR text   :1   a simple string, an error, an integer
//	$text                  a bulk string
//	*a b                   an array of bulk strings
//	%name value            a map of bulk strings
//	>key key               an invalidation; with no key, that of a flush
//
// In both, <1> stands for the first random token that the host has given out, <2> for the second, and so on.
package scripted

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// Host implements wire.Host.
type Host struct {
	// Sockets are those that have been dialled, in order.
	Sockets []*Socket

	now    time.Duration
	timers []*timer // in the order in which they are due
	tokens uint64   // how many random numbers have been given out
}

type timer struct {
	due     time.Duration
	call    func()
	stopped bool
}

func (t *timer) Stop() { t.stopped = true }

// NewHost returns a host whose clock has been running for an hour.
func NewHost() *Host { return &Host{now: time.Hour} }

// Now implements wire.Host.
func (h *Host) Now() time.Duration { return h.now }

// After implements wire.Host.
func (h *Host) After(delay time.Duration, call func()) wire.Timer {
	t := &timer{due: h.now + delay, call: call}
	h.timers = append(h.timers, t)
	slices.SortStableFunc(h.timers, func(a, b *timer) int { return cmp.Compare(a.due, b.due) })
	return t
}

// Soon implements wire.Host.
func (h *Host) Soon(call func()) { h.After(0, call) }

// SetAccepting implements wire.Host.
func (h *Host) SetAccepting(bool) {}

// Random implements wire.Host. It counts from 1, so that a test can name each token.
func (h *Host) Random() uint64 {
	h.tokens++
	return h.tokens
}

// Dial implements wire.Host.
func (h *Host) Dial(_ wire.Target, handler wire.Handler) wire.Conn {
	socket := &Socket{handler: handler}
	h.Sockets = append(h.Sockets, socket)
	return socket
}

// Pass moves the clock, and makes the calls that fall due. Passing no time ends a round of events.
func (h *Host) Pass(duration time.Duration) {
	end := h.now + duration
	for len(h.timers) > 0 && h.timers[0].due <= end {
		t := h.timers[0]
		h.timers = h.timers[1:]
		h.now = max(h.now, t.due)
		if !t.stopped {
			t.call()
		}
	}
	h.now = end
}

// Socket implements wire.Conn.
type Socket struct {
	wire.Conn // nil: the state machines under test need none of its other methods

	handler wire.Handler
	written []byte
	closed  bool
}

// Write implements wire.Conn.
func (s *Socket) Write(p []byte) { s.written = append(s.written, p...) }

// Give implements wire.Conn.
func (s *Socket) Give(p []byte, _ *wire.Buffer) { s.Write(p) }

// Close implements wire.Conn.
func (s *Socket) Close() { s.closed = true }

// Abort implements wire.Conn.
func (s *Socket) Abort() { s.closed = true }

// Acknowledged implements wire.Conn.
func (s *Socket) Acknowledged() bool { return false }

// RemoteAddr implements wire.Conn.
func (s *Socket) RemoteAddr() net.Addr { return nil }

// Closed reports whether the state machine has closed the socket.
func (s *Socket) Closed() bool { return s.closed }

// TakeWritten returns the requests that have been written since its last call.
func (s *Socket) TakeWritten() string {
	requests := Requests(s.written)
	s.written = nil
	return requests
}

// Receive has frames arrive, all in one read.
func (s *Socket) Receive(frames ...string) { s.ReceiveBytes(slices.Concat(Frames(frames...)...)) }

// ReceiveBytes has bytes arrive, unless the socket has been closed.
func (s *Socket) ReceiveBytes(p []byte) {
	if !s.closed {
		s.handler.Receive(p)
	}
}

// Fail ends the connection from the other side.
func (s *Socket) Fail(err error) { s.handler.Ended(err) }

// The token that is made from a small number is that number in two hex digits, and then zeros.
var (
	tokenText = regexp.MustCompile(`[0-9a-f]{2}0{14}`)
	tokenName = regexp.MustCompile(`<\d+>`)
)

// Requests shows encoded requests as words.
func Requests(encoded []byte) string {
	var requests []string
	var parser resp.Parser
	for len(encoded) > 0 {
		size, err := parser.Next(encoded)
		if size == 0 || err != nil {
			return fmt.Sprintf("malformed: %q", encoded)
		}
		requests = append(requests, strings.Trim(fmt.Sprintf("%s", parser.Args), "[]"))
		encoded = encoded[size:]
	}
	return tokenText.ReplaceAllStringFunc(strings.Join(requests, "; "), func(token string) string {
		number, _ := strconv.ParseInt(token[:2], 16, 64)
		return fmt.Sprintf("<%d>", number)
	})
}

// Frames encodes frames.
func Frames(texts ...string) []resp.Reply {
	var frames []resp.Reply
	for _, text := range texts {
		frames = append(frames, Frame(text))
	}
	return frames
}

// Frame encodes one frame.
func Frame(text string) resp.Reply {
	text = tokenName.ReplaceAllStringFunc(text, func(name string) string {
		number, _ := strconv.Atoi(strings.Trim(name, "<>"))
		return fmt.Sprintf("%02x%014d", number, 0)
	})
	words := strings.Fields(text[1:])
	switch text[0] {
	case '$':
		return resp.AppendBulk(nil, text[1:])
	case '*':
		return resp.Command(words...)
	case '%':
		frame := fmt.Appendf(nil, "%%%d\r\n", len(words)/2)
		for _, word := range words {
			frame = resp.AppendBulk(frame, word)
		}
		return frame
	case '>':
		push := resp.AppendBulk([]byte(">2\r\n"), "invalidate")
		if len(words) == 0 {
			return append(push, "_\r\n"...)
		}
		return resp.AppendCommand(push, words...)
	}
	return resp.Reply(text + "\r\n")
}

// Log is what a state machine has told a test, in words.
type Log struct{ entries []string }

// Addf adds an entry.
func (l *Log) Addf(format string, args ...any) {
	l.entries = append(l.entries, fmt.Sprintf(format, args...))
}

// Take returns the entries since its last call, with "; " between two of them.
func (l *Log) Take() string {
	entries := strings.Join(l.entries, "; ")
	l.entries = nil
	return entries
}
