package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/wire"
)

func TestAMovedClientIsServedBeforeAnySentinelHasNamedThePrimary(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	sentinel := redistest.StartSentinel(t, server)
	p := startProxy(t, fmt.Sprintf("upstream: {sentinel: {name: unknown, addresses: ['%s']}}", sentinel.Addr), cacheWith())
	parts := bridge.PartsOf(p.Server)
	moved := func() *conn {
		c := redistest.Over(t, parts.Driver.Pipe(parts.Frontend.Import(clientstate.Client{Greeted: true, Trusted: true, Wrote: true})))
		t.Cleanup(c.Close)
		return c
	}
	for _, command := range [][]string{{"GET", "k"}, {"CLIENT", "SETNAME", "app"}} {
		contains(t, moved().Do(command...).String(), "-ERR nearside: ")
	}
	c := moved()
	c.Want("NEARSIDE CONFIG GET mode", "[mode cache]")
	c.Run("NEARSIDE INFO")
}

func TestEveryIdleClientMovesEvenWithoutAShutdownTimeout(t *testing.T) {
	t.Parallel()
	d := startUpgradable(t, upstreamAt(redistest.Start(t).Addr), cacheWith(), "shutdown-timeout: 0s")
	crowd := make([]*conn, 300) // more than two messages hold
	for i := range crowd {
		crowd[i] = d.dial(numbered("CLIENT SETNAME c", i))
	}
	d.dial("PING") // by whose reply the last of them is at rest
	d.upgrade()
	for i, c := range crowd {
		c.Want("CLIENT GETNAME", numbered("c", i))
	}
}

func TestAClientIsNotOfferedInTheMiddleOfALargeRequest(t *testing.T) {
	const size = 1 << 20
	_, p := setUp(t)
	parts, c := bridge.PartsOf(p.Server), p.dial("PING")
	offered := func() (count int) {
		parts.Driver.Do(func() {
			parts.Frontend.Export(func(wire.Conn, clientstate.Client) bool { count++; return false })
			parts.Frontend.Resume()
		})
		return count
	}
	request := redistest.Requests("SET k " + strings.Repeat("v", size))
	c.SendBytes(request[:size])
	eventually(t, "the client is passed over", func() bool { return offered() == 0 })
	c.SendBytes(request[size:])
	c.Expect("OK")
	equal(t, "the clients offered afterwards", offered(), 1)
}
