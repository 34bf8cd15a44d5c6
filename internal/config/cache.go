package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/nearside/nearside/internal/glob"
)

func (m Mode) String() string { return [...]string{"inherit", "cache", "shadow", "bypass"}[m] }

func (c Consistency) String() string { return [...]string{"inherit", "tracked", "strict", "timed"}[c] }

func (o Order) String() string { return [...]string{"inherit", "all", "node", "none"}[o] }

// Safer returns the one of two orders that covers more.
func (o Order) Safer(other Order) Order { return min(o, other) }

// CoversNode reports whether a reply orders the reads of its own node.
func (o Order) CoversNode() bool { return o != OrderNone }

// CoversCluster reports whether it orders those of the other nodes too.
func (o Order) CoversCluster() bool { return o < OrderNode }

// Treatment is the settings in force for one key. With a fifth field, Go would no longer
// keep it in registers.
type Treatment struct {
	Mode         Mode
	Consistency  Consistency
	MaxAge       time.Duration
	StaleIfError time.Duration // 0 is off
}

// RuleFor returns the first rule that matches a key, or nil.
func (c *Cache) RuleFor(key []byte) *Rule {
	for i := range c.Rules {
		if glob.Match(c.Rules[i].Match, key) {
			return &c.Rules[i]
		}
	}
	return nil
}

// For applies a key's rule. Bypass mode overrides every rule.
func (c *Cache) For(key []byte) Treatment {
	t, r := Treatment{c.Mode, c.Consistency, c.MaxAge, c.StaleIfError}, c.RuleFor(key)
	if r == nil {
		return t
	}
	if r.Mode != ModeInherit && t.Mode != ModeBypass {
		t.Mode = r.Mode
	}
	if r.Consistency != ConsistencyInherit {
		t.Consistency = r.Consistency
	}
	if r.MaxAge != 0 {
		t.MaxAge = r.MaxAge
	}
	if r.StaleIfError != 0 {
		t.StaleIfError = max(r.StaleIfError, 0)
	}
	return t
}

// OrderFor returns the order of a key's rule, or else the cache's.
func (c *Cache) OrderFor(key []byte) Order {
	if r := c.RuleFor(key); r != nil && r.Order != OrderInherit {
		return r.Order
	}
	return c.Order
}

// AnyOrder reports whether the cache or any rule has that order.
func (c *Cache) AnyOrder(order Order) bool {
	return c.Order == order || slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.Order == order })
}

// AnyTimed reports whether the cache or any rule has consistency: timed.
func (c *Cache) AnyTimed() bool {
	return c.Consistency == Timed || slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.Consistency == Timed })
}

func (c *Cache) keys(d *decoder) []key {
	const shortest = 10 * time.Millisecond
	return []key{
		d.scalar("mode", oneOf(&c.Mode, ModeCache, ModeShadow, ModeBypass)),
		d.scalar("maxmemory", size(&c.MaxMemory, 0)),
		d.scalar("maxmemory-policy", policyName(&c.Policy.Name)),
		d.scalar("maxmemory-samples", number(&c.Policy.Samples, 1, 64)),
		d.scalar("lfu-log-factor", number(&c.Policy.LFULogFactor, 0, math.MaxInt32)),
		d.scalar("lfu-decay-time", number(&c.Policy.LFUDecayTime, 0, math.MaxInt32)),
		d.scalar("consistency", oneOf(&c.Consistency, Tracked, Strict, Timed)),
		d.scalar("order", oneOf(&c.Order, OrderAll, OrderNode, OrderNone)),
		d.scalar("max-staleness", duration(&c.MaxStaleness, shortest)),
		d.scalar("max-age", duration(&c.MaxAge, time.Millisecond)),
		d.scalar("stale-if-error", duration(&c.StaleIfError, 0)),
		c.AnswerLocally.key(d),
		d.scalar("max-reply-size", size(&c.MaxReplySize, 1)),
		d.scalar("tracking-share", positiveShare(&c.TrackingShare)),
		d.scalar("self-check", share(&c.SelfCheck)),
		d.scalar("advice", boolean(&c.Advice)),
		{name: "rules", get: c.formatRules, decode: func(n *yaml.Node, path string) error {
			c.Rules = nil
			return d.each(n, func(item *yaml.Node) error { return c.decodeRule(d, item, path) })
		}},
	}
}

func (c *Cache) decodeRule(d *decoder, n *yaml.Node, path string) error {
	var r Rule
	cached := true
	err := d.mapping(n, path, []key{
		d.scalar("match", text(&r.Match)),
		d.scalar("cache", boolean(&cached)),
		d.scalar("mode", oneOf(&r.Mode, ModeCache, ModeShadow, ModeBypass)),
		d.scalar("consistency", oneOf(&r.Consistency, Tracked, Strict, Timed)),
		d.scalar("order", oneOf(&r.Order, OrderAll, OrderNode, OrderNone)),
		d.scalar("max-age", duration(&r.MaxAge, time.Millisecond)),
		d.then(d.scalar("stale-if-error", duration(&r.StaleIfError, 0)), func() error {
			r.StaleIfError = cmp.Or(r.StaleIfError, Off)
			return nil
		}),
	})
	switch {
	case err != nil:
		return err
	case r.Match == "":
		return d.fail(n, path, errors.New(`a rule needs a pattern, as in match: "lock:*"`))
	case !cached && r.Mode != ModeInherit && r.Mode != ModeBypass:
		return d.fail(n, path, fmt.Errorf("cache: false contradicts mode: %v", r.Mode))
	case !cached:
		r.Mode = ModeBypass
	}
	c.Rules = append(c.Rules, r)
	return nil
}

// formatRules writes YAML that Set takes back.
func (c *Cache) formatRules() string {
	rules := make([]string, len(c.Rules))
	for i, r := range c.Rules {
		rule := fmt.Sprintf("{match: %q", r.Match)
		if r.Mode != ModeInherit {
			rule += ", mode: " + r.Mode.String()
		}
		if r.Consistency != ConsistencyInherit {
			rule += ", consistency: " + r.Consistency.String()
		}
		if r.Order != OrderInherit {
			rule += ", order: " + r.Order.String()
		}
		if r.MaxAge != 0 {
			rule += ", max-age: " + r.MaxAge.String()
		}
		if r.StaleIfError != 0 {
			rule += ", stale-if-error: " + max(r.StaleIfError, 0).String()
		}
		rules[i] = rule + "}"
	}
	return "[" + strings.Join(rules, ", ") + "]"
}

// Setting is one key under cache, as text.
type Setting struct{ Name, Value string }

// Settings returns every key under cache. Sizes are in bytes.
func (c Cache) Settings() []Setting {
	var settings []Setting
	for _, k := range c.keys(&decoder{}) {
		settings = append(settings, Setting{k.name, k.get()})
	}
	return settings
}

// Set changes one key under cache, or nothing if it fails. The text of rules is
// YAML. It comes from a client, so ${VAR} is not expanded.
func (c *Cache) Set(name, to string) error {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: to}
	if name == "rules" {
		var err error
		if node, err = parseYAML([]byte(to)); err != nil {
			return fmt.Errorf("rules: %w", err)
		}
	}
	next, d := *c, &decoder{}
	pair := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{{Value: name}, node}}
	if err := d.mapping(pair, "", next.keys(d)); err != nil {
		return err
	}
	*c = next
	return nil
}

// AnyTracked reports whether any key may be cached by tracking.
func (c *Cache) AnyTracked() bool {
	return c.Mode != ModeBypass && (c.Consistency != Timed || slices.ContainsFunc(c.Rules, func(r Rule) bool {
		return r.Consistency == Tracked || r.Consistency == Strict
	}))
}

// AnyStale reports whether any key has stale-if-error.
func (c *Cache) AnyStale() bool {
	return c.StaleIfError > 0 || slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.StaleIfError > 0 })
}
