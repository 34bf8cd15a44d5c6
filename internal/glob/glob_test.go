package glob

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

func TestPatternsMatchWhatKEYSFinds(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	word := func(alphabet string, longest int) string {
		text := make([]byte, 1+rng.IntN(longest))
		for i := range text {
			text[i] = alphabet[rng.IntN(len(alphabet))]
		}
		return string(text)
	}
	c := redistest.Dial(t, redistest.Start(t).Addr)
	var names []string
	for range 200 {
		if name := word(`aabbc-]^*\`, 4); c.Do("SETNX", name, "").Int() == 1 {
			names = append(names, name)
		}
	}
	matches := 0
	for range 3000 {
		pattern := word(`ab**?[[]]^-\`, 6)
		found := c.Do("KEYS", pattern).Elements()
		matches += len(found)
		for _, name := range names {
			want := slices.ContainsFunc(found, func(r redistest.Reply) bool { return r.Text() == name })
			if Match(pattern, []byte(name)) != want {
				t.Fatalf("%q against %q is not %v", pattern, name, want)
			}
		}
	}
	if matches < 1000 {
		t.Errorf("only %d matches", matches)
	}
}

func TestManyStarsDoNotTakeExponentialTime(t *testing.T) {
	if Match(strings.Repeat("a*", 100)+"b", []byte(strings.Repeat("a", 10_000))) {
		t.Error("it matched")
	}
}
