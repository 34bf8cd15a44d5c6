package localcache

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nearside/nearside/policy"
)

type modelEntry struct {
	life    Life
	replies map[string][]byte
	hits    int
}

// model is a part as plain maps, driven in step with a real one.
type model struct {
	*testing.T
	rng     *rand.Rand
	part    *Part
	entries map[string]*modelEntry
	limited bool // the real part may evict and refuse
}

var noise = func() []byte {
	b := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func randomReply(rng *rand.Rand) []byte {
	sizes := []int{1, 40, 40, 200, 200, 200, 2200, 2200, 9000, 100_000}
	reply := noise[rng.IntN(1000):][:rng.IntN(sizes[rng.IntN(len(sizes))])]
	if rng.IntN(2) == 0 {
		return bulk(reply)
	}
	return reply
}

// randomKey gives many names the same hash, which only their bytes tell apart.
func randomKey(rng *rand.Rand) Key {
	n := rng.IntN(120)
	name := strings.Repeat(fmt.Sprint(n, ":"), []int{1, 3, 85, 700}[n%4])
	if n == 0 {
		name = ""
	}
	return Key{Name: []byte(name), Hash: uint64(n%50) * 0x9e3779b97f4a7c15}
}

func randomVariant(rng *rand.Rand) []byte {
	n := rng.IntN(8)
	return bytes.Repeat([]byte{byte(n)}, []int{0, 1, 1, 1, 5, 30, 2030, 4000}[n])
}

// live returns the model's entry, after following any eviction.
func (m *model) live(key Key, now time.Duration) *modelEntry {
	e := m.entries[string(key.Name)]
	_, has := m.part.Has(key, nil, now)
	if e != nil && (now >= e.life.Deadline || m.limited && !has) {
		delete(m.entries, string(key.Name))
		e = nil
	}
	if has != (e != nil) {
		m.Fatalf("Has = %v, want %v", has, !has)
	}
	return e
}

func (m *model) put(key Key, variant []byte, e *modelEntry, now time.Duration) {
	reply := randomReply(m.rng)
	life := Life{Deadline: now + 1 + time.Duration(m.rng.IntN(5000))*time.Millisecond, Absent: m.rng.IntN(2) == 0, Exact: m.rng.IntN(2) == 0}
	if m.rng.IntN(2) == 0 {
		gaps := []time.Duration{0, 0, time.Hour, -time.Millisecond, 1, (1<<32 - 2) * time.Millisecond, (1<<32 - 1) * time.Millisecond}
		life.Expiry = life.Deadline + gaps[m.rng.IntN(len(gaps))]
	}
	if !m.part.Put(key, variant, reply, life, now) {
		if !m.limited {
			m.Fatal("refused without a limit")
		}
		return
	}
	if e != nil && m.limited {
		// Put may have evicted the entry itself. A mark shows whether it did.
		if info, _ := m.part.Inspect(key, now); info.Hits == 0 {
			e = nil
		}
	}
	if e == nil {
		e = &modelEntry{life: life, replies: make(map[string][]byte)}
		m.entries[string(key.Name)] = e
	}
	deadline := min(e.life.Deadline, life.Deadline)
	if life.Exact || !e.life.Exact {
		e.life = life
	}
	e.life.Deadline = deadline
	if len(variant) > 0 {
		e.replies[string(variant)] = reply
	}
	if m.limited {
		m.read(key, variant, e, now, true)
	}
}

func (m *model) read(key Key, variant []byte, e *modelEntry, now time.Duration, access bool) {
	want, wantLife, wantOK := []byte("dst"), Life{}, false
	if e != nil {
		if reply, ok := e.replies[string(variant)]; ok || len(variant) == 0 {
			want, wantLife, wantOK = append(want, reply...), e.life, true
			if access {
				e.hits = min(e.hits+1, 3)
			}
		}
	}
	if access {
		if got, life, ok := m.part.Get([]byte("dst"), key, variant, now); !bytes.Equal(got, want) || life != wantLife || ok != wantOK {
			m.Fatalf("read %d bytes, %+v, %v; want %d bytes, %+v, %v", len(got), life, ok, len(want), wantLife, wantOK)
		}
	}
	Prefetch([]Lookup{m.part.BeginLookup(key)}) // which must change nothing
	if life, ok := m.part.Has(key, variant, now); life != wantLife || ok != wantOK {
		m.Fatalf("Has = %+v, %v; want %+v, %v", life, ok, wantLife, wantOK)
	}
}

func (m *model) step(now time.Duration) {
	key, variant := randomKey(m.rng), randomVariant(m.rng)
	e := m.live(key, now)
	switch n := m.rng.IntN(1000); {
	case n < 500:
		m.put(key, variant, e, now)
	case n < 850:
		m.read(key, variant, e, now, n%4 != 0)
	case n < 885:
		want, _ := m.part.Inspect(key, now)
		if info, found := m.part.Take(key, now); found != (e != nil) || info != want {
			m.Fatalf("Take = %+v, %v; want %+v", info, found, want)
		}
		delete(m.entries, string(key.Name))
	case n < 920:
		if found, wasHit := m.part.Drop(key); found != (e != nil) || wasHit != (e != nil && e.hits > 0) {
			m.Fatalf("Drop = %v, %v for %+v", found, wasHit, e)
		}
		delete(m.entries, string(key.Name))
	case n < 999:
		info, ok := m.part.Inspect(key, now)
		if ok != (e != nil) || ok && (info.Life != e.life || info.Replies != len(e.replies) || info.Hits != e.hits) {
			m.Fatalf("Inspect = %+v, %v", info, ok)
		}
		if ok && info.Bare != 0 && e.replies[string([]byte{info.Bare})] == nil {
			m.Fatalf("Bare = %d, which the entry does not hold", info.Bare)
		}
	default:
		m.part.Flush()
		clear(m.entries)
	}
}

func runModel(t *testing.T, limit int64, name policy.Name) {
	c, first := newCache(t, limit, name)
	rng := rand.New(rand.NewPCG(uint64(limit), uint64(name)))
	var models []*model
	for _, p := range []*Part{first, c.NewPart()} {
		models = append(models, &model{T: t, rng: rng, part: p, entries: make(map[string]*modelEntry), limited: limit > 0})
	}
	now := start
	for i := range 6000 {
		now += time.Millisecond
		models[rng.IntN(len(models))].step(now)
		if used := c.Stats().UsedMemory; limit > 0 && used > limit {
			t.Fatalf("%d bytes used, limit %d", used, limit)
		}
		if i%100 == 0 {
			check(t, c)
			c.Maintain(now)
		}
	}
	settle(c, forever)
	if stats := c.Stats(); stats.Keys != 0 || stats.UsedMemory != 0 || !first.Empty() {
		t.Fatalf("after every deadline: %+v", stats)
	}
}

func TestCacheAgreesWithAModel(t *testing.T) {
	t.Run("no limit", func(t *testing.T) { runModel(t, 0, policy.AllKeysLRU) })
	for _, name := range policy.Names() {
		for _, limit := range []int64{100 << 10, 1 << 20} {
			t.Run(fmt.Sprint(name, "/", limit), func(t *testing.T) { runModel(t, limit, name) })
		}
	}
}

// hammer makes random calls. A reply depends on its key and variant alone, so
// any reader can tell a torn or misplaced one.
func hammer(t *testing.T, c *Cache, parts []*Part, limit int64, rng *rand.Rand, steps int) {
	var buf []byte
	for i := range steps {
		p, now := parts[rng.IntN(len(parts))], start+time.Duration(i)*time.Millisecond
		k, v := rng.IntN(300), rng.IntN(4)
		key, variant := keyOf(k), []byte{byte(v)}
		reply := noise[k:][:[]int{10, 100 + k, 3000, k % 10 * 8000}[v]]
		switch n := rng.IntN(1000); {
		case n < 400:
			p.Put(key, variant, reply, Life{Deadline: now + time.Second, Expiry: time.Duration(k % 2)}, now)
		case n < 880:
			var ok bool
			if buf, _, ok = p.Get(buf[:0], key, variant, now); ok && !bytes.Equal(buf, reply) {
				t.Errorf("wrong reply for key %d, variant %d", k, v)
			}
			c.Admits(key, now)
		case n < 970:
			p.Drop(key)
		case n < 990:
			c.Maintain(now)
			if used := c.Stats().UsedMemory; used > limit {
				t.Errorf("%d bytes used, limit %d", used, limit)
			}
		case n < 997:
			c.Configure(config(limit>>rng.IntN(2), policy.Names()[rng.IntN(len(policy.Names()))]))
		default:
			p.Flush()
		}
	}
}

func TestConcurrentUseKeepsRepliesWholeAndTheLimit(t *testing.T) {
	const limit = 1 << 20
	c, p := newCache(t, limit, policy.AllKeysLRU)
	parts := []*Part{p, c.NewPart()}
	var wg sync.WaitGroup
	for i := range uint64(4) {
		wg.Go(func() { hammer(t, c, parts, limit, rand.New(rand.NewPCG(1, i)), 15_000) })
	}
	wg.Wait()
}

func TestCloseIsSafeAmidOtherCalls(t *testing.T) {
	const limit = 1 << 20
	c, p := newCache(t, limit, policy.AllKeysLRU)
	var wg sync.WaitGroup
	for i := range uint64(3) {
		wg.Go(func() { hammer(t, c, []*Part{p}, limit, rand.New(rand.NewPCG(2, i)), 5000) })
	}
	hammer(t, c, []*Part{p}, limit, rand.New(rand.NewPCG(2, 3)), 1000)
	c.Close()
	wg.Wait()
	if p.Put(keyOf(0), get, nil, persistent, start) || !p.Empty() || c.Stats().UsedMemory != 0 {
		t.Fatalf("a closed cache holds something: %+v", c.Stats())
	}
}

// keyOf returns a key with a name of 16 bytes. Unlike NewKey's, its hash is the
// same in every run, and so are the samples.
func keyOf(i int) Key {
	return Key{Name: fmt.Appendf(nil, "key:%012d", i), Hash: rand.NewPCG(uint64(i), uint64(i)).Uint64()}
}
