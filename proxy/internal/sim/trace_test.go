package sim

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
)

var hashedSeeds = flag.Uint64("hashes", 0, "how many seeds' traces TestASeedReplaysItsRunExactly prints a hash of")

// With -hashes it prints a line for each seed. A change that is meant to keep the proxy's
// behaviour, such as a rename, must keep those lines.
func TestASeedReplaysItsRunExactly(t *testing.T) {
	for seed := range uint64(12) {
		first := traceOf(seed)
		second := traceOf(seed)
		if !slices.Equal(first, second) || len(first) == 0 {
			t.Errorf("seed %d gave two runs, of %d and %d events", seed, len(first), len(second))
		}
	}
	for seed := range *hashedSeeds {
		fmt.Printf("seed %d %x\n", seed, sha256.Sum256([]byte(strings.Join(traceOf(seed), "\n"))))
	}
}

func traceOf(seed uint64) []string {
	sc := NewScenario(seed)
	sc.Operations /= 8
	_, trace := sc.runTraced(startRealProxy)
	return trace.events
}
