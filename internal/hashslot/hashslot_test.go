package hashslot_test

import (
	"math/rand/v2"
	"testing"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
)

func TestSlotsAreRedisOwn(t *testing.T) {
	const alphabet = "ab{{}}\x00\xff"
	c := redistest.Dial(t, redistest.Start(t, "cluster-enabled yes").Addr)
	rng := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		key := make([]byte, rng.IntN(20))
		for i := range key {
			key[i] = alphabet[rng.IntN(len(alphabet))]
		}
		if got, want := hashslot.Of(key), c.Do("CLUSTER", "KEYSLOT", string(key)).Int(); got != want {
			t.Fatalf("%q is in slot %d, want %d", key, got, want)
		}
	}
}

func TestKeysShareASlotOnlyByTheirTag(t *testing.T) {
	tag := hashslot.Tag(func(slot int) bool { return slot == 77 })
	for want, keys := range map[int][][]byte{
		hashslot.None:  nil,
		77:             {[]byte(tag + "a"), []byte("b" + tag)},
		hashslot.Mixed: {[]byte("a"), []byte("b"), []byte("b")},
	} {
		if got := hashslot.OfAll(keys); got != want {
			t.Errorf("%q gives %d, want %d", keys, got, want)
		}
	}
}
