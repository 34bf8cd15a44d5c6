package advice

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/nearside/nearside/localcache"
)

// checkSample checks that the models and the keys agree.
func checkSample(t *testing.T, s *sample) {
	t.Helper()
	var held [modelCount]int
	var used [modelCount]int64
	var bytes int64
	for hash, id := range s.ids {
		k := s.key(id)
		if k.hash != hash || k.held == 0 || !passes(hash, s.gate()) {
			t.Fatalf("key %d should not be in the sample", id)
		}
		bytes += k.cost
		for i := range k.held.each {
			if (*s.models[i].members(k))[k.places[i]] != id || k.deadlines[i].from(s.due[id]) > s.due[id]+longestLife {
				t.Fatalf("model %d has lost track of key %d", i, id)
			}
			held[i]++
			used[i] += k.cost
		}
	}
	for i := range s.models {
		if m := &s.models[i]; m.used != used[i] || len(m.persistent)+len(m.volatile) != held[i] {
			t.Fatalf("model %d counts %d bytes, and holds %d in %d keys", i, m.used, used[i], held[i])
		}
	}
	if bytes != s.bytes || len(s.ids)+len(s.free) != len(s.due) {
		t.Fatal("the sample's totals are wrong")
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Slow traffic leaves memory as the only bound. The models fill up with keys
// that have a TTL and then with keys that have none, under long, distinct names.
func TestMemoryStaysUnder16MB(t *testing.T) {
	before := liveHeap()
	cfg := settings(1900 << 10) // too little room to narrow the sample sooner
	cfg.MaxAge = 0
	a := New(cfg)
	c := newClient(a, 1000)
	var name []byte
	for round, expiry := range []time.Duration{2 * start, 0} {
		a.Flushed()
		for i := range uint64(maxKeys*9/8) << round {
			name = fmt.Appendf(name[:0], "%60d:%300d", i, i)
			c.read(Read{Key: name, Hash: hashOf(i), Size: 100, Expiry: expiry})
		}
	}
	used := liveHeap() - before
	t.Logf("%.1f MB", float64(used)/1e6)
	if s := a.study.sample; used > 16e6 || len(s.due) != maxKeys || s.shift != 2 {
		t.Errorf("%d bytes, with room for %d keys at shift %d", used, len(s.due), s.shift)
	}
	checkSample(t, a.study.sample)
}

func TestOneHotSampledKeyIsMostlyLeftAlone(t *testing.T) {
	const reads = 500_000
	a := New(settings(256 << 20))
	c := newClient(a, 2_000_000)
	a.study.pace.creditUsed = maxCredit * 9 / 10 // skips most of the first burst
	for range reads {
		c.read(Read{Hash: 0, Hit: true})
	}
	if c.wanted > reads/3 || a.study.pace.phase != resting {
		t.Fatalf("%d of %d reads were wanted, and the phase is %d", c.wanted, reads, a.study.pace.phase)
	}
	c.now += maxCredit * timePerWork
	for range 5000 {
		c.read(Read{Hash: 0, Hit: true})
	}
	if r := a.Report(); a.study.pace.phase != warming || r.Curves[0].HitRatios[0] < 0.99 {
		t.Errorf("after a rest the phase is %d, and the curves are %v", a.study.pace.phase, r.Curves)
	}
}

func TestWorkNeverOutrunsItsShareOfTime(t *testing.T) {
	const work, length = 20 * time.Microsecond, time.Minute
	var p pace
	var spent, scored time.Duration
	for now := start; now < start+length; now += 100 * time.Microsecond {
		p.earn(now)
		if p.phase != resting {
			p.spend(work, now)
			spent += work
		}
		if p.phase == scoring {
			scored += work
		}
	}
	if spent > length/timePerWork+maxCredit+work || scored < length/timePerWork/2 {
		t.Errorf("spent %v and scored %v in %v", spent, scored, length)
	}
}

func TestTheSampleNarrowsUnderLoadAndWidensAfterIt(t *testing.T) {
	a := New(settings(256 << 20))
	c := newClient(a, 2_000_000)
	rng := rand.New(rand.NewPCG(1, 1))
	for range 400_000 {
		c.read(Read{Hash: hashOf(rng.Uint64N(100_000)), Size: 100})
	}
	s := a.study.sample
	checkSample(t, s)
	if s.shift < 4 || a.study.pace.phase != scoring {
		t.Fatalf("under load the shift is %d and the phase %d", s.shift, a.study.pace.phase)
	}
	c.gap = 100 * time.Millisecond
	for range 10_000 {
		c.get("quiet", true)
	}
	checkSample(t, s)
	if s.shift != 0 {
		t.Errorf("after the load the shift is %d", s.shift)
	}
}

func TestEntryCostFollowsTheCache(t *testing.T) {
	cache := localcache.New(localcache.Config{})
	defer cache.Close()
	part, key := cache.NewPart(), localcache.NewKey([]byte("user:1234"))
	for size := 8; size < 1<<20; size += 1 + size/4 {
		part.Drop(key)
		part.Put(key, []byte{1}, fmt.Appendf(nil, "$%d\r\n%*s\r\n", size, size, ""), localcache.Life{Deadline: never}, start)
		info, _ := part.Inspect(key, start)
		if ratio := float64(entryCost(len(key.Name), size+len(fmt.Sprint("$", size, "\r\n\r\n")))) / float64(info.Size); ratio < 0.9 || ratio > 1.1 {
			t.Errorf("a reply of %d bytes costs %d, and %.2f times that in a model", size, info.Size, ratio)
		}
	}
}
