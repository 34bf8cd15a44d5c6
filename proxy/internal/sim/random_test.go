package sim

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed of TestRandomRuns")
	operations = flag.Int("operations", 300_000, "how many operations TestRandomRuns goes on for")
	duration   = flag.Duration("for", 0, "how long it goes on for, in place of that")
	events     = flag.Int("events", 40, "how many events a failure prints; 0 does not shrink it either")
)

func TestRandomRunsKeepThePromises(t *testing.T) {
	var total Outcome
	start, seed := time.Now(), *firstSeed
	for ; (*duration == 0 && total.Operations < *operations) || time.Since(start) < *duration; seed++ {
		sc := NewScenario(seed)
		o := sc.Run(startHub)
		if o.Violation != nil && *events == 0 {
			t.Fatalf("seed %d: %v", seed, o.Violation)
		} else if o.Violation != nil {
			t.Fatalf("seed %d breaks %s; replay it with make sim SEED=%[1]d OPERATIONS=1\n%[3]s", seed, o.Violation.Promise, sc.Explain(startHub, *events))
		}
		total.Operations, total.Hits, total.Faults = total.Operations+o.Operations, total.Hits+o.Hits, total.Faults+o.Faults
	}
	elapsed := time.Since(start)
	t.Logf("seeds %d to %d: %d operations, %d hits, %d faults, in %v: %.0f operations a second",
		*firstSeed, seed-1, total.Operations, total.Hits, total.Faults, elapsed.Round(time.Second), float64(total.Operations)/elapsed.Seconds())
	if seed-*firstSeed >= 20 && total.Hits < total.Operations/4 {
		t.Errorf("too few hits to prove anything")
	}
}

// secondTrip is the pipelines that may take two trips: those that change connections
// midway, and a subscriber's, whose replies wait as a steady stream of messages does.
var secondTrip = regexp.MustCompile(`^\[\[(SELECT D\] \[SET|AUTH alice wrong|MULTI\] \[SET K V\] \[DISCARD|(UN)?SUBSCRIBE)`)

// Promise 8. On Redis itself, each of these pipelines takes one trip.
func TestNoKindOfRequestWaitsForASecondTrip(t *testing.T) {
	for _, databases := range []int{1, 2} {
		sc := plainScenario(1)
		sc.Operations, sc.Clients, sc.Keys, sc.Databases, sc.Users, sc.Writes = 60_000, 6, 16, databases, databases, 0.3
		sc.Features = expiry | transactions | queues | messages | logins | scripts | oneServer
		waits := map[string][]time.Duration{}
		o := sc.run(startHub, func(w *workload) {
			for db := range databases { // so that no BLPOP blocks
				w.do("RPUSH q" + strings.Repeat(" job", 2000))
				w.do(fmt.Sprint("SWAPDB 0 ", databases-1-db))
			}
			w.waited = func(h *habit, step int, d time.Duration) {
				kind := fmt.Sprintf("%v, in %q", h.steps[step], h.text)
				waits[kind] = append(waits[kind], d)
			}
		})
		if o.Violation != nil || o.Hits < o.Operations/4 {
			t.Fatalf("%d hits in %d operations, and %v", o.Hits, o.Operations, o.Violation)
		}
		for _, kind := range slices.Sorted(maps.Keys(waits)) {
			all := slices.SortedFunc(slices.Values(waits[kind]), cmp.Compare)
			most := 1.25
			if secondTrip.MatchString(kind) {
				most++
			}
			if trips := float64(all[len(all)/2]) / float64(2*sc.Link.Delay); len(all) >= 10 && trips > most {
				t.Errorf("with %d databases and users, the median %s waits for %.2f trips", databases, kind, trips)
			}
		}
	}
}
