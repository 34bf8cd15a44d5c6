package advice

import (
	"fmt"
	"strings"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

// worthwhile is the net share of round trips that pays for another hop and
// another process to run.
const worthwhile = 0.1

// worthNaming is the share of round trips below which a cost goes unmentioned.
const worthNaming = 0.01

// weighGain rewrites a verdict that rests on hits alone. Hits say which policy
// and size are best; only round trips say whether the proxy is worth having.
func (r *Report) weighGain(mode config.Mode, outage bool, order orderAdvice) {
	g := r.Gain
	if g.Trips == 0 || g.Trips < minTrips && r.Reads < minReads {
		r.Verdict = VerdictTooLittle
		r.Recommendation = fmt.Sprintf("Too little traffic to say: %d round trips, of the %d needed.", g.Trips, minTrips)
		if r.YAML = ""; mode == config.ModeBypass {
			r.Recommendation, r.YAML = r.Recommendation+" "+tryShadow, shadowYAML
		}
		return
	}
	// Could the proxy be worthwhile, if this need went away?
	without := func(need status.Need) bool { return g.Predicted()+g.share(g.Unsaved[need]) >= worthwhile }
	pays := g.Predicted() >= worthwhile
	paysWithoutOrder := len(order.causes) > 0 && g.Predicted()+order.lost >= worthwhile
	switch {
	case mode == config.ModeBypass:
		r.Verdict, r.Recommendation, r.YAML = VerdictChange, tryShadow, shadowYAML
	case outage && !pays:
		r.Verdict, r.Recommendation, r.YAML = VerdictTooLittle, "Redis is failing, so this is no guide. Ask again a minute after it has recovered.", ""
	case pays && r.Verdict == VerdictWillNotHelp:
		r.Verdict, r.Recommendation = VerdictKeep, "Keep the proxy for that, though few reads can hit: "+r.obstacle+"."
	case pays && r.Verdict == VerdictTooLittle:
		r.Verdict, r.Recommendation = VerdictKeep, "Keep the proxy. There is too little traffic yet to compare policies and sizes."
	case !pays && paysWithoutOrder:
		r.Verdict = VerdictChange
		r.YAML = ""
		r.Recommendation = "The proxy pays here only if fewer cached reads wait to be kept in order."
	case pays, without(status.NeedMiss) && (r.Verdict == VerdictTooLittle || r.Verdict == VerdictChange && r.moreHits):
	case without(status.NeedExcluded):
		r.Verdict, r.YAML = VerdictLeaveOff, ""
		r.Recommendation = "Leave this application off the proxy, unless you can lift what excludes its reads: " +
			"a rule, strict consistency, or a Redis that refuses tracking."
	case r.Verdict == VerdictWillNotHelp:
		r.Verdict, r.Recommendation = VerdictLeaveOff, "Leave this application off the proxy. "+r.Recommendation
	default:
		r.Verdict, r.YAML = VerdictLeaveOff, ""
		r.Recommendation = "Leave this application off the proxy: no policy or size would save enough to pay for the extra hop."
	}
	if pays && g.Net() < worthwhile {
		r.Recommendation = "Switch from shadow to cache mode to get that. " + r.Recommendation
	}
	r.Recommendation = g.summary(mode) + " " + r.Recommendation + r.remainder()
	// Bypass has no hits to lose, and an outage says nothing about the usual traffic.
	if paysWithoutOrder && mode != config.ModeBypass && !outage {
		order.addTo(r)
	}
}

// Headline returns the one figure that sums up the gain in a mode.
func (g Gain) Headline(mode config.Mode) (share float64, predicted bool) {
	if mode == config.ModeShadow {
		return g.Predicted(), true
	}
	return g.Net(), false
}

func (g Gain) summary(mode config.Mode) string {
	share, predicted := g.Headline(mode)
	switch {
	case predicted && share < 0:
		return fmt.Sprintf("Predicted: in cache mode Nearside would add %s to the round trips, a net loss.", Percent(-share))
	case predicted:
		return fmt.Sprintf("Predicted: in cache mode Nearside would save %s of round trips.", Percent(share))
	}
	text := fmt.Sprintf("Nearside saves %s of round trips.", Percent(share))
	if share < 0 {
		text = fmt.Sprintf("Nearside adds %s to the round trips, a net loss.", Percent(-share))
	}
	if g.Shadow > 0 {
		text += fmt.Sprintf(" Predicted: what ran in shadow mode would save another %s.", Percent(g.share(g.Shadow)))
	}
	return text
}

// remainder names what costs most of the round trips that are not saved.
func (r *Report) remainder() string {
	const named = 3
	costs := r.Gain.Costs()
	if len(costs) == 0 || r.Gain.waited() < worthNaming {
		return ""
	}
	text := fmt.Sprintf(" The commonest wait is for %s (%s).", costs[0].Words, Percent(costs[0].Share))
	var requests []string
	for _, w := range r.Waits[:min(len(r.Waits), named)] {
		if w.Share >= worthNaming {
			requests = append(requests, fmt.Sprintf("%s (%s)", w.request(), Percent(w.Share)))
		}
	}
	if len(requests) > 0 {
		text += " The costliest requests: " + strings.Join(requests, ", ") + "."
	}
	return text
}

func (w Wait) request() string {
	if w.Prefix == "" || w.Prefix == noPrefix {
		return quoteIfOdd(w.Command)
	}
	if w.Prefix == otherPrefixes {
		return quoteIfOdd(w.Command) + " " + otherPrefixes
	}
	return quoteIfOdd(w.Command) + " " + quoteIfOdd(w.Prefix+"*")
}

// Percent writes a share as the advice does.
func Percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
