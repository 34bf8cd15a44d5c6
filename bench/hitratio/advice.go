package main

import (
	"fmt"
	"time"

	"github.com/nearside/nearside/internal/advice/replay"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/policy"
)

const (
	adviceReplySize = 100
	adviceEntryCost = 162 // what the cache charges for such a reply under an 8-byte name
	adviceSeeds     = 10
)

// printAdviceError compares the advisor's forty estimates with forty full
// replays. The hash decides which keys are sampled, so it tries several.
func (s setup) printAdviceError(names []string, traces []trace) {
	cfg := config.Cache{Advice: true, MaxMemory: int64(s.entries) * adviceEntryCost, Policy: s.policy(policy.AllKeysLRU)}
	fmt.Println("| trace | mean error | worst estimate, typical run | worst estimate, any run |\n| --- | --- | --- | --- |")
	for i, t := range traces {
		load := replay.Load{Rate: s.rate, Describe: func(uint64) (int, time.Duration) { return adviceReplySize, 1000 * time.Hour }}
		for _, key := range t {
			load.Steps = append(load.Steps, replay.Step{Key: key})
		}
		truth := load.Truth(cfg, load.Advise(cfg).Sizes)
		var means, worsts, worstOfAll float64
		for load.Seed = range uint64(adviceSeeds) {
			mean, worst := replay.Error(load.Advise(cfg).Curves, truth)
			means, worsts, worstOfAll = means+mean, worsts+worst, max(worstOfAll, worst)
		}
		fmt.Printf("| %s | %.1f | %.1f | %.1f |\n", names[i], means/adviceSeeds, worsts/adviceSeeds, worstOfAll)
	}
	fmt.Printf("\nPercentage points, over 8 policies, 5 sizes around %d equal entries and %d hash seeds, at %d requests a second.\n",
		s.entries, adviceSeeds, s.rate)
}
