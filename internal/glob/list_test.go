package glob

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func randomText(rng *rand.Rand, pieces []string, most int) string {
	var text strings.Builder
	for range rng.IntN(most + 1) {
		text.WriteString(pieces[rng.IntN(len(pieces))])
	}
	return text.String()
}

func TestAListFindsWhatTryingEachPatternInTurnDoes(t *testing.T) {
	plain := []string{"a", "a", "b", "b", "ab", ":", "\x00", "\xff"}
	inNames := append(slices.Clone(plain), "*", "\\", "]", "[")
	inPatterns := append(slices.Clone(inNames), "*", "*", "*", "?", "[ab]", "[^a]", "[b-a]", "\\*", "\\\\", "\\a")
	matched := 0
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		patterns := make([]string, rng.IntN(120))
		for i := range patterns {
			patterns[i] = randomText(rng, inPatterns, 6)
			if seed%2 == 0 { // so that many have literals in common, and none matches every name
				patterns[i] = "a" + randomText(rng, []string{"a", "b", ":", "*", "*"}, 6)
			}
		}
		list := NewList(patterns)
		for range 100 {
			name := []byte(randomText(rng, inNames, 7))
			want := slices.IndexFunc(patterns, func(pattern string) bool { return Match(pattern, name) })
			got, found := list.First(name)
			if !found {
				got = -1
			}
			if got != want {
				t.Fatalf("seed %d: %q matches number %d of %q, not %d", seed, name, want, patterns, got)
			}
			if found {
				matched++
			}
		}
	}
	if matched < 50_000 {
		t.Errorf("only %d names matched a pattern", matched)
	}
}

// forms are the kinds of pattern that a config has by the thousand, with a name that matches the last.
var forms = []struct{ pattern, name string }{
	{"tenant:%[1]d:*", "tenant:999:user:1"},
	{"*:kind%[1]d", "user:12345:kind999"},
	{"app:*:kind%[1]d", "app:12345:kind999"},
	{"*:kind%[1]d:*", "user:kind999:12345"},
	{"app:*:kind%[1]d:*", "app:1:kind999:123"},
	{"tenant:%[2]d:*:kind%[3]d", "tenant:24:12345:kind39"},
}

func thousand(form string) (patterns []string) {
	for i := range 1000 {
		patterns = append(patterns, fmt.Sprintf(form, i, i/40, i%40))
	}
	return patterns
}

func (t *trie) mostCandidates() int {
	if t == nil {
		return 0
	}
	most := len(t.candidates)
	if t.crowd != nil {
		most = t.crowd.mostCandidates()
	}
	for _, child := range t.children {
		most = max(most, child.mostCandidates())
	}
	return most
}

func (l *List) mostCandidates() (most int) {
	for _, root := range l.tries {
		most = max(most, root.mostCandidates())
	}
	return most
}

func TestPatternsThatDifferInAnyLiteralAreFiledApart(t *testing.T) {
	for _, form := range forms {
		if most := NewList(thousand(form.pattern)).mostCandidates(); most > 1 {
			t.Errorf("%s: %d patterns are filed together", form.pattern, most)
		}
	}
}

func BenchmarkFirstOfAThousand(b *testing.B) {
	for _, form := range forms {
		b.Run(form.pattern, func(b *testing.B) {
			list := NewList(thousand(form.pattern))
			name := []byte(form.name)
			for b.Loop() {
				if position, _ := list.First(name); position != 999 {
					b.Fatal(position)
				}
			}
		})
	}
}
