package advice

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/nearside/nearside/internal/keypattern"
	"github.com/nearside/nearside/internal/status"
)

// HotPatterns is [Advisor.HotKeys] for one who may not see key names. It sums the
// reads of the known keys by pattern.
func (a *Advisor) HotPatterns(n int) []HotKey {
	reads := map[string]uint64{}
	for _, key := range a.learnHotKeys() {
		reads[a.patterns.of(key.Key)] += key.Reads
	}
	var patterns []HotKey
	for pattern, count := range reads {
		patterns = append(patterns, HotKey{Key: pattern, Reads: count})
	}
	return hottest(patterns, n)
}

// ReportInPatterns is [Advisor.ReportWith] for one who may not see key names. No
// field has a part of a name that few keys share.
func (a *Advisor) ReportInPatterns(s status.Snapshot) Report {
	a.learnHotKeys()
	facts := a.gather(&s)
	facts.report.Prefixes = a.patterns.maskPrefixes(facts.report.Prefixes)
	facts.report.Waits = a.patterns.maskWaits(facts.report.Waits)
	hasRules := len(facts.remedies.rules) > 0
	a.patterns.maskCauses(&facts.remedies.order.ruleAdvice, hasRules)
	a.patterns.maskCauses(&facts.remedies.slack.ruleAdvice, hasRules)
	return facts.conclude()
}

// learnHotKeys teaches the learner the keys that are read, and returns them. It is
// done only when patterns are wanted, so that a hit pays nothing for them.
func (a *Advisor) learnHotKeys() []HotKey {
	keys := a.HotKeys(hotBuckets * hotWays)
	for _, key := range keys {
		a.patterns.learn([]byte(key.Key))
	}
	return keys
}

// patterns learns which parts of key names are no secret, because many keys share them.
type patterns struct {
	mu      sync.Mutex // guards learner; no other lock is taken under it
	learner *keypattern.Learner
}

func (p *patterns) learn(key []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.learner.Learn(key)
}

func (p *patterns) of(key string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.learner.Pattern([]byte(key))
}

// showsPrefix reports whether a prefix is no secret.
func (p *patterns) showsPrefix(prefix string) bool {
	if prefix == "" || prefix == noPrefix {
		return true
	}
	return strings.HasPrefix(p.of(prefix), prefix)
}

// maskPrefixes counts the prefixes that may be secrets among the others.
func (p *patterns) maskPrefixes(rows []Prefix) []Prefix {
	var shown []Prefix
	other := Prefix{Prefix: otherPrefixes}
	for _, row := range rows {
		if row.Prefix != otherPrefixes && p.showsPrefix(row.Prefix) {
			shown = append(shown, row)
		} else {
			other.absorb(row)
		}
	}
	if !other.isEmpty() {
		shown = append(shown, other)
	}
	return shown
}

// maskWaits sums, for each command, the waits whose prefixes may be secrets.
func (p *patterns) maskWaits(waits []Wait) []Wait {
	var shown []Wait
	for _, wait := range waits {
		if !p.showsPrefix(wait.Prefix) {
			wait.Prefix = otherPrefixes
		}
		i := slices.IndexFunc(shown, func(w Wait) bool { return w.Command == wait.Command && w.Prefix == wait.Prefix })
		if i < 0 {
			shown = append(shown, wait)
		} else {
			shown[i].Share += wait.Share
		}
	}
	slices.SortStableFunc(shown, func(a, b Wait) int { return cmp.Compare(b.Share, a.Share) })
	return shown
}

// maskCauses gives each cause the pattern of one of its keys. A rule for a wider pattern
// would not be the same advice, so rules that would show more than that are withheld.
func (p *patterns) maskCauses(o *ruleAdvice, hasRules bool) {
	for _, reply := range o.sample {
		p.learn([]byte(reply.key))
	}
	o.causes = slices.Clone(o.causes)
	o.withheld = hasRules // the rules in force may name keys
	for i, cause := range o.causes {
		if cause.needsTopLevel() {
			continue
		}
		o.causes[i].shown = p.of(cause.example)
		if o.causes[i].shown != cause.pattern {
			o.withheld = true
		}
	}
}
