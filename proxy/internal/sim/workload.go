package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// workload is what the clients of one random run share: what they draw their requests from, their pace, and
// the counts of what they have done.
type workload struct {
	scenario *Scenario
	world    *world.World
	rng      *rand.Rand // the world's
	checker  *check.Checker

	// The templates that the scenario's features allow, each as often as its weight.
	reads, writes, pooled []*template
	keys                  []string

	maxPause time.Duration // between two templates
	stopped  bool          // clients start no more templates

	serial     int            // the last number that unique has given
	operations int            // the commands that have been sent
	increments map[string]int // by counter, those that have been acknowledged

	// onAnswered, if set, is told how long a randomClient has waited for a pipeline.
	onAnswered func(t *template, step int, waited time.Duration)
}

func newWorkload(sc *Scenario, in *world.World, checker *check.Checker) *workload {
	w := &workload{
		scenario:   sc,
		world:      in,
		rng:        in.Rand,
		checker:    checker,
		reads:      weighted(readTemplates, sc.Features),
		writes:     weighted(writeTemplates, sc.Features),
		pooled:     weighted(poolTemplates, sc.Features),
		maxPause:   sc.MaxPause,
		increments: map[string]int{},
	}
	for i := range sc.Keys {
		w.keys = append(w.keys, keyName(i))
	}
	return w
}

// keyName has every fourth key share a slot with an earlier one.
func keyName(i int) string {
	if i%4 == 3 {
		return fmt.Sprintf("{k%d}%d", i-3, i)
	}
	return fmt.Sprint("k", i)
}

// hashTag returns the part of one of the workload's keys that decides its slot.
func hashTag(key string) string {
	tag, _, _ := strings.Cut(strings.TrimPrefix(key, "{"), "}")
	return tag
}

// keysInSlotOf returns the keys that a transaction may use beside a key. On a single server those are all.
func (w *workload) keysInSlotOf(key string) []string {
	if !w.scenario.Cluster {
		return w.keys
	}
	return slices.DeleteFunc(slices.Clone(w.keys), func(other string) bool { return hashTag(other) != hashTag(key) })
}

// unique returns a number that the run has not used before.
func (w *workload) unique() string {
	w.serial++
	return strconv.Itoa(w.serial)
}

// randomUser draws from the end of users, so that a run with only one has bob, whose rules may change.
func (w *workload) randomUser() string { return oneOf(w.rng, users[len(users)-w.scenario.Users:]...) }

// randomSize draws a number below 2^(bits-1), with a small order of magnitude as likely as a large one.
func (w *workload) randomSize(bits int) int { return w.rng.IntN(1 << w.rng.IntN(bits)) }

// randomPause draws the time between two templates.
func (w *workload) randomPause() time.Duration { return w.world.Between(time.Microsecond, w.maxPause) }
