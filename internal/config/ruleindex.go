package config

import "github.com/nearside/nearside/internal/glob"

// ruleIndex answers the questions about a list of rules that requests ask, in a time that does not
// grow with the list. It never changes.
type ruleIndex struct {
	rules    []Rule // the very slice that it was made from
	patterns *glob.List
	kinds    []Rule // see Cache.kindsOfRule
}

// IndexRules prepares the settings for use on the path of requests. It changes no answer of theirs.
// Rules may be replaced afterwards, which ends the index, but must not be changed in place.
func IndexRules(c *Cache) {
	c.index = nil
	if len(c.Rules) == 0 {
		return
	}
	index := &ruleIndex{rules: c.Rules}
	patterns := make([]string, len(c.Rules))
	seen := map[Rule]bool{}
	for i, rule := range c.Rules {
		patterns[i] = rule.Match
		kind := Rule{
			Consistency:  rule.Consistency,
			Order:        rule.Order,
			StaleIfError: min(rule.StaleIfError, 1),
			TTLSlack:     min(rule.TTLSlack, 1),
		}
		if !seen[kind] {
			seen[kind] = true
			index.kinds = append(index.kinds, rule)
		}
	}
	index.patterns = glob.NewList(patterns)
	c.index = index
}

// WithoutIndex returns the settings as they were before IndexRules.
func WithoutIndex(c Config) Config {
	c.Cache.index = nil
	return c
}

// isIndexed reports whether there is an index, and it is that of the present rules.
func (c *Cache) isIndexed() bool {
	if c.index == nil || len(c.index.rules) != len(c.Rules) {
		return false
	}
	return &c.index.rules[0] == &c.Rules[0]
}

// kindsOfRule returns the rules, less any number of those that are like an earlier one in their
// consistency, their order and whether they have stale-if-error and ttl-slack.
func (c *Cache) kindsOfRule() []Rule {
	if c.isIndexed() {
		return c.index.kinds
	}
	return c.Rules
}
