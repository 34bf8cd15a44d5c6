package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/nearside/nearside/internal/config"
)

const (
	shownCommands = 3 // for one cause
	orderCaveat   = "It is safe only if those replies guard no data on other nodes: " +
		"a rate limiter's do not, but a lock's or a queue's do."
)

// orderAdvice says which replies make cached reads wait, and how to avoid that.
type orderAdvice struct {
	lost     float64 // the share of all round trips
	sample   []orderReply
	causes   []orderCause
	rules    []config.Rule // those in force
	withheld bool          // the reader may not see what the rules would name
}

// addTo appends the advice to a report's recommendation and YAML.
func (o orderAdvice) addTo(r *Report) {
	if len(o.causes) == 0 {
		return
	}
	var causes []string
	for _, cause := range o.causes {
		causes = append(causes, fmt.Sprintf("%s (%s)", cause.describe(), Percent(cause.share)))
	}
	r.Recommendation += fmt.Sprintf(
		" Keeping the Cluster's nodes in order costs %s of round trips, which wait after replies to %s.",
		Percent(o.lost), strings.Join(causes, ", "))
	r.Verdict = VerdictChange
	if o.withheld && !o.causes[0].needsTopLevel() {
		r.Recommendation += " NEARSIDE ADVISE gives the rule with order: node that would avoid those waits. " +
			orderCaveat
		return
	}
	r.Recommendation += " The setting below, with order: node, would avoid those waits. " + orderCaveat
	r.YAML = cmp.Or(r.YAML, "cache:\n") + o.yaml()
}

func (c orderCause) describe() string {
	var commands []string
	for _, command := range c.commands[:min(len(c.commands), shownCommands)] {
		commands = append(commands, quoteIfOdd(cmp.Or(command, "MESSAGE")))
	}
	text := strings.Join(commands, "/")
	if c.pattern == "" {
		return text + " with no key"
	}
	return text + " " + quoteIfOdd(c.shown)
}

// yaml returns the lines to go under cache. They list the rules in force too, since
// they replace that list.
func (o orderAdvice) yaml() string {
	if o.causes[0].needsTopLevel() {
		return "  order: node  # for all keys, since no rule can single out those replies\n"
	}
	rules := slices.Clone(o.rules)
	for _, cause := range o.causes {
		if !cause.needsTopLevel() {
			rules = withNodeOrder(rules, printableGlob(cause.pattern))
		}
	}
	text := "  rules:\n"
	for _, rule := range rules {
		text += "    - " + formatRule(rule) + "\n"
	}
	return text
}

// withNodeOrder gives a pattern order: node, and changes nothing else for any key.
func withNodeOrder(rules []config.Rule, pattern string) []config.Rule {
	i := slices.IndexFunc(rules, func(r config.Rule) bool { return covers(r.Match, pattern) })
	if i < 0 {
		return append(rules, config.Rule{Match: pattern, Order: config.OrderNode})
	}
	if rules[i].Match != pattern {
		rules = slices.Insert(rules, i, rules[i])
		rules[i].Match = pattern
	}
	rules[i].Order = config.OrderNode
	return rules
}

// formatRule writes a rule as NEARSIDE CONFIG GET does.
func formatRule(rule config.Rule) string {
	settings := config.Cache{Rules: []config.Rule{rule}}.Settings()
	i := slices.IndexFunc(settings, func(s config.Setting) bool { return s.Name == "rules" })
	return strings.Trim(settings[i].Value, "[]")
}

// printableGlob puts a ? for each byte that a config file cannot express, or that
// it would take for the start of a variable.
func printableGlob(pattern string) string {
	var text strings.Builder
	for pattern != "" {
		r, size := utf8.DecodeRuneInString(pattern)
		switch {
		case r == utf8.RuneError, !unicode.IsPrint(r), strings.HasPrefix(pattern, "${"):
			text.WriteString(strings.Repeat("?", size))
		default:
			text.WriteRune(r)
		}
		pattern = pattern[size:]
	}
	return text.String()
}
