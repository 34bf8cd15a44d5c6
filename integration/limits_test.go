package integration

import (
	"bytes"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

// The tests of a process's memory are not parallel, because they are heavy.

func (d *daemon) stayedUnder(megabytes int64) {
	d.t.Helper()
	_, peak := d.Memory()
	if d.t.Logf("peak resident memory: %d MB", peak/1e6); peak == 0 || peak > megabytes*1e6 {
		d.t.Errorf("the limit is %d MB", megabytes)
	}
}

func TestAMillionPipedCommandsTakeLittleMemory(t *testing.T) {
	d := startDaemon(t, upstreamAt(redistest.Start(t).Addr))
	pipe := redisTool(t.Context(), "redis-cli", d.addr, "--pipe")
	pipe.Stdin = bytes.NewReader(bytes.Repeat(redistest.Requests("SET k "+strings.Repeat("v", 100), "INCR n"), 500_000))
	contains(t, output(t, pipe), "errors: 0, replies: 1000000")
	d.dial().Want("GET n", "500000")
	d.stayedUnder(150)
}

func TestClientsThatDoNotReadHarmNobody(t *testing.T) {
	d := startDaemon(t, upstreamAt(redistest.Start(t).Addr), cacheWith())
	message := strings.Repeat("m", 100_000)
	other := d.dial("SET k " + message)
	d.dial("SUBSCRIBE news")
	for range 3000 {
		other.Do("PUBLISH", "news", message)
	}
	// A pipeline that is sent whole before anything is read.
	greedy := d.dial()
	greedy.SendBytes(bytes.Repeat(redistest.Requests("GET k"), 3000))
	other.Want("GET k", message)
	for range 3000 {
		equal(t, "a reply's length", len(greedy.Next()), len(message)+len("$100000\r\n\r\n"))
	}
	d.stayedUnder(150)
}

func TestIdleClientsAreCheap(t *testing.T) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		t.Fatal(err)
	}
	clients := int(min(10_000, files.Cur-500))
	server := redistest.Start(t)
	d := startDaemon(t, upstreamAt(server.Addr))
	for range clients {
		d.dial("GET k")
	}
	d.stayedUnder(int64(max(50, clients/50)))
	if connected := server.Do("INFO").Info("connected_clients"); len(connected) > 1 {
		t.Errorf("Redis has %s connections", connected)
	}
}

func TestAHugeValuePassesWithoutBeingHeldSeveralTimes(t *testing.T) {
	const size = 200 << 20
	d := startDaemon(t, upstreamAt(redistest.Start(t).Addr))
	c, other, chunk := d.dial(), d.dial(), bytes.Repeat([]byte("v"), 1<<20)
	c.SendBytes(resp.AppendHeader([]byte("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n"), resp.Bulk, size))
	for range size / len(chunk) {
		c.SendBytes(chunk)
		other.Want("PING", "PONG")
	}
	c.SendBytes([]byte("\r\n"))
	c.Expect("OK")
	c.Send("GET k")
	if _, err := io.CopyN(io.Discard, c, size+int64(len("$209715200\r\n\r\n"))); err != nil {
		t.Fatal(err)
	}
	c.Want("STRLEN k", "209715200")
	d.stayedUnder(size * 2 / 1_000_000)
}

func TestEachLimitRefusesWithItsName(t *testing.T) {
	t.Parallel()
	p := startProxy(t, upstreamAt(redistest.Start(t).Addr), cacheWith(),
		"limits: {max-request-size: 2mb, max-reply-depth: 8, max-in-flight: 2, max-output-buffer: 1mb}")
	c := p.dial()
	c.SendBytes([]byte("*2\r\n$3\r\nGET\r\n$3000000\r\n"))
	c.Expect("-ERR Protocol error: request exceeds Nearside's limits.max-request-size")
	c.ExpectClosed()

	c = p.dial()
	c.Want("EVAL return{{{{{{{{1}}}}}}}} 0", "[[[[[[[[1]]]]]]]]")
	c.Want("EVAL return{{{{{{{{{1}}}}}}}}} 0", "-ERR nearside: the reply nests deeper than limits.max-reply-depth")
	p.dial("WATCH k").Want("EVAL return{{{{{{{{{1}}}}}}}}} 0", "-ERR nearside: the reply nests deeper than limits.max-reply-depth")

	c.Run("SETRANGE large 30000000 x", "COPY large larger", "COPY large largest")
	c.Send("GETDEL large", "GETDEL larger", "GETDEL largest") // a read would wait for the client instead
	eventually(t, "the slow reader is closed", func() bool { return p.Status().DroppedClients == 1 })
	contains(t, p.logs.FilterMessage("closing a client").All()[0].ContextMap()["cause"].(string), "max-output-buffer")
}

func TestCommandsInFlightAreBounded(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	network := startRelay(t, server.Addr)
	c := startProxy(t, upstreamAt(network.Addr), cacheWith(), "limits: {max-in-flight: 2}").dial("PING")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	c.Send("INCR n", "INCR n", "INCR n", "INCR n")
	awaitHeld(t, shared.Replies, ":2\r\n")
	c.ExpectSilence()
	equal(t, "the increments so far", server.Do("GET", "n").Int(), 2)
	shared.Release()
	c.Expect("1", "2", "3", "4")
}
