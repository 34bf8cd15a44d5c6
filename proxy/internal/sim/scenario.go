package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// Scenario is one random run. Each has only some of the habits and faults, so that each
// of them is sometimes frequent.
type Scenario struct {
	setting
	Operations   int // before the faults end
	Clients      int
	Workers      int // clients with a pool of connections
	Outsiders    int // clients of Redis itself
	Keys         int
	Databases    int
	Users        int
	Features     feature
	Writes       float64       // the share of habits that write
	Think        time.Duration // the longest pause between habits
	Impatient    bool          // clients may send more before their replies have come
	ActiveExpiry bool
	Faults       []string
	Calm         time.Duration // the longest time between brief faults
}

const expireEvery = 100 * time.Millisecond

func oneOf[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// NewScenario returns the scenario of a seed.
func NewScenario(seed uint64) Scenario {
	const µs, ms = time.Microsecond, time.Millisecond
	rng := rand.New(rand.NewPCG(seed, 2))
	delay := oneOf(rng, 50*µs, 250*µs, ms, 5*ms)
	sc := Scenario{
		setting: setting{
			Seed:    seed,
			Proxies: oneOf(rng, 1, 2, 2, 3),
			Link:    world.Link{Delay: delay, Jitter: oneOf(rng, 0, delay/4, 4*delay), SplitChance: oneOf(rng, 0, 0, 0.2, 0.6), Window: oneOf(rng, 0, 0, 256, 64<<10)},
			Near:    world.Link{Delay: µs, Jitter: oneOf(rng, 0, 20*µs), SplitChance: oneOf(rng, 0, 0, 0.3), Window: oneOf(rng, 0, 0, 16, 64<<10)},
			Lag:     oneOf(rng, 0, 40*µs, ms),
			Cache:   randomCache(rng),
		},
		Operations:   20_000,
		Outsiders:    rng.IntN(3),
		Keys:         oneOf(rng, 2, 4, 8, 32),
		Databases:    oneOf(rng, 1, 1, 2),
		Users:        oneOf(rng, 1, 1, 2, 3),
		Features:     feature(rng.IntN(1 << features)),
		Writes:       oneOf(rng, 0.01, 0.03, 0.1, 0.3),
		Think:        oneOf(rng, delay/2, 2*delay, 8*delay),
		Impatient:    rng.IntN(3) == 0,
		ActiveExpiry: rng.IntN(2) == 0,
		Calm:         oneOf(rng, 20*delay, 200*delay),
	}
	sc.Clients = sc.Proxies * oneOf(rng, 2, 3, 6)
	sc.Workers = sc.Proxies * oneOf(rng, 0, 1, 2)
	sc.Features |= oneServer
	switch rng.IntN(4) {
	case 0:
		sc.Sentinel = true
	case 1:
		sc.Cluster = true
	}
	for _, rare := range []feature{largeValues, largeValues, swaps, grants} {
		if rng.IntN(3) > 0 {
			sc.Features &^= rare
		}
	}
	if sc.Features&largeValues != 0 {
		sc.Operations, sc.Writes = sc.Operations/80, 0.3
	}
	sc.Faults = sc.randomFaults(rng)
	sc.fit()
	return sc
}

func (sc *Scenario) randomFaults(rng *rand.Rand) []string {
	var names []string
	worst := oneOf(rng, harmless, harmless, disconnects, anything, anything, anything, anything, anything)
	possible := slices.DeleteFunc(slices.Sorted(maps.Keys(faults)), func(name string) bool {
		return faults[name].harm > worst || !sc.has(faults[name].where)
	})
	if worst != harmless || rng.IntN(3) == 0 {
		for range oneOf(rng, 1, 2, 4, 8) {
			names = append(names, oneOf(rng, possible...))
		}
	}
	if sc.Cluster && rng.IntN(3) > 0 {
		names = append(names, "slot-move")
	}
	if sc.Sentinel && worst == anything && rng.IntN(2) == 0 { // each of these needs the others to matter
		names = append(names, "failover", "lone-sentinel", "new-epochs")
	}
	return names
}

// fit takes away what the rest of the scenario rules out.
func (sc *Scenario) fit() {
	sc.Faults = slices.DeleteFunc(slices.Clone(sc.Faults), func(name string) bool { return !sc.has(faults[name].where) })
	sc.FieldTTLs = sc.Features&fieldTTLs != 0
	if sc.Cluster { // the checker does not follow a command that goes to all nodes
		sc.Databases = 1
		sc.Features &^= oneServer | flushes | grants | swaps
	}
	// A SWAPDB whose reply is lost is an outside one, and under faults no time bounds those.
	if len(sc.Faults) > 0 {
		sc.Features &^= swaps
	}
	if slices.Contains(sc.Faults, "failover") { // a replica has users of its own
		sc.Features &^= grants
		sc.Faults = slices.DeleteFunc(sc.Faults, func(name string) bool { return name == "user-off" })
	}
}

// hasOnly reports whether none of the scenario's faults does more than a harm.
func (sc *Scenario) hasOnly(most harm) bool {
	return !slices.ContainsFunc(sc.Faults, func(name string) bool { return faults[name].harm > most })
}

func (sc *Scenario) anyUser(st *stage) string { return pick(st, users[len(users)-sc.Users:]) }

func randomCache(rng *rand.Rand) []string {
	cache := []string{
		"max-staleness: " + oneOf(rng, "100ms", "300ms", "1s"),
		"self-check: " + oneOf(rng, "0", "0", "0.05"),
	}
	for _, rare := range []string{
		"consistency: " + oneOf(rng, "strict", "timed"),
		fmt.Sprintf("rules: [{match: k1, %s}]", oneOf(rng, "consistency: strict", "consistency: timed", "cache: false", "mode: shadow", "max-age: 5ms", "order: all", "order: node", "order: none", "stale-if-error: 500ms")),
		oneOf(rng, "stale-if-error: 500ms", "stale-if-error: 500ms", "mode: shadow", "max-reply-size: 12", "answer-locally: []", "maxmemory: 64kb", "tracking-share: 0.0005"),
	} {
		if rng.IntN(4) == 0 {
			cache = append(cache, rare)
		}
	}
	if rng.IntN(6) == 0 {
		cache = append(cache, "order: "+oneOf(rng, "node", "none"))
	}
	return cache
}
