package sim

import (
	"errors"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
)

// These test the simulator itself: it must pass a proxy that is correct, and catch one that is not.

func startGateway(host wire.Host, _ config.Config) Proxy { return newGateway(host) }

// breaks reports whether a run breaks one promise, whatever it does to the others.
func breaks(promise check.Promise, sc Scenario, start Start) bool {
	r := newRandomRun(sc, start)
	r.checker.Only = promise
	return r.run().Violation != nil
}

func TestPlainForwardingBreaksNoPromise(t *testing.T) {
	for seed := range uint64(60) {
		sc := NewScenario(seed)
		sc.Operations /= 8
		sc.Faults = without(sc.Faults, "failover") // connections to an old primary would go on reading from it
		start := bugs{}.start
		if sc.Cluster {
			start = startGateway
		}
		if sc.Run(start).Violation != nil {
			t.Fatalf("seed %d: %s", seed, sc.Explain(start, 40))
		}
	}
}

func TestEachBugIsBlamedOnItsPromise(t *testing.T) {
	longCache := bugs{cacheFor: time.Second}
	cacheOfOwnWrites := bugs{cacheFor: time.Second, seesOwnWrites: true}
	asItIs := func(*Scenario) {}
	addDirectClients := func(sc *Scenario) { sc.DirectClients = 2 }
	changeRules := func(sc *Scenario) {
		sc.Features = grants
		sc.WriteShare = 0.5
	}
	for promise, c := range map[check.Promise]struct {
		bugs  bugs
		alter func(*Scenario)
	}{
		check.NeverPastExpiry:  {cacheOfOwnWrites, func(sc *Scenario) { sc.Features = expiry }},
		check.WritesAreSeen:    {longCache, asItIs},
		check.NeverBehind:      {bugs{cacheFor: time.Millisecond}, addDirectClients},
		check.BoundedStaleness: {cacheOfOwnWrites, addDirectClients},
		check.NoWriteTwice:     {bugs{repeatsINCRBY: true}, asItIs},
		check.NoNewAccess:      {longCache, changeRules},
		check.SameBytes:        {cacheOfOwnWrites, func(sc *Scenario) { sc.Databases = 2 }},
		check.Service:          {bugs{dropsPONG: true}, asItIs},
	} {
		blamed := false
		for seed := uint64(0); seed < 2000 && !blamed; seed++ {
			sc := plainScenario(seed)
			c.alter(&sc)
			violation := sc.Run(c.bugs.start).Violation
			blamed = violation != nil && violation.Promise == promise
		}
		if !blamed {
			t.Errorf("no run of %+v broke %s", c.bugs, promise)
		}
	}
}

func TestACacheThatIsBehindOnAClusterIsBlamed(t *testing.T) {
	start := func(host wire.Host, cfg config.Config) Proxy {
		cfg.Upstream.Address.Addr = gatewayAddress
		return bugs{cacheFor: time.Millisecond}.start(host, cfg)
	}
	for _, order := range []string{"all", "node"} {
		blamed := false
		for seed := uint64(0); seed < 200 && !blamed; seed++ {
			sc := plainScenario(seed)
			sc.Cluster = true
			sc.DirectClients = 2
			sc.Cache = []string{"order: " + order}
			blamed = breaks(check.NeverBehind, sc, start)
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
		sc.Pools = 3
		sc.Features = transactions
		if breaks(check.NoUpdateLost, sc, bugs{cacheFor: 5 * time.Millisecond}.start) {
			return
		}
	}
	t.Error("no run lost an update")
}

func TestExploringTriesEachOrderOnce(t *testing.T) {
	// Redis reads the two clients' requests in 4!/(2!·2!) orders.
	program := Program{Clients: []ProgramClient{
		{Proxy: 1, Requests: "SET a 1 | SET a 2"},
		{Proxy: 2, Requests: "GET a | GET a"},
	}}
	orders, err := program.Explore(bugs{}.start)
	if orders != 6 || err != nil {
		t.Errorf("%d orders, and %v", orders, err)
	}
}

func TestExploringFindsAFillThatOvertakesAWrite(t *testing.T) {
	program := Program{Clients: []ProgramClient{
		{Proxy: 1, Requests: "GET a | GET a"},
		{Proxy: 1, Requests: "SET a new"},
	}}
	orders, err := program.Explore(bugs{cacheFor: time.Hour, seesOwnWrites: true}.start)
	var violation *check.Violation
	if !errors.As(err, &violation) || violation.Promise != check.WritesAreSeen || orders < 2 {
		t.Errorf("%d orders, and %v", orders, err)
	}
}
