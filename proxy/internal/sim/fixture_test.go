package sim

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// fixture is a system with one proxy, on which a test decides what happens when. Time passes only while the
// test sleeps or waits. Every reply is held to the promises as well, with errors excused as during faults.
type fixture struct {
	*system
	t     *testing.T
	proxy *instance
}

// fixtureSetup has a round trip of 200 µs, no jitter, and the given settings under cache.
func fixtureSetup(cache ...string) setup {
	return setup{
		Proxies:    1,
		RedisLink:  world.Link{Delay: 100 * time.Microsecond},
		ClientLink: world.Link{Delay: time.Microsecond},
		Cache:      append([]string{"self-check: 0"}, cache...),
	}
}

func newFixture(t *testing.T, cache ...string) *fixture {
	return newFixtureWith(t, fixtureSetup(cache...))
}

func newFixtureWith(t *testing.T, s setup) *fixture {
	sys := newSystem(s, startRealProxy)
	sys.checker.FaultsUntil = math.MaxInt64
	sys.trace.start()
	t.Cleanup(sys.close)
	return &fixture{system: sys, t: t, proxy: sys.proxies[0]}
}

// fatalf fails the test, and prints the last events.
func (f *fixture) fatalf(format string, args ...any) {
	f.t.Helper()
	f.t.Fatalf(format+"\n%s", append(args, f.trace.last(*events))...)
}

// within lets time pass until a condition holds, for at most d, and reports whether it does.
func (f *fixture) within(d time.Duration, condition func() bool) bool {
	f.t.Helper()
	f.runUntil(d, condition)
	if f.checker.Violation != nil {
		f.fatalf("%v", f.checker.Violation)
	}
	return condition()
}

// sleep lets d pass on the virtual clock.
func (f *fixture) sleep(d time.Duration) {
	f.t.Helper()
	f.within(d, func() bool { return false })
}

// sharedConn returns the proxy's end of its oldest shared connection, which is known by its tracking. It first
// lets a millisecond pass, so that the connection is set up and idle.
func (f *fixture) sharedConn() *world.Conn {
	f.t.Helper()
	f.sleep(time.Millisecond)
	for _, conn := range f.world.Conns() {
		if f.primary.Tracks(conn.Peer()) {
			return conn
		}
	}
	f.fatalf("there is no shared connection")
	return nil
}

// redisConns returns the proxy's ends of its connections to the primary.
func (f *fixture) redisConns() []*world.Conn { return f.connsTo(f.primary) }

// redisConnsExcept is redisConns without one of them.
func (f *fixture) redisConnsExcept(one *world.Conn) []*world.Conn {
	return slices.DeleteFunc(f.redisConns(), func(conn *world.Conn) bool { return conn == one })
}

// awaitHeld waits until a pipe holds a text, and returns how many bytes it holds up to the end of that text.
func (f *fixture) awaitHeld(pipe *world.Pipe, text string) int {
	f.t.Helper()
	came := f.within(replyTimeout, func() bool { return bytes.Contains(pipe.Unread(), []byte(text)) })
	if !came {
		f.fatalf("%q never came", text)
	}
	return bytes.Index(pipe.Unread(), []byte(text)) + len(text)
}

// dial connects a client to the proxy, and runs commands that must not fail.
func (f *fixture) dial(commands ...string) *testClient {
	f.t.Helper()
	c := f.dialAt(&f.proxy.endpoint)
	for _, command := range commands {
		c.send(command)
		if c.next().IsError() {
			f.fatalf("%s failed", command)
		}
	}
	return c
}

func (f *fixture) dialAt(at *endpoint) *testClient {
	c := &testClient{fixture: f, client: at.dial()}
	c.client.onFrame = func(frame resp.Reply) { c.replies = append(c.replies, redistest.Reply(frame)) }
	return c
}

// testClient is a client that a test drives.
type testClient struct {
	fixture *fixture
	client  *client
	replies []redistest.Reply // that have arrived, and that the test has not taken yet
}

// send sends commands as one pipeline, and lets no time pass.
func (c *testClient) send(commands ...string) {
	c.client.conn.Machine().Do(func() {
		for _, command := range commands {
			c.client.send(redistest.Requests(command))
		}
	})
}

// hasEvent reports whether a reply has arrived, or the connection has closed.
func (c *testClient) hasEvent() bool { return len(c.replies) > 0 || c.client.isClosed() }

// next waits for a frame, and takes it.
func (c *testClient) next() redistest.Reply {
	c.fixture.t.Helper()
	c.fixture.within(replyTimeout, c.hasEvent)
	if len(c.replies) == 0 {
		c.fixture.fatalf("no reply; closed: %v", c.client.isClosed())
	}
	reply := c.replies[0]
	c.replies = c.replies[1:]
	return reply
}

// expect takes replies that must read as given. A text that ends in "…" is a prefix.
func (c *testClient) expect(wanted ...string) {
	c.fixture.t.Helper()
	for _, want := range wanted {
		got := c.next()
		if !got.Matches(want) {
			c.fixture.fatalf("got %q, want %q", got.String(), want)
		}
	}
}

// want is send and expect for one command.
func (c *testClient) want(command, want string) {
	c.fixture.t.Helper()
	c.send(command)
	c.expect(want)
}

// warm repeats a read until it is a hit.
func (c *testClient) warm(command, want string) {
	c.fixture.t.Helper()
	for range 5 {
		before := c.fixture.hits()
		c.want(command, want)
		if c.fixture.hits() > before {
			return
		}
	}
	c.fixture.fatalf("%s never hits", command)
}

// expectSilence lets many round trips pass, in which nothing may arrive.
func (c *testClient) expectSilence() {
	c.fixture.t.Helper()
	interrupted := c.fixture.within(30*time.Millisecond, c.hasEvent)
	if interrupted {
		c.fixture.fatalf("want silence, got %v; closed: %v", c.replies, c.client.isClosed())
	}
}

// expectClosed waits for the connection to close, with no reply before that.
func (c *testClient) expectClosed() {
	c.fixture.t.Helper()
	c.fixture.within(replyTimeout, c.hasEvent)
	if !c.client.isClosed() || len(c.replies) > 0 {
		c.fixture.fatalf("want a closed connection, got %v", c.replies)
	}
}
