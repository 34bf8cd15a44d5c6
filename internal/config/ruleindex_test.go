package config

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

func TestIndexingTheRulesChangesNoAnswer(t *testing.T) {
	answers := func(c *Cache, key []byte) string {
		return fmt.Sprint(c.For(key), c.OrderFor(key), c.AnyOrder(OrderNone), c.AnyTimed(), c.AnyTracked(), c.AnyStale())
	}
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		plain := Default().Cache
		plain.Consistency = []Consistency{Tracked, Timed}[rng.IntN(2)]
		for range rng.IntN(8) {
			plain.Rules = append(plain.Rules, Rule{
				Match:        fmt.Sprintf([]string{"%d*", "*%d", "*%d*", "%d?"}[rng.IntN(4)], rng.IntN(4)),
				Consistency:  []Consistency{ConsistencyInherit, Tracked, Strict, Timed}[rng.IntN(4)],
				Order:        []Order{OrderInherit, OrderNode, OrderNone}[rng.IntN(3)],
				MaxAge:       time.Duration(rng.IntN(1000)),
				StaleIfError: []time.Duration{0, Off, time.Second}[rng.IntN(3)],
			})
		}
		indexed := plain
		IndexRules(&indexed)
		for n := range 50 {
			key := fmt.Append(nil, n)
			if got, want := answers(&indexed, key), answers(&plain, key); got != want {
				t.Fatalf("seed %d, key %s: got %s, want %s", seed, key, got, want)
			}
		}
	}
}

func TestAnIndexDoesNotOutliveItsRules(t *testing.T) {
	c := Default().Cache
	c.Rules = []Rule{{Match: "old:*", Mode: ModeBypass}}
	IndexRules(&c)
	if err := c.Set("rules", `[{match: "new:*", mode: bypass}]`); err != nil {
		t.Fatal(err)
	}
	if c.RuleFor([]byte("old:1")) != nil || c.RuleFor([]byte("new:1")) == nil {
		t.Error("the old rules are still in force")
	}
}
