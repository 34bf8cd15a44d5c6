package sim

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// script is a stage with one proxy, on which a test decides what happens when. Every
// reply is held to the promises as well.
type script struct {
	*stage
	t *testing.T
}

func scriptSetting(cache []string) setting {
	return setting{
		Proxies: 1, Link: world.Link{Delay: 100 * time.Microsecond}, Near: world.Link{Delay: time.Microsecond},
		Cache: append([]string{"self-check: 0"}, cache...),
	}
}

func newScript(t *testing.T, cache ...string) *script { return newScriptIn(t, scriptSetting(cache)) }

func newScriptIn(t *testing.T, where setting) *script {
	st := newStage(where, startHub)
	st.truth.FaultsUntil = math.MaxInt64
	st.record()
	t.Cleanup(st.close)
	return &script{st, t}
}

func (s *script) fatalf(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf(format+"\n%s", append(args, s.trace.last(*events))...)
}

// within lets up to so much time pass, and reports whether the condition has come true.
func (s *script) within(d time.Duration, condition func() bool) bool {
	s.t.Helper()
	if s.run(d, condition); s.truth.Violation != nil {
		s.fatalf("%v", s.truth.Violation)
	}
	return condition()
}

func (s *script) sleep(d time.Duration) {
	s.t.Helper()
	s.within(d, func() bool { return false })
}

// line returns the proxy's end of its oldest connection that tracks keys.
func (s *script) line() *world.Conn {
	s.t.Helper()
	s.sleep(time.Millisecond)
	for _, c := range s.world.Conns() {
		if s.primary.Tracks(c.Peer()) {
			return c
		}
	}
	s.fatalf("there is no line")
	return nil
}

// upstreams returns the proxy's ends of its connections to the primary.
func (s *script) upstreams() []*world.Conn {
	return slices.DeleteFunc(slices.Clone(s.world.Conns()), func(c *world.Conn) bool { return c.Peer().Machine() != s.primary.machine })
}

// awaitHeld waits until a pipe holds a text, and returns how much it holds up to its end.
func (s *script) awaitHeld(pipe *world.Pipe, text string) int {
	s.t.Helper()
	if !s.within(patience, func() bool { return bytes.Contains(pipe.Unread(), []byte(text)) }) {
		s.fatalf("%q never came", text)
	}
	return bytes.Index(pipe.Unread(), []byte(text)) + len(text)
}

// conn is a client that a test drives.
type conn struct {
	s       *script
	client  *client
	replies []redistest.Reply
}

// dial connects to the proxy, and runs commands that must not fail.
func (s *script) dial(commands ...string) *conn {
	s.t.Helper()
	c := &conn{s: s}
	c.client = s.stage.dial(&s.nodes[0].entrance, func(frame resp.Reply) {
		if frame != nil {
			c.replies = append(c.replies, redistest.Reply(frame))
		}
	})
	for _, command := range commands {
		if c.send(command); c.next().IsError() {
			s.fatalf("%s failed", command)
		}
	}
	return c
}

func (c *conn) send(commands ...string) {
	c.client.conn.Machine().Do(func() {
		for _, command := range commands {
			c.client.send(redistest.Requests(command))
		}
	})
}

func (c *conn) stirred() bool { return len(c.replies) > 0 || c.client.closed }

func (c *conn) next() redistest.Reply {
	c.s.t.Helper()
	if c.s.within(patience, c.stirred); len(c.replies) == 0 {
		c.s.fatalf("no reply; closed: %v", c.client.closed)
	}
	reply := c.replies[0]
	c.replies = c.replies[1:]
	return reply
}

// expect takes replies that must read as given. A text that ends in "…" is a prefix.
func (c *conn) expect(wanted ...string) {
	c.s.t.Helper()
	for _, want := range wanted {
		prefix, open := strings.CutSuffix(want, "…")
		if got := c.next().String(); got != want && (!open || !strings.HasPrefix(got, prefix)) {
			c.s.fatalf("got %q, want %q", got, want)
		}
	}
}

func (c *conn) want(command, want string) {
	c.s.t.Helper()
	c.send(command)
	c.expect(want)
}

// warm repeats a read until it is a hit.
func (c *conn) warm(command, want string) {
	c.s.t.Helper()
	for range 5 {
		before := c.s.hits()
		if c.want(command, want); c.s.hits() > before {
			return
		}
	}
	c.s.fatalf("%s never hits", command)
}

// expectSilence lets many round trips pass, in which nothing may arrive.
func (c *conn) expectSilence() {
	c.s.t.Helper()
	if c.s.within(30*time.Millisecond, c.stirred) {
		c.s.fatalf("want silence, got %v; closed: %v", c.replies, c.client.closed)
	}
}

func (c *conn) expectClosed() {
	c.s.t.Helper()
	if !c.s.within(patience, c.stirred) || len(c.replies) > 0 {
		c.s.fatalf("want a closed connection, got %v", c.replies)
	}
}
