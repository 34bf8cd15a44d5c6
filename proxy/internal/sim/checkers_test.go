package sim

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
)

// naive gives each client a connection of its own, and so keeps every promise, unless it
// is given a vice.
type naive struct {
	host    wire.Host
	address string
	vice    vice
	cached  map[string]naiveEntry // by request
}

type naiveEntry struct {
	reply []byte
	until time.Duration
}

type vice struct {
	cacheFor    time.Duration // it answers a lone GET from a cache that nothing invalidates
	ownWrites   bool          // but the cache is emptied by the reply to any other request
	repeatIncrs bool
	swallow     bool // the reply to PING
}

func (v vice) start(host wire.Host, cfg config.Config) Proxy {
	return &naive{host: host, address: cfg.Upstream.Address.Addr, vice: v, cached: map[string]naiveEntry{}}
}

func (n *naive) Hits() int { return 0 }
func (n *naive) Close()    {}

func (n *naive) Follow(string) {}

// naiveEnd passes what one connection receives to another.
type naiveEnd struct {
	to      wire.Conn
	receive func(p []byte)
}

func (e *naiveEnd) Receive(p []byte) { e.receive(p) }
func (e *naiveEnd) Drained()         {}
func (e *naiveEnd) Ended(error)      { e.to.CloseWrite() }

func (n *naive) Accept(client wire.Conn, _ wire.Peer) wire.Handler {
	var asked string
	redis := n.host.Dial(wire.Target{Addr: n.address}, &naiveEnd{client, func(p []byte) {
		if asked != "" && p[0] == resp.Bulk && p[1] != '-' {
			n.cached[asked] = naiveEntry{slices.Clone(p), n.host.Now() + n.vice.cacheFor}
		} else if asked == "" && n.vice.ownWrites {
			clear(n.cached)
		}
		if !n.vice.swallow || !bytes.Contains(p, []byte("PONG")) {
			client.Write(p)
		}
	}})
	return &naiveEnd{redis, func(p []byte) {
		if asked = ""; n.vice.cacheFor > 0 && bytes.HasPrefix(p, []byte("*2\r\n$3\r\nGET")) && bytes.Count(p, []byte("*")) == 1 {
			asked = string(p)
		}
		if entry := n.cached[asked]; n.host.Now() < entry.until {
			client.Write(entry.reply)
			return
		}
		if redis.Write(p); n.vice.repeatIncrs && bytes.Contains(p, []byte("INCRBY")) {
			redis.Write(p)
		}
	}}
}

func startGateway(host wire.Host, _ config.Config) Proxy { return newGateway(host) }

func TestPlainForwardingBreaksNoPromise(t *testing.T) {
	for seed := range uint64(60) {
		sc := NewScenario(seed)
		sc.Operations /= 8
		// Connections to an old primary would go on reading from it.
		sc.Faults = slices.DeleteFunc(sc.Faults, func(name string) bool { return name == "failover" })
		start := vice{}.start
		if sc.Cluster {
			start = startGateway
		}
		o := sc.Run(start)
		if o.Violation != nil {
			t.Fatalf("seed %d: %s", seed, sc.Explain(start, 40))
		}
	}
}

func TestEachViceIsBlamedOnItsPromise(t *testing.T) {
	for promise, c := range map[check.Promise]struct {
		vice  vice
		alter func(*Scenario)
	}{
		check.NeverPastExpiry:  {vice{cacheFor: time.Second, ownWrites: true}, func(sc *Scenario) { sc.Features = expiry }},
		check.WritesAreSeen:    {vice{cacheFor: time.Second}, func(*Scenario) {}},
		check.NeverBehind:      {vice{cacheFor: time.Millisecond}, func(sc *Scenario) { sc.Outsiders = 2 }},
		check.BoundedStaleness: {vice{cacheFor: time.Second, ownWrites: true}, func(sc *Scenario) { sc.Outsiders = 2 }},
		check.NoWriteTwice:     {vice{repeatIncrs: true}, func(*Scenario) {}},
		check.NoNewAccess:      {vice{cacheFor: time.Second}, func(sc *Scenario) { sc.Features, sc.Writes = grants, 0.5 }},
		check.SameBytes:        {vice{cacheFor: time.Second, ownWrites: true}, func(sc *Scenario) { sc.Databases = 2 }},
		check.Service:          {vice{swallow: true}, func(*Scenario) {}},
	} {
		blamed := false
		for seed := uint64(0); seed < 2000 && !blamed; seed++ {
			sc := plainScenario(seed)
			c.alter(&sc)
			o := sc.Run(c.vice.start)
			blamed = o.Violation != nil && o.Violation.Promise == promise
		}
		if !blamed {
			t.Errorf("no run of %+v broke %s", c.vice, promise)
		}
	}
}

func TestACacheThatIsBehindOnAClusterIsBlamed(t *testing.T) {
	start := func(host wire.Host, cfg config.Config) Proxy {
		cfg.Upstream.Address.Addr = gatewayAddress
		return vice{cacheFor: time.Millisecond}.start(host, cfg)
	}
	for _, order := range []string{"all", "node"} {
		blamed := false
		for seed := uint64(0); seed < 200 && !blamed; seed++ {
			sc := plainScenario(seed)
			sc.Cluster = true
			sc.Outsiders = 2
			sc.Cache = []string{"order: " + order}
			o := sc.run(start, func(w *workload) { w.truth.Only = check.NeverBehind })
			blamed = o.Violation != nil
		}
		if !blamed {
			t.Errorf("no run under order: %s broke %s", order, check.NeverBehind)
		}
	}
}

func TestTheCountersShowUpdatesThatACacheLoses(t *testing.T) {
	for seed := range uint64(50) {
		sc := plainScenario(seed)
		sc.Clients = 0
		sc.Workers = 3
		sc.Features = transactions
		o := sc.run(vice{cacheFor: 5 * time.Millisecond}.start, func(w *workload) { w.truth.Only = check.NoUpdateLost })
		if o.Violation != nil {
			return
		}
	}
	t.Error("no run lost an update")
}

func TestExploringTriesEachOrderOnce(t *testing.T) {
	// Redis reads the two clients' requests in 4!/(2!·2!) orders.
	program := Program{Roles: []Role{{Proxy: 1, Play: "SET a 1 | SET a 2"}, {Proxy: 2, Play: "GET a | GET a"}}}
	if orders, err := program.Explore(vice{}.start); orders != 6 || err != nil {
		t.Errorf("%d orders, and %v", orders, err)
	}
}

func TestExploringFindsAFillThatOvertakesAWrite(t *testing.T) {
	program := Program{Roles: []Role{{Proxy: 1, Play: "GET a | GET a"}, {Proxy: 1, Play: "SET a new"}}}
	var v *check.Violation
	if orders, err := program.Explore(vice{cacheFor: time.Hour, ownWrites: true}.start); !errors.As(err, &v) || v.Promise != check.WritesAreSeen || orders < 2 {
		t.Errorf("%d orders, and %v", orders, err)
	}
}

// plainScenario has a fixed delay, one user and database, and no faults.
func plainScenario(seed uint64) Scenario {
	sc := Scenario{Operations: 5000, Clients: 3, Keys: 4, Databases: 1, Users: 1, Writes: 0.1, Think: time.Millisecond}
	sc.Seed, sc.Proxies, sc.Link.Delay, sc.Near.Delay = seed, 1, time.Millisecond/2, time.Microsecond
	return sc
}
