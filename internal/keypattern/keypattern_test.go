package keypattern

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unsafe"

	"github.com/nearside/nearside/internal/glob"
)

const (
	seeds   = 20
	letters = "abcdefghijklmnopqrstuvwxyz"
)

func randomText(rng *rand.Rand, alphabet string, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[rng.IntN(len(alphabet))]
	}
	return string(text)
}

func TestAPatternIsTheKeyWithItsIDsTakenOut(t *testing.T) {
	for form, want := range map[string]string{
		"wp:post_meta:ID":           "wp:post_meta:*",
		"user:ID:profile":           "user:*:profile",
		"ID:cart":                   "*:cart",
		"ID":                        Any,
		"sess_ID":                   "sess_*",
		"lock.order.ID":             "lock.order.*",
		"rate:ID:ID:ID":             "rate:*",
		"rate:{ID}":                 "rate:*",
		":1:v2:ID":                  ":*:v2:*",
		"東京:ID":                     "東京:*",
		`a*b?[c]\:ID`:               `a\*b\?\[c\]\\:*`,
		"a:b:c:d:e:f:g:h:i:ID":      "a:b:c:d:e:f:g:h:*",
		"tenant:8f3a91c2:orders:ID": "tenant:*:orders:*",
	} {
		rng := rand.New(rand.NewPCG(1, 1))
		next := func() []byte { return []byte(strings.ReplaceAll(form, "ID", randomText(rng, letters, 8))) }
		l := NewLearner(Many)
		for range 2 * Many {
			l.Learn(next())
		}
		got := l.Pattern(next())
		if got != want {
			t.Errorf("the pattern of %s is %s, want %s", form, got, want)
		}
	}
}

func TestAShapeTakesOutOnlyWhatLooksLikeAnID(t *testing.T) {
	for key, want := range map[string]string{
		"queue:jobs":       "queue:jobs",
		"rate:192.0.2.7":   "rate:*",
		"rate:alice:17000": "rate:alice:*",
		"bin:\x00\x01":     "bin:*",
		"":                 "",
	} {
		got := Shape([]byte(key))
		if got != want {
			t.Errorf("the shape of %q is %q, want %q", key, got, want)
		}
	}
}

func TestASecretThatFewKeysShareIsNeverShown(t *testing.T) {
	forms := []string{"S", "S:N", "sess:S", "sess:S:N", "sessS", "sess_S_N", "N:S", "{S}:N", "S.N", "a:S:b:S:N"}
	for seed := range uint64(seeds) {
		rng := rand.New(rand.NewPCG(seed, 0))
		secretOf := map[string]string{}
		var keys []string
		for range 200 {
			secret := randomText(rng, letters, 6+rng.IntN(10))
			form := strings.ReplaceAll(forms[rng.IntN(len(forms))], "S", secret)
			for n := range 1 + rng.IntN(Many-1) {
				key := strings.ReplaceAll(form, "N", fmt.Sprint("item", n))
				secretOf[key] = secret
				keys = append(keys, key)
			}
		}
		l := NewLearner(Many)
		for range 10 * len(keys) {
			key := keys[rng.IntN(len(keys))]
			l.Learn([]byte(key))
			pattern := l.Pattern([]byte(key))
			if strings.Contains(pattern, secretOf[key][:5]) {
				t.Fatalf("seed %d: the pattern of %s is %s", seed, key, pattern)
			}
		}
	}
}

func TestWhatLooksLikeAnIDIsHiddenHoweverManyKeysShareIt(t *testing.T) {
	for _, id := range []string{"42", "9f86d081", letters, "550e8400-e29b-41d4-a716-446655440000"} {
		l := NewLearner(Many)
		for n := range 10 * Many {
			l.Learn(fmt.Append(nil, "cart:", id, ":", n))
		}
		got := l.Pattern([]byte("cart:" + id + ":1"))
		if got != "cart:*" {
			t.Errorf("with the id %s the pattern is %s", id, got)
		}
	}
}

func TestEveryPatternMatchesItsKey(t *testing.T) {
	for seed := range uint64(seeds) {
		rng := rand.New(rand.NewPCG(seed, 0))
		l := NewLearner(1 + rng.IntN(Many))
		for range 2000 {
			length := rng.IntN(1 << rng.IntN(10))
			key := []byte(randomText(rng, "aaab1::_*?[]\\\x00\xff", length))
			l.Learn(key)
			for _, pattern := range []string{l.Pattern(key), Shape(key)} {
				if !glob.Match(pattern, key) {
					t.Fatalf("seed %d: %q does not match %q", seed, pattern, key)
				}
			}
			if l.Pattern(key[:min(len(key), MaxBytes+1)]) != l.Pattern(key) {
				t.Fatalf("seed %d: the end of %q changes its pattern", seed, key)
			}
		}
	}
}

func TestCommonPartsAreLearntAndKeptInAFloodOfIDs(t *testing.T) {
	for seed := range uint64(seeds) {
		rng := rand.New(rand.NewPCG(seed, 0))
		l := NewLearner(Many)
		for n := range 50_000 {
			l.Learn([]byte(randomText(rng, letters, 12)))
			if n%100 == 0 {
				l.Learn(fmt.Append(nil, "user:", n))
			}
		}
		got := l.Pattern([]byte("user:1"))
		if got != "user:*" {
			t.Errorf("seed %d: the pattern is %s", seed, got)
		}
	}
}

func TestAFullTableStillLearns(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	l := NewLearner(Many)
	for range 4 * buckets * ways {
		word := randomText(rng, letters, 8)
		for n := range 2 * Many {
			l.Learn(fmt.Append(nil, word, ":", n))
		}
	}
	for n := range 1000 {
		l.Learn(fmt.Append(nil, "late:", n))
	}
	got := l.Pattern([]byte("late:1"))
	if got != "late:*" {
		t.Errorf("the pattern is %s", got)
	}
}

func TestLearningTakesNoMoreMemory(t *testing.T) {
	l := NewLearner(Many)
	key := []byte("wp:post_meta:aa")
	allocations := testing.AllocsPerRun(1000, func() {
		key[len(key)-1]++
		l.Learn(key)
	})
	if allocations > 0 || unsafe.Sizeof(*l) > 161<<10 {
		t.Errorf("%v allocations a key, and %d bytes", allocations, unsafe.Sizeof(*l))
	}
}
