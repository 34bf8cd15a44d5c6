package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// Scenario describes one random run. Each has only some of the features and faults, so that each of them is
// frequent in some runs.
type Scenario struct {
	setup

	// Operations is how many commands are sent before the faults end.
	Operations int
	// Clients have one connection to a proxy each, and Pools have three. DirectClients go around the proxies.
	Clients, Pools, DirectClients int
	// Keys, Databases and Users say how many of each the requests use.
	Keys, Databases, Users int
	// Features picks the templates that requests are drawn from.
	Features feature
	// WriteShare is the chance that a client's next template is one that writes.
	WriteShare float64
	// MaxPause is the longest pause between two templates.
	MaxPause time.Duration
	// Impatient lets clients send more before their replies have come.
	Impatient bool
	// ActiveExpiry has Redis remove expired keys that nobody asks for.
	ActiveExpiry bool

	// Faults are names from the table of faults. One that is named twice is twice as likely.
	Faults []string
	// MaxFaultGap is the longest time between two brief faults.
	MaxFaultGap time.Duration
}

// oneOf draws one of its arguments. One that is given twice is twice as likely.
func oneOf[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// oneIn draws true with a chance of one in n.
func oneIn(rng *rand.Rand, n int) bool { return rng.IntN(n) == 0 }

// NewScenario returns the scenario of a seed.
func NewScenario(seed uint64) Scenario {
	rng := rand.New(rand.NewPCG(seed, 2))
	sc := Scenario{setup: randomSetup(rng), Operations: 20_000}
	sc.Seed = seed
	delay := sc.RedisLink.Delay
	sc.DirectClients = rng.IntN(3)
	sc.Keys = oneOf(rng, 2, 4, 8, 32)
	sc.Databases = oneOf(rng, 1, 1, 2)
	sc.Users = oneOf(rng, 1, 1, 2, 3)
	sc.Features = feature(rng.IntN(1<<featureCount)) | oneServer
	sc.WriteShare = oneOf(rng, 0.01, 0.03, 0.1, 0.3)
	sc.MaxPause = oneOf(rng, delay/2, 2*delay, 8*delay)
	sc.Impatient = oneIn(rng, 3)
	sc.ActiveExpiry = oneIn(rng, 2)
	sc.MaxFaultGap = oneOf(rng, 20*delay, 200*delay)
	sc.Clients = sc.Proxies * oneOf(rng, 2, 3, 6)
	sc.Pools = sc.Proxies * oneOf(rng, 0, 1, 2)
	switch rng.IntN(4) {
	case 0:
		sc.Sentinel = true
	case 1:
		sc.Cluster = true
	}
	// Each mention here keeps a feature in only a third of the scenarios that had it.
	for _, rare := range []feature{largeValues, largeValues, swaps, grants} {
		if !oneIn(rng, 3) {
			sc.Features &^= rare
		}
	}
	if sc.has(largeValues) { // which take far longer to simulate
		sc.Operations /= 80
		sc.WriteShare = 0.3
	}
	if sc.has(sessions) {
		sc.addRule(`{match: "sess:*", ` + oneOf(rng, slackRules...) + "}")
	}
	sc.Faults = sc.randomFaults(rng)
	sc.dropConflicts()
	return sc
}

// slackRules are for sessions, whose TTL is about 400 ms. A max-age below that tells a proxy more of a deadline.
var slackRules = []string{
	"ttl-slack: 20ms", "ttl-slack: 100ms", "ttl-slack: 250ms",
	"ttl-slack: 20ms, max-age: 200ms", "ttl-slack: 100ms, max-age: 200ms",
}

// addRule adds a rule to any that the settings have.
func (sc *Scenario) addRule(rule string) {
	for i, setting := range sc.Cache {
		if others, found := strings.CutPrefix(setting, "rules: ["); found {
			sc.Cache[i] = "rules: [" + rule + ", " + others
			return
		}
	}
	sc.Cache = append(sc.Cache, "rules: ["+rule+"]")
}

// randomSetup draws the proxies and the network.
func randomSetup(rng *rand.Rand) setup {
	const µs, ms = time.Microsecond, time.Millisecond
	delay := oneOf(rng, 50*µs, 250*µs, ms, 5*ms)
	return setup{
		Proxies: oneOf(rng, 1, 2, 2, 3),
		RedisLink: world.Link{
			Delay:       delay,
			Jitter:      oneOf(rng, 0, delay/4, 4*delay),
			SplitChance: oneOf(rng, 0, 0, 0.2, 0.6),
			Window:      oneOf(rng, 0, 0, 256, 64<<10),
		},
		ClientLink: world.Link{
			Delay:       µs,
			Jitter:      oneOf(rng, 0, 20*µs),
			SplitChance: oneOf(rng, 0, 0, 0.3),
			Window:      oneOf(rng, 0, 0, 16, 64<<10),
		},
		TimerLag: oneOf(rng, 0, 40*µs, ms),
		Cache:    randomCacheSettings(rng),
	}
}

func randomCacheSettings(rng *rand.Rand) []string {
	settings := []string{
		"max-staleness: " + oneOf(rng, "100ms", "300ms", "1s"),
		"self-check: " + oneOf(rng, "0", "0", "0.05"),
	}
	consistency := "consistency: " + oneOf(rng, "strict", "timed")
	ruleForOneKey := "rules: [{match: k1, " + oneOf(rng,
		"consistency: strict", "consistency: timed", "cache: false", "mode: shadow", "max-age: 5ms",
		"order: all", "order: node", "order: none", "stale-if-error: 500ms") + "}]"
	other := oneOf(rng,
		"stale-if-error: 500ms", "stale-if-error: 500ms", "mode: shadow", "max-reply-size: 12",
		"answer-locally: []", "answer-locally: [handshakes, transactions, ping, info]",
		"maxmemory: 64kb", "tracking-share: 0.0005")
	for _, rare := range []string{consistency, ruleForOneKey, other} {
		if oneIn(rng, 4) {
			settings = append(settings, rare)
		}
	}
	if oneIn(rng, 8) {
		settings = append(settings, "read-ahead: false")
	}
	if oneIn(rng, 6) {
		settings = append(settings, "order: "+oneOf(rng, "node", "none"))
	}
	return settings
}

// randomFaults first draws how bad they may be, since a run with mild faults is held to more.
func (sc Scenario) randomFaults(rng *rand.Rand) []string {
	worst := oneOf(rng, harmless, harmless, disconnects, anything, anything, anything, anything, anything)
	var possible []string
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		if faults[name].cost <= worst && faults[name].isPossibleIn(sc.setup) {
			possible = append(possible, name)
		}
	}
	var names []string
	if worst != harmless || oneIn(rng, 3) {
		for range oneOf(rng, 1, 2, 4, 8) {
			names = append(names, oneOf(rng, possible...))
		}
	}
	if sc.Cluster && !oneIn(rng, 3) {
		names = append(names, "slot-move")
	}
	if sc.Sentinel && worst == anything && oneIn(rng, 2) {
		// Each of these matters only beside the others.
		names = append(names, "failover", "lone-sentinel", "new-epochs")
	}
	return names
}

// dropConflicts takes away what the rest of the scenario rules out.
func (sc *Scenario) dropConflicts() {
	// A copy of the scenario may share the slice.
	sc.Faults = slices.DeleteFunc(slices.Clone(sc.Faults), func(name string) bool {
		return !faults[name].isPossibleIn(sc.setup)
	})
	sc.FieldTTLs = sc.has(fieldTTLs)
	if sc.Cluster {
		// A Cluster has one database, and the checker does not follow a command that goes to all nodes.
		sc.Databases = 1
		sc.Features &^= oneServer | flushes | grants | swaps
	}
	if len(sc.Faults) > 0 {
		// A SWAPDB whose reply is lost counts as an outside one, and under faults no time bounds those.
		sc.Features &^= swaps
	}
	if slices.Contains(sc.Faults, "failover") {
		// A replica has users of its own, which the checker's one history of each user cannot follow.
		sc.Features &^= grants
		sc.Faults = without(sc.Faults, "user-off")
	}
}

// without returns a copy of a list that lacks an item.
func without(list []string, item string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item })
}

// has reports whether the scenario has any of some features.
func (sc *Scenario) has(features feature) bool { return sc.Features&features != 0 }

// worstCost returns the most that any of the scenario's faults may cost.
func (sc *Scenario) worstCost() faultCost {
	worst := harmless
	for _, name := range sc.Faults {
		worst = max(worst, faults[name].cost)
	}
	return worst
}

// losesNoUpdate reports whether each acknowledged increment of a counter has to stay in Redis.
func (sc *Scenario) losesNoUpdate() bool {
	cache := sc.config().Cache
	switch {
	case sc.worstCost() != harmless:
		return false // a fault may take data or replies away
	case sc.has(flushes | swaps | grants):
		return false // and so may these requests
	case cache.Consistency == config.Timed, cache.Order == config.OrderNone:
		return false // these settings give up promise 4
	case sc.Cluster && cache.Order != config.OrderAll:
		return false // the lock and the counter may be on different nodes
	}
	return true
}

// Run runs the scenario.
func (sc Scenario) Run(start Start) Outcome { return newRandomRun(sc, start).run() }

// runTraced is Run with a trace.
func (sc Scenario) runTraced(start Start) (Outcome, *trace) {
	r := newRandomRun(sc, start)
	r.trace.start()
	return r.run(), r.trace
}

// Explain shrinks a scenario that fails, and describes it with its last events.
func (sc Scenario) Explain(start Start, events int) string {
	small := shrink(sc, start)
	outcome, trace := small.runTraced(start)
	return fmt.Sprintf("%v\nafter %d operations of %+v\n%s",
		outcome.Violation, outcome.Operations, small, trace.last(events))
}
