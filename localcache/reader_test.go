package localcache

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/nearside/nearside/policy"
)

func TestAReaderHasTheEffectOfGetUnderEveryPolicy(t *testing.T) {
	for _, name := range policy.Names() {
		cfg := config(64<<10, name)
		cfg.Policy.LFULogFactor = 0 // so that chance plays no part
		locked, lockedPart := newCache(t, 0, name)
		unlocked, unlockedPart := newCache(t, 0, name)
		locked.Configure(cfg)
		unlocked.Configure(cfg)
		reader := NewReader()
		rng := rand.New(rand.NewPCG(1, uint64(name)))
		for i := range 10_000 {
			k := rng.IntN(1 + rng.IntN(1500))
			key := keyOf(k)
			now := start + time.Duration(i)*300*time.Microsecond
			want, _, cached := lockedPart.Get(nil, key, get, now)
			got, _, _ := reader.Get(unlockedPart, nil, key, get, now)
			wantInfo, _ := lockedPart.Inspect(key, now)
			gotInfo, _ := unlockedPart.Inspect(key, now)
			if !bytes.Equal(got, want) || gotInfo != wantInfo {
				t.Fatalf("%v, read %d: got %+v, want %+v", name, i, gotInfo, wantInfo)
			}
			if !cached {
				lockedPart.Put(key, get, noise[k:][:100], volatile, now)
				unlockedPart.Put(key, get, noise[k:][:100], volatile, now)
			}
		}
	}
}

func TestAReaderServesNothingAtItsDeadline(t *testing.T) {
	_, p := newCache(t, 0, policy.AllKeysLRU)
	p.Put(keyOf(1), get, []byte("v"), Life{Deadline: 2 * start}, start)
	reader := NewReader()
	_, _, before := reader.Get(p, nil, keyOf(1), get, 2*start-1)
	_, _, at := reader.Get(p, nil, keyOf(1), get, 2*start)
	if !before || at {
		t.Errorf("served just before the deadline: %v, and at it: %v", before, at)
	}
}

func TestAReaderThatIsSeededForEachPipelineCountsAsLFUDoes(t *testing.T) {
	const keys = 200
	_, p := newCache(t, 0, policy.AllKeysLFU)
	reader := NewReader()
	sum := 0
	for k := range keys {
		key := keyOf(k)
		p.Put(key, get, []byte("v"), persistent, start)
		for hit := range 1000 {
			reader.Seed(uint64(start), uint64(k*1000+hit))
			reader.Get(p, nil, key, get, start)
		}
		info, _ := p.Inspect(key, start)
		sum += info.Frequency
	}
	if mean := sum / keys; mean < 17 || mean > 20 { // Redis documents 18
		t.Errorf("1,000 hits raise the counter to %d", mean)
	}
}

func TestReadersRunBesideEachOtherAndTakeNoLock(t *testing.T) {
	const keys = 50
	replyOf := func(k int) []byte { return noise[k:][:1+k*k*5] }
	for _, name := range []policy.Name{policy.AllKeysLRU, policy.AllKeysLFU, policy.AllKeysAdaptive} {
		c, p := newCache(t, 0, name)
		for k := range keys {
			p.Put(keyOf(k), get, replyOf(k), persistent, start)
		}
		for i := range c.shards {
			c.shards[i].mu.Lock()
		}
		var wg sync.WaitGroup
		for range shardCount + 1 { // so that two share a tally
			wg.Go(func() {
				reader := NewReader()
				for i := range 10 * keys {
					key := keyOf(i % keys)
					Prefetch([]Lookup{p.BeginLookup(key)})
					got, _, _ := reader.Get(p, nil, key, get, start+time.Duration(i)*time.Millisecond)
					if !bytes.Equal(got, replyOf(i%keys)) {
						t.Errorf("%v: wrong reply for key %d", name, i%keys)
					}
				}
			})
		}
		wg.Wait()
		for i := range c.shards {
			c.shards[i].mu.Unlock()
		}
	}
}
