package advice

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/glob"
	"github.com/nearside/nearside/internal/keypattern"
)

const (
	// Ordering is worth advice once it costs this share of the round trips that the
	// cache could have saved, and worthNaming of all.
	noticeableLoss = 0.05
	// A cause is named if it accounts for this share of the waits.
	notableCause = 0.05
	shownCauses  = 3
	// A word counts as an id where this many different ones stand in its place.
	variedNames = 4
)

// cause is a kind of command that makes round trips wait.
type cause struct {
	pattern  string        // a glob for its keys; empty if it has none
	shown    string        // what the advice calls them, which may say less
	example  string        // one of them
	commands []string      // in upper case, and sorted
	share    float64       // of all round trips
	slack    time.Duration // the least that suits any of its commands
}

// needsTopLevel reports whether no rule could single out the cause.
func (c cause) needsTopLevel() bool { return c.pattern == "" || c.pattern == keypattern.Any }

// lostToOrder returns the share of all round trips that waited for another node's
// reply, or 0 if that is too little to mention.
func (g Gain) lostToOrder() float64 {
	// A pipeline is one round trip, however many of its reads waited.
	lost := min(g.crossNode, g.orderWaits())
	possible := g.Saved + g.Shadow + g.orderWaits()
	switch {
	case share(float64(lost), float64(possible)) < noticeableLoss:
		return 0
	case g.share(lost) < worthNaming:
		return 0
	}
	return g.share(lost)
}

// causesOf groups a sample by key pattern, and returns the worst causes first.
// Together all the replies cost the share lost of round trips.
func causesOf(replies []sampledCommand, cfg *config.Cache, lost float64) []cause {
	if lost == 0 {
		return nil
	}
	names := newSampleNames(replies)
	groups := map[string][]string{}         // the command of each reply, by pattern
	examples := map[string]sampledCommand{} // the one with the least slack
	for _, reply := range replies {
		pattern := ""
		if !reply.keyless {
			pattern = withinRule(names.pattern(reply.key), reply.key, cfg)
		}
		groups[pattern] = append(groups[pattern], strings.ToUpper(reply.command))
		example, found := examples[pattern]
		if !found || reply.slack <= example.slack {
			examples[pattern] = reply
		}
	}
	var causes []cause
	for _, pattern := range slices.Sorted(maps.Keys(groups)) {
		commands := groups[pattern]
		part := share(float64(len(commands)), float64(len(replies)))
		if part < notableCause {
			continue
		}
		slices.Sort(commands)
		causes = append(causes, cause{
			pattern:  pattern,
			shown:    pattern,
			example:  examples[pattern].key,
			slack:    examples[pattern].slack,
			commands: slices.Compact(commands),
			share:    lost * part,
		})
	}
	slices.SortStableFunc(causes, func(a, b cause) int { return cmp.Compare(b.share, a.share) })
	return causes[:min(len(causes), shownCauses)]
}

// withinRule narrows a pattern to that of the key's rule, if that covers only some
// of it. The first rule that matches a key is the only one that applies.
func withinRule(pattern, key string, cfg *config.Cache) string {
	rule := cfg.RuleFor([]byte(key))
	if rule == nil || covers(rule.Match, pattern) {
		return pattern
	}
	return rule.Match
}

// covers reports whether a glob matches all the keys of a pattern, as far as the
// pattern's text can show.
func covers(match, pattern string) bool {
	return match == pattern || glob.Match(match, []byte(pattern))
}

// sampleNames finds the narrowest pattern that serves for each key of a sample, since
// a rule that is too wide would take in a lock along with a rate limiter.
type sampleNames struct {
	learner *keypattern.Learner
	shapes  map[string]map[string]int // how many replies have each shape, by learnt pattern
	replies int
}

func newSampleNames(replies []sampledCommand) sampleNames {
	n := sampleNames{
		learner: keypattern.NewLearner(variedNames),
		shapes:  map[string]map[string]int{},
		replies: len(replies),
	}
	for _, reply := range replies {
		n.learner.Learn([]byte(reply.key))
	}
	for _, reply := range replies {
		key := []byte(reply.key)
		learnt := n.learner.Pattern(key)
		if n.shapes[learnt] == nil {
			n.shapes[learnt] = map[string]int{}
		}
		n.shapes[learnt][keypattern.Shape(key)]++
	}
	return n
}

// pattern returns rate:* for rate:alice among many such, and queue:jobs for itself.
func (n sampleNames) pattern(key string) string {
	learnt := n.learner.Pattern([]byte(key))
	shape := keypattern.Shape([]byte(key))
	siblings := n.shapes[learnt]
	notable := share(float64(siblings[shape]), float64(n.replies)) >= notableCause
	switch {
	case len(siblings) < variedNames:
		return shape
	case learnt == keypattern.Any && notable:
		return shape
	}
	return learnt
}
