package main

import (
	"fmt"

	"github.com/nearside/nearside/internal/advice/replay"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/policy"
)

const (
	adviceSeeds    = 10
	syntheticSteps = 500_000
)

// printAdviceError compares the advisor's estimates with as many full
// replays, on synthetic loads if there are no traces. The hash decides which
// keys are sampled, so it tries several.
func (s setup) printAdviceError(names []string, traces []trace) {
	var loads []replay.Load
	for i, t := range traces {
		load := replay.Load{Name: names[i], Rate: s.rate, Describe: replay.Plain}
		for _, key := range t {
			load.Steps = append(load.Steps, replay.Step{Key: key})
		}
		loads = append(loads, load)
	}
	if len(loads) == 0 {
		loads = replay.Synthetic(s.entries, syntheticSteps, s.rate)
	}
	cfg := config.Cache{
		Advice:    true,
		MaxMemory: int64(s.entries) * replay.EntryCost,
		Policy:    s.policy(policy.AllKeysLRU),
	}
	fmt.Println("| load | mean error | worst estimate, mean run | worst estimate, worst run |")
	fmt.Println("| --- | --- | --- | --- |")
	for _, load := range loads {
		truth := load.Truth(cfg, load.Advise(cfg).Sizes)
		var means, worsts, worstOfAll float64
		for load.Seed = range uint64(adviceSeeds) {
			mean, worst := replay.Error(load.Advise(cfg).Curves, truth)
			means += mean
			worsts += worst
			worstOfAll = max(worstOfAll, worst)
		}
		fmt.Printf("| %s | %.1f | %.1f | %.1f |\n", load.Name, means/adviceSeeds, worsts/adviceSeeds, worstOfAll)
	}
	fmt.Printf("\nPercentage points, over %d policies, 5 sizes around %d entries and %d hash seeds, "+
		"at %d requests a second.\n",
		len(policy.Names()), s.entries, adviceSeeds, s.rate)
}
