package resp

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestTheQuickWayTakesOnlyWhatTheFullParserReadsAlike(t *testing.T) {
	const damage = "0129$*-:\r\nx"
	rng := rand.New(rand.NewPCG(1, 2))
	taken := 0
	for range 30_000 {
		words := make([]string, []int{1, 2, 2, 3, 10, 101}[rng.IntN(6)])
		for i := range words {
			words[i] = strings.Repeat("1", []int{1, 3, 9, 10, 99, 100}[rng.IntN(6)])
		}
		input := append(Command(words...), "*1\r\n"...)
		for range rng.IntN(3) {
			input[rng.IntN(min(len(input), 40))] = damage[rng.IntN(len(damage))]
		}
		input = input[:max(len(input)-rng.IntN(8), 1)]
		quick := Parser{MaxSize: int64(rng.IntN(2) * rng.IntN(300))}
		full := quick
		n := quick.NextPlain(input)
		if n == 0 {
			continue
		}
		taken++
		want, err := full.array(input)
		if n != want || input[0] != Array || full.irregular || !slices.EqualFunc(quick.Args, full.Args, bytes.Equal) {
			t.Fatalf("%q: took %d bytes as %q, and not %d as %q: %v", input, n, quick.Args, want, full.Args, err)
		}
	}
	if taken < 3000 {
		t.Errorf("it took only %d requests", taken)
	}
}
