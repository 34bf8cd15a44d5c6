package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// Promise 9: no client harms its neighbours. The tests that move hundreds of megabytes
// are not parallel.

// storeLarge gives the keys large0, large1 and so on a value of the size.
func storeLarge(server *redistest.Server, keys, size int) {
	for i := range keys {
		server.Do("SETRANGE", numbered("large", i), numbered("", size-1), "x")
	}
}

// discardBulks reads n strings of the size at full speed.
func discardBulks(c *conn, n, size int) error {
	header := resp.AppendHeader(nil, resp.Bulk, size)
	frame := make([]byte, len(header)+size+2)
	_ = c.SetReadDeadline(time.Now().Add(3 * redistest.Patience))
	for i := range n {
		if _, err := io.ReadFull(c, frame[:len(header)]); err != nil || !bytes.HasPrefix(frame, header) {
			return errors.Join(fmt.Errorf("reply %d starts with %q", i+1, frame[:len(header)]), err)
		}
		if _, err := io.ReadFull(c, frame[len(header):]); err != nil {
			return fmt.Errorf("reply %d: %w", i+1, err)
		}
	}
	return nil
}

// meanwhile repeats a neighbour's step during some work. The step may not fail.
func meanwhile(t *testing.T, step func(i int) error, work func()) {
	t.Helper()
	var neighbour sync.WaitGroup
	var done atomic.Bool
	defer neighbour.Wait()
	defer done.Store(true)
	neighbour.Go(func() {
		for i := 0; i == 0 || !done.Load(); i++ {
			if err := step(i); err != nil {
				t.Errorf("a neighbour: %v", err)
				return
			}
		}
	})
	work()
}

func tryWant(c *conn, command, want string) error {
	if got, err := c.TryDo(strings.Fields(command)...); err != nil || got.String() != want {
		return errors.Join(fmt.Errorf("%s got %.100q, want %q", command, got.String(), want), err)
	}
	return nil
}

func counting(c *conn) func(int) error {
	return func(i int) error { return tryWant(c, "INCR neighbour", numbered("", i+1)) }
}

func TestLargeHitsBehindAWriteStream(t *testing.T) {
	const size = 900_000
	server := redistest.Start(t)
	storeLarge(server, 1, size)
	d := startDaemon(t, upstreamAt(server.Addr), cacheWith())
	d.dial("GET large0", "GET large0")
	c := d.dial(slices.Repeat([]string{"SET n 0", "GET small"}, 20)...)
	c.Send(append([]string{"INCR n"}, slices.Repeat([]string{"GET large0"}, 1000)...)...)
	first := make([]byte, len(":1\r\n"))
	_, _ = io.ReadFull(c, first)
	equal(t, "INCR's reply", string(first), ":1\r\n")
	if err := discardBulks(c, 1000, size); err != nil {
		t.Error(err)
	}
	atMost(t, "the number of GETs that Redis ran", server.Calls("get"), 100)
	d.stayedUnder(150)
}

func TestLargeRepliesOfWritesStreamAndHoldUpNobody(t *testing.T) {
	const size = 400_000
	server := redistest.Start(t)
	server.Do("EVAL", "local v = string.rep('x', ARGV[1]) for i = 1, 1000 do redis.call('RPUSH', 'jobs', v) end", "0", numbered("", size))
	network := startRelay(t, server.Addr)
	network.Limit(500e6)
	d := startDaemon(t, upstreamAt(network.Addr), cacheWith())
	c, increment := d.dial("PING"), counting(d.dial("PING"))
	shared, ahead := sharedConnOf(t, network), 0
	meanwhile(t, func(i int) error {
		before := shared.Replies.Passed()
		defer func() { ahead = max(ahead, shared.Replies.Passed()-before) }()
		return increment(i)
	}, func() {
		c.Send(slices.Repeat([]string{"LPOP jobs"}, 1000)...)
		if err := discardBulks(c, 1000, size); err != nil {
			t.Error(err)
		}
	})
	atMost(t, "the most bytes on the shared connection ahead of a neighbour's reply", ahead, 50e6)
	d.stayedUnder(150)
}

func TestManyLargeReadsStayWithinRedisOutputLimit(t *testing.T) {
	const size = 1_100_000
	server := redistest.Start(t, "client-output-buffer-limit normal 32mb 0 0")
	storeLarge(server, 100, size)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	var clients []*conn
	for range 100 {
		clients = append(clients, p.dial("PING"))
	}
	meanwhile(t, counting(p.dial()), func() {
		for range 2 { // as a surprise, and again
			for i, c := range clients {
				c.Send(numbered("GET large", i))
			}
			for _, c := range clients {
				if err := discardBulks(c, 1, size); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}

func TestAReplyOverRedisOutputLimitClosesTheSharedConnectionOnceAtMost(t *testing.T) {
	server := redistest.Start(t, "client-output-buffer-limit normal 8mb 0 0")
	storeLarge(server, 1, 20e6)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	reader := p.dial("GET k")
	meanwhile(t, func(i int) error { return tryWant(reader, numbered("GET missing", i), "nil") }, func() {
		for range 2 {
			c := p.dial()
			c.Send(slices.Repeat([]string{"GET large0"}, 20)...)
			for range 20 {
				if _, open := nextUnlessClosed(t, c); !open {
					break // as Redis would have closed it
				}
			}
		}
	})
	atMost(t, "the number of closed shared connections", int(p.Status().Flushes[status.CauseDisconnect]), 1)
}

func TestAClientThatAsksForMuchAndLeavesHoldsUpNobody(t *testing.T) {
	const bytesPerSecond = 100e6
	server := redistest.Start(t)
	storeLarge(server, 20, 2e6)
	network := startRelay(t, server.Addr)
	network.Limit(bytesPerSecond)
	p := startProxy(t, upstreamAt(network.Addr), cacheWith())
	c, neighbour := p.dial("PING"), p.dial()
	p.warm(neighbour, "GET k", "nil")
	shared := sharedConnOf(t, network)
	c.Send(slices.Repeat(strings.Split(repeated(20, "GET large#", ";"), ";"), 10)...)
	eventually(t, "Redis has begun", func() bool { return server.Calls("get") > 1 })
	c.Close()
	neighbour.Run(slices.Repeat([]string{"INCR n"}, 10)...)
	p.hit(neighbour, "GET k", "nil")
	atMost(t, "the bytes on the shared connection ahead of a neighbour's replies", shared.Replies.Passed(), bytesPerSecond/2)
}

func TestClientsThatLeaveDuringAPauseFreeTheirPlaces(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith(), "limits: {max-clients: 200}")
	p.dial("PING")
	sendAndLeave := func(command string) {
		for range 3 {
			for range 100 {
				c := p.dial()
				c.Send(command)
				c.Close()
			}
			p.dial("NEARSIDE INFO").Close() // so that those before it have been accepted
			soon(t, 3, "the places are free", func() bool { return p.Status().Clients == 1 })
		}
	}
	server.Do("CLIENT", "PAUSE", "60000", "WRITE")
	sendAndLeave("INCR paused")
	equal(t, "the number of refused clients", p.Status().RejectedClients, 0)
	server.Do("CLIENT", "UNPAUSE")
	c := p.dial("INCR after")
	atMost(t, "the number of increments", c.Do("GET", "paused").Int(), 300)
	c.Close()
	sendAndLeave("INCR sent")
	becomes(t, p.dial(), "GET sent", "300")
}

func TestManySharedConnectionsCostNoMoreEachThanFew(t *testing.T) {
	t.Parallel()
	const side = 25
	server := redistest.Start(t, append(strings.Split(repeated(side, "user u# on >pw ~* +@all", ";"), ";"), "databases 32")...)
	p, outsider := startProxy(t, upstreamAt(server.Addr), cacheWith()), redistest.Dial(t, server.Addr)
	var clients []*conn
	// open gives a user a shared connection in each database, and returns the median of what one cost Redis.
	open := func(user int) int {
		db := -1
		return medianOf(side, func() int {
			db++
			return commandsRun(outsider, func() {
				clients = append(clients, p.dial(fmt.Sprintf("AUTH u%d pw", user), numbered("SELECT ", db), "GET k"))
			})
		})
	}
	writer := p.dial("GET k")
	write := func() { writer.Run("INCR n") }
	alone, early := medianCommands(outsider, write), open(0)
	for user := 1; user < side-1; user++ {
		open(user)
	}
	atMost(t, "the number of commands to open a late shared connection", open(side-1), early+2)
	atMost(t, "the number of commands for a write", medianCommands(outsider, write), alone+2)
	soon(t, 20, "idle shared connections get no heartbeats", func() bool {
		before := server.Calls("ping")
		time.Sleep(time.Second)
		return server.Calls("ping")-before < side*side/4
	})
	for _, c := range clients {
		c.Close()
	}
	soon(t, 20, "the shared connections without clients close", func() bool { return p.sharedConns() <= side })
	writer.Run("INCR n")
}

// exhaust has clients borrow connections until one is refused, and returns the error.
func exhaust(t *testing.T, clients []*conn) string {
	t.Helper()
	for _, c := range clients {
		if got := c.Do("WATCH", "k"); got.IsError() {
			return got.Text()
		}
	}
	t.Fatal("no client was refused")
	return ""
}

// handshake is what clients send first, and an ordinary write.
var handshake = []string{"AUTH secret", "HELLO 3", "SELECT 0", "CLIENT SETNAME a", "INCR n"}

func TestTheConnectionsThatExistServeWhileRedisIsFull(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret", "maxclients 12")
	p := startProxy(t, upstreamAt(server.Addr, "password: secret"), cacheWith())
	var clients []*conn
	for range 15 {
		clients = append(clients, p.dial(handshake...))
	}
	contains(t, exhaust(t, clients), "max number of clients")
	clients = nil
	for i := range 30 {
		clients = append(clients, p.dial())
		clients[i].Send(handshake...)
	}
	for _, c := range clients {
		c.Expect("OK", "[server…", "OK", "OK", "…")
	}
	p.warm(clients[0], "GET n", "45")
	equal(t, "readiness", p.Status().Ready, true)
	equal(t, "the number of outages", p.logs.FilterMessageSnippet("unreachable").Len(), 0)
}

func TestTheConnectionsThatExistServeWhileDescriptorsAreShort(t *testing.T) {
	t.Parallel()
	d := startDaemonWithin(t, 200, upstreamAt(redistest.Start(t, "requirepass secret").Addr, "password: secret"), cacheWith())
	d.get("/readyz") // its connection is kept for the next
	var clients []*conn
	for range 110 {
		clients = append(clients, d.dial(handshake...))
	}
	if got := exhaust(t, clients[1:]); !regexp.MustCompile("open files|descriptors").MatchString(got) || strings.Contains(got, "cannot reach") {
		t.Errorf("the error is %q", got)
	}
	clients[0].Run(handshake...)
	code, _ := d.get("/readyz")
	equal(t, "the status of /readyz", code, http.StatusOK)
}

func TestWritesGoOnWhileManyCachedKeysAreDeleted(t *testing.T) {
	const keys = 50_000
	server, p := setUp(t)
	server.Do("DEBUG", "POPULATE", numbered("", keys))
	names := strings.Fields(repeated(keys, "key:#", " "))
	c := p.dial()
	eventually(t, "the keys are cached", func() bool {
		for some := range slices.Chunk(names, 500) {
			c.Do(append([]string{"MGET"}, some...)...)
		}
		return p.Status().CachedKeys >= keys
	})
	meanwhile(t, counting(p.dial()), func() {
		equal(t, "the number of deleted keys", server.Do(append([]string{"UNLINK"}, names...)...).Int(), keys)
		c.Run("INCR n")
		c.Want("MGET "+names[0]+" "+names[keys-1], "[nil nil]")
	})
	eventually(t, "the entries are freed", func() bool { return p.Status().CachedKeys < 10 })
	equal(t, "the number of closed shared connections", p.Status().Flushes[status.CauseDisconnect], 0)
}

// beginSet sends all of a SET but its last two bytes.
func beginSet(c *conn, size int) error {
	request := resp.Command("SET", "k", strings.Repeat("v", size))
	return c.TrySend(request[:len(request)-2])
}

func TestTheClientThatHoldsMostIsClosedPastTheCommonLimit(t *testing.T) {
	t.Parallel()
	p := startProxy(t, upstreamAt(redistest.Start(t).Addr), cacheWith(), "limits: {max-client-memory: 32mb}")
	hog, modest := p.dial(), []*conn{p.dial(), p.dial(), p.dial(), p.dial()}
	if err := beginSet(hog, 24e6); err != nil {
		t.Fatal(err)
	}
	soon(t, 3, "the request is counted", func() bool { return p.Status().ClientMemory >= 24e6 })
	for _, c := range modest { // one of these passes the limit
		if err := beginSet(c, 3e6); err != nil {
			t.Fatal(err)
		}
	}
	hog.ExpectClosed()
	for _, c := range modest {
		c.SendBytes([]byte("\r\n"))
		c.Expect("OK")
	}
	equal(t, "the number of dropped clients", p.Status().DroppedClients, 1)
	contains(t, p.logText(), "max-client-memory")
	eventually(t, "the buffers are given back", func() bool { return p.Status().ClientMemory < 1e6 })
}

// The bounds are those of "Memory and CPU" in docs/tuning.md, with an empty cache.
func TestAllClientsBuffersTogetherStayWithinTheirLimit(t *testing.T) {
	const buffers, value, runtime = 32 << 20, 8_000_000, 40 << 20
	crowdWithValues(t, value).stayedUnder((4*buffers + value + runtime) / 1_000_000)
	t.Setenv("GOMEMLIMIT", "60MiB") // as the proxy sets it where the cache leaves 80 MiB of a container
	crowdWithValues(t, value).stayedUnder((buffers*5/4 + value + runtime) / 1_000_000)
}

func crowdWithValues(t *testing.T, size int) *daemon {
	server := redistest.Start(t)
	storeLarge(server, 1, size)
	d := startDaemon(t, upstreamAt(server.Addr), cacheWith(), "limits: {max-client-memory: 32mb}")
	neighbour := d.dial()
	increment := counting(neighbour)
	for i := range 30 {
		uploader := d.dial()
		go func() { _ = beginSet(uploader, size) }() // it may have to wait, or be closed half way
		d.dial().Send("GET large0", "GET large0")
		if err := increment(i); err != nil {
			t.Fatal(err)
		}
	}
	return d
}
