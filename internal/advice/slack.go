package advice

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
)

const (
	// shortestSession is the least TTL for which ttl-slack is proposed. A shorter one is more likely a lock's.
	shortestSession = 2 * time.Minute
	// The slack that is proposed is this part of the TTL, up to longestSlack.
	slackParts   = 20
	longestSlack = time.Minute

	slackCaveat = "Those keys may then expire that much early, which suits a session and not a lock."
)

// Slid records a command that has given a key which is being read a new TTL, and so moved its deadline by
// push. It does not keep key.
func (a *Advisor) Slid(command string, key []byte, ttl, push, now time.Duration) {
	slack := min(ttl/slackParts, longestSlack).Truncate(time.Second)
	if ttl < shortestSession || push < 0 || push >= slack {
		return // the rule would not spare it
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.study == nil {
		return
	}
	if kept := a.slides.add(command, key, now); kept != nil {
		kept.slack = slack
	}
}

// slackAdvice says which keys have their TTLs pushed again and again, and gives the rules that would spare that.
type slackAdvice struct{ ruleAdvice }

// newSlackAdvice is for a sample of slides, which together cost a share of all round trips.
func newSlackAdvice(sample []sampledCommand, cfg *config.Cache, lost float64) slackAdvice {
	causes := slices.DeleteFunc(causesOf(sample, cfg, lost), func(c cause) bool {
		treatment := cfg.For([]byte(c.example))
		switch {
		case c.share < worthNaming:
			return true
		case c.needsTopLevel():
			return true // a rule for all keys would take in the locks
		case treatment.Mode == config.ModeBypass:
			return true
		}
		return treatment.Consistency == config.Strict || treatment.Consistency == config.Timed
	})
	advice := slackAdvice{ruleAdvice{sample: sample, causes: causes}}
	for _, c := range causes {
		advice.lost += c.share
	}
	return advice
}

// addTo appends the advice to a report's recommendation, and changes the rules.
func (s slackAdvice) addTo(r *Report, rules *proposedRules) {
	if len(s.causes) == 0 {
		return
	}
	r.Verdict = VerdictChange
	r.Recommendation += fmt.Sprintf(" %s of round trips only push a TTL a little later: %s.",
		Percent(s.lost), strings.Join(s.describeCauses(), ", "))
	if s.withheld {
		r.Recommendation += " NEARSIDE ADVISE gives the rule with ttl-slack that would spare them. " + slackCaveat
		return
	}
	r.Recommendation += " The rule below, with ttl-slack, would spare them. " + slackCaveat
	for _, c := range s.causes {
		rules.ruleFor(printableGlob(c.pattern)).TTLSlack = c.slack
	}
}
