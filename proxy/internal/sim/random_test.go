package sim

import (
	"flag"
	"testing"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/world"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed of TestRandomRuns")
	operations = flag.Int("operations", 300_000, "how many operations TestRandomRuns goes on for")
	duration   = flag.Duration("for", 0, "how long it goes on for, in place of that")
	events     = flag.Int("events", 40, "how many events a failure prints; 0 does not shrink it either")
)

func TestRandomRunsKeepThePromises(t *testing.T) {
	var total Outcome
	start := time.Now()
	isEnough := func() bool {
		if *duration != 0 {
			return time.Since(start) >= *duration
		}
		return total.Operations >= *operations
	}
	seed := *firstSeed
	for ; !isEnough(); seed++ {
		outcome := runSeed(t, seed)
		total.Operations += outcome.Operations
		total.Hits += outcome.Hits
		total.Spared += outcome.Spared
		total.Faults += outcome.Faults
	}
	elapsed := time.Since(start)
	t.Logf("seeds %d to %d: %d operations, %d hits, %d TTLs spared, %d faults, in %v: %.0f operations a second",
		*firstSeed, seed-1, total.Operations, total.Hits, total.Spared, total.Faults,
		elapsed.Round(time.Second), float64(total.Operations)/elapsed.Seconds())
	if seed-*firstSeed >= 20 && total.Hits < total.Operations/4 {
		t.Errorf("too few hits to prove anything")
	}
}

// runSeed runs a seed's scenario, which must keep the promises.
func runSeed(t *testing.T, seed uint64) Outcome {
	t.Helper()
	sc := NewScenario(seed)
	outcome := sc.Run(startRealProxy)
	switch {
	case outcome.Violation == nil:
	case *events == 0:
		t.Fatalf("seed %d: %v", seed, outcome.Violation)
	default:
		t.Fatalf("seed %d breaks %s; replay it with make sim SEED=%[1]d OPERATIONS=1\n%[3]s",
			seed, outcome.Violation.Promise, sc.Explain(startRealProxy, *events))
	}
	return outcome
}

// plainScenario has a fixed delay, one user and database, and no faults.
func plainScenario(seed uint64) Scenario {
	return Scenario{
		setup: setup{
			Seed:       seed,
			Proxies:    1,
			RedisLink:  world.Link{Delay: time.Millisecond / 2},
			ClientLink: world.Link{Delay: time.Microsecond},
		},
		Operations: 5000,
		Clients:    3,
		Keys:       4,
		Databases:  1,
		Users:      1,
		WriteShare: 0.1,
		MaxPause:   time.Millisecond,
	}
}
