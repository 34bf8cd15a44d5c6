package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
	"github.com/nearside/nearside/internal/status"
)

// The proxy follows its address, and uses one server at a time.

// tryCommands is tryAll on a new client.
func (p *nearside) tryCommands(commands ...string) reply {
	c, err := redistest.TryDial(p.t, p.addr)
	if err != nil {
		return ""
	}
	defer c.Close()
	return tryAll(c, commands)
}

// tryAll returns the last reply, or the first error, or nothing if the client is closed.
func tryAll(c *conn, commands []string) (last reply) {
	for _, command := range commands {
		if last, _ = c.TryDo(strings.Fields(command)...); last == "" || last.IsError() {
			break
		}
	}
	return last
}

func TestWritesFollowAnAddressWhoseOldServerBecameAReplica(t *testing.T) {
	old, network, p := setUpRelayed(t)
	next := redistest.Start(t)
	p.warm(p.dial("SET k old", "WATCH k", "UNWATCH"), "GET k", "old")
	next.Do("SET", "k", "new")
	network.Point(next.Addr)
	old.Do("REPLICAOF", "127.0.0.1", numbered("", next.Port))
	unknown := 0
	soon(t, 2, "a write succeeds", func() bool {
		got := p.tryCommands("INCR n")
		if got == "" {
			unknown++
		}
		return got.Int() > 0
	})
	atMost(t, "the number of increments", next.Calls("incr"), 1+unknown)
	p.warm(p.dial(), "GET k", "new")
	equal(t, "a transaction's reply", p.tryCommands("MULTI", "SET k newer", "EXEC").String(), "[OK]")
}

func TestAllConnectionsMoveToANewPrimaryTogether(t *testing.T) {
	old, network, p := setUpRelayed(t)
	next := redistest.Start(t)
	old.Do("SET", "server", "old")
	next.Do("SET", "server", "next")
	p.warm(p.dial(), "GET server", "old")
	network.Point(next.Addr)
	moved := false
	for range 20 {
		// Each client keeps its connection, so that the next needs a dial.
		_, _ = p.dial().TryDo("WATCH", "k")
		for _, commands := range [][]string{{"WATCH k", "GET server"}, {"GET server"}, {"APPEND server .", "GET server"}} {
			got := p.tryCommands(commands...).Text()
			if moved = moved || strings.HasPrefix(got, "next"); moved && strings.HasPrefix(got, "old") {
				t.Fatalf("%q reached the old server after the new one had answered", commands)
			}
		}
	}
	equal(t, "having moved", moved, true)
	eventually(t, "the old server is left", func() bool {
		return !slices.ContainsFunc(network.Links(), func(l *relay.Link) bool { return l.Target == old.Addr })
	})
}

func TestAMovedAddressIsNoticedWhileOnlyHitsAreServed(t *testing.T) {
	old, network, p := setUpRelayed(t)
	old.Do("SET", "k", "old")
	p.warm(p.dial(), "GET k", "old")
	network.Point(redistest.Start(t).Addr)
	soon(t, 20, "the new server answers", func() bool { return p.tryCommands("GET k").String() == "nil" })
}

func TestAnAddressThatBalancesOverTwoServersDoesNotFlap(t *testing.T) {
	first, network, p := setUpRelayed(t)
	first.Do("SET", "k", "first")
	c := p.dial()
	p.warm(c, "GET k", "first")
	network.Point(first.Addr, redistest.Start(t).Addr)
	for range 20 {
		p.dial("WATCH k").Want("GET k", "first") // each needs a dial
	}
	p.warm(c, "GET k", "first")
	equal(t, "the flushes", p.Status().Flushes, [status.Causes]uint64{})
}

func TestAProxyInFrontOfAReplicaKeepsItsCache(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	p := startProxy(t, upstreamAt(redistest.StartReplica(t, primary).Addr), cacheWith())
	c := p.dial()
	p.warm(c, "GET k", "nil")
	for range 300 {
		c.Want("SET other v", "-READONLY…")
		p.hit(c, "GET k", "nil")
	}
	equal(t, "the flushes", p.Status().Flushes, [status.Causes]uint64{})
}

func TestForgottenConnectionsAreGivenUpTogether(t *testing.T) {
	t.Parallel()
	network := startRelay(t, redistest.Start(t).Addr)
	p := startProxy(t, upstreamAt(network.Addr, "timeout: 1s"), cacheWith())
	// Shared connections in three databases, and several pooled connections.
	uses := [][]string{{"INCR n"}, {"SELECT 1", "GET k", "INCR n"}, {"SELECT 2", "INCR n"}, {"INFO server"}, {"WATCH k", "UNWATCH"}}
	var clients []*conn
	for _, use := range uses {
		p.dial(use...)
		clients = append(clients, p.dial("WATCH k"))
	}
	for _, c := range clients {
		c.Run("UNWATCH")
		c.Close()
	}
	for _, link := range network.Links() {
		link.Hold() // for good
	}
	var served atomic.Bool
	go func() { // it ends with the proxy, at the latest
		for _, use := range uses {
			for {
				c, err := redistest.TryDial(t, p.addr)
				if err != nil {
					return
				}
				got := tryAll(c, use)
				if c.Close(); got != "" && !got.IsError() {
					break
				}
			}
		}
		served.Store(true)
	}()
	soon(t, 2, "every kind of request is served, one after the other", served.Load)
}

func TestASentinelInPlaceOfRedisIsNamed(t *testing.T) {
	t.Parallel()
	p := startProxy(t, upstreamAt(redistest.StartSentinel(t, redistest.Start(t)).Addr), cacheWith())
	p.dial("PING", "SENTINEL GET-MASTER-ADDR-BY-NAME main")
	p.awaitDegraded("sentinel", func() {})
	contains(t, strings.ToLower(p.logText()), "sentinel")
}

// awaitDegraded repeats some work until the degraded field has a text, in any letter case.
func (p *nearside) awaitDegraded(text string, work func()) {
	p.t.Helper()
	soon(p.t, 3, "degraded names "+text, func() bool {
		work()
		return strings.Contains(strings.ToLower(p.Status().Degraded), text)
	})
}

func (p *nearside) logText() string {
	var text strings.Builder
	for _, entry := range p.logs.All() {
		fmt.Fprintln(&text, entry.Message, entry.ContextMap())
	}
	return text.String()
}
