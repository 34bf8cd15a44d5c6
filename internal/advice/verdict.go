package advice

import (
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/policy"
)

// Verdict says what kind of recommendation a Report makes.
type Verdict string

// The verdicts.
const (
	VerdictOff         Verdict = "off"                // cache.advice is false
	VerdictTooLittle   Verdict = "too-little-traffic" // it is too early to say
	VerdictWillNotHelp Verdict = "will-not-help"      // few reads would hit, with any policy and size
	VerdictLeaveOff    Verdict = "leave-off"          // the proxy saves too few round trips to be worth running
	VerdictKeep        Verdict = "keep"               // the present settings are good
	VerdictChange      Verdict = "change"             // other settings would do better
)

const (
	minReads   = 10_000          // recent reads, below which hit ratios are not judged
	settleTime = 5 * time.Minute // for a cache that does not fill to show what it can do

	// These are hit ratios, or differences between them.
	helpful        = 0.2  // the least at which a cache is said to help
	doublingPrice  = 0.03 // what twice the memory has to gain
	worthChanging  = 0.02 // what another policy has to gain
	unexplainedGap = 0.1  // between a model and the real cache, from which the advice warns
)

const (
	tryShadow  = "Bypassed reads are not studied; shadow mode studies them and serves nothing from the cache."
	shadowYAML = "cache:\n  mode: shadow\n"
)

// findings are a study's results at one moment.
type findings struct {
	cfg       config.Cache
	sizes     [sizeCount]int64
	hitRatios [modelCount]float64 // by modelNumber
	score     score
	watched   time.Duration // from the first read to the latest
	filled    bool          // the yardstick has run out of room
}

// A choice is a policy at one of the sizes.
type choice struct {
	policy policy.Name
	size   int // an index of findings.sizes
}

func (f *findings) hitRatio(c choice) float64 { return f.hitRatios[modelNumber(c.policy, c.size)] }

// present returns the policy and the size that are in force.
func (f *findings) present() choice { return choice{f.cfg.Policy.Name, presentSize} }

// recommendation is what a Report tells its reader to do.
type recommendation struct {
	verdict Verdict
	text    string
	yaml    string // the settings to paste, if any
}

// tooLittle is the recommendation when there is too little traffic to judge. In bypass mode
// waiting would not help.
func tooLittle(text string, mode config.Mode) recommendation {
	if mode == config.ModeBypass {
		return recommendation{VerdictTooLittle, text + " " + tryShadow, shadowYAML}
	}
	return recommendation{VerdictTooLittle, text, ""}
}

// judge makes a recommendation from hits alone.
func (f *findings) judge() recommendation {
	if reads := f.score.reads(); reads < minReads {
		const format = "Too little traffic to say: %.0f recent cacheable reads, of the %d needed."
		return tooLittle(fmt.Sprintf(format, reads, minReads), f.cfg.Mode)
	}
	best := slices.Max(f.hitRatios[:])
	if best >= helpful {
		return f.recommendSettings()
	}
	why := f.obstacle()
	if why == "" {
		const text = "Too little traffic to say: most keys have been read only once so far, " +
			"and the cache is still filling."
		return recommendation{VerdictTooLittle, text, ""}
	}
	text := fmt.Sprintf("A cache will not help this traffic: %s. No policy gets over %.0f%% hits, even with %s.",
		why, 100*best, formatSize(f.sizes[sizeCount-1]))
	return recommendation{VerdictWillNotHelp, text, ""}
}

// settled reports whether the models have had the time to show what they can do. A cache
// that is still filling looks as good at any size.
func (f *findings) settled() bool { return f.filled || f.watched >= settleTime }

// obstacle says why most reads miss, or nothing if it is too early to tell.
func (f *findings) obstacle() string {
	s := &f.score
	half := s.missed / 2
	switch {
	case s.tooLarge > s.reads()/2:
		return "most replies are larger than max-reply-size"
	case s.invalidated > half:
		return "most keys are written before they are read again"
	case s.expired > half:
		return "most entries reach their TTL or max-age before they are read again"
	case f.settled():
		return "most keys are not read again while they could still be cached"
	}
	return ""
}

// recommendSettings names the best policy and size, for traffic that a cache helps.
func (f *findings) recommendSettings() recommendation {
	present := f.present()
	best := f.choose()
	presentPercent := 100 * f.hitRatio(present)
	bestPercent := 100 * f.hitRatio(best)
	observedPercent := 100 * f.score.observed()
	size := formatSize(f.sizes[best.size])
	yaml := fmt.Sprintf("cache:\n  maxmemory: %s\n  maxmemory-policy: %s\n", size, best.policy)

	// No model stands for a cache without a limit, so such a cache is judged by its own hits.
	unlimited := f.cfg.MaxMemory <= 0
	switch {
	case unlimited && f.hitRatio(best) < f.score.observed()-doublingPrice:
		text := fmt.Sprintf(
			"Keep the present settings while memory allows: %.0f%% hits with no limit, against %.0f%% with %s.",
			observedPercent, bestPercent, size)
		return recommendation{VerdictKeep, text, ""}
	case unlimited:
		text := fmt.Sprintf("Set a limit: %s with %s should give %.0f%% hits, against %.0f%% with no limit.",
			best.policy, size, bestPercent, observedPercent)
		return recommendation{VerdictChange, text + f.caveat(present), yaml}
	case best == present:
		text := fmt.Sprintf("Keep %s with %s: expect %.0f%% hits. No other policy or size is worth a change.",
			best.policy, size, presentPercent)
		return recommendation{VerdictKeep, text + f.caveat(present), ""}
	}
	text := fmt.Sprintf("Use %s with %s: expect %.0f%% hits, against %.0f%% with the present settings.",
		best.policy, size, bestPercent, presentPercent)
	return recommendation{VerdictChange, text + f.caveat(present), yaml}
}

// choose weighs hits against memory, and leans towards the present settings so
// that noise does not make the advice flap.
func (f *findings) choose() choice {
	best := f.bestAt(presentSize)
	for size := presentSize + 1; size < sizeCount; size++ {
		larger := f.bestAt(size)
		doublings := float64(size - best.size)
		if f.hitRatio(larger)-f.hitRatio(best) >= doublingPrice*doublings {
			best = larger
		}
	}
	if best.size != presentSize || !f.settled() {
		return best
	}
	// More memory is not worth it, so look for the smallest size that does about as well as any.
	floor := max(f.hitRatio(best), f.hitRatio(f.bestAt(sizeCount-1))) - worthChanging/2
	for size := range presentSize {
		if c := f.bestAt(size); f.hitRatio(c) >= floor {
			return c
		}
	}
	return best
}

// bestAt returns the first policy, in order of preference, that is about as good as any.
func (f *findings) bestAt(size int) choice {
	preferred := append([]policy.Name{f.cfg.Policy.Name, policy.AllKeysLRU, policy.AllKeysLFU}, policy.Names()...)
	var top float64
	for _, name := range preferred {
		top = max(top, f.hitRatio(choice{name, size}))
	}
	i := slices.IndexFunc(preferred, func(name policy.Name) bool {
		return f.hitRatio(choice{name, size}) > top-worthChanging
	})
	return choice{preferred[i], size}
}

// caveat returns a warning if the model of the present settings does far better than the real cache.
func (f *findings) caveat(present choice) string {
	observed := f.score.observed()
	if f.hitRatio(present)-observed < unexplainedGap {
		return ""
	}
	return fmt.Sprintf(" The cache itself got only %.0f%%: "+
		"the estimates are too high if a key is read by several different commands, "+
		"users or databases, or if a rule shortens its max-age.", 100*observed)
}
