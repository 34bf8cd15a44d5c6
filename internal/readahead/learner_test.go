package readahead

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/localcache"
)

// TestMain fixes the hashes, and with them which keys displace each other in the tables.
func TestMain(m *testing.M) {
	localcache.FixHash(1)
	m.Run()
}

// proxy is a learner with a cache that keeps whatever is fetched, and one client.
type proxy struct {
	*Learner
	t       *testing.T
	now     time.Duration
	client  Client
	hits    map[string]int // of each key that is cached
	fetched []string
}

var (
	get = []byte{1}
	set = command.Lookup([][]byte{[]byte("SET")})
)

func newProxy(t *testing.T) *proxy {
	p := &proxy{t: t, now: time.Second, hits: map[string]int{}}
	p.Learner = New(p, 0)
	return p
}

func keyOf(name string) Key { return Key{Space: 1, Key: localcache.NewKey([]byte(name))} }

func (p *proxy) Lacks(read Read) bool {
	_, cached := p.hits[string(read.Name)]
	return !cached
}

func (p *proxy) beginTrip() {
	p.now += time.Millisecond
	p.client.RoundTrip++
}

func (p *proxy) takeDue() (all []Due) {
	for p.HasDue() {
		if next, fetch := p.Next(p.now); fetch {
			p.Sent(next.Guess)
			all = append(all, next)
		}
	}
	return all
}

func (p *proxy) answer(all []Due) {
	for _, next := range all {
		p.Answered(next.Guess, Value)
		p.hits[string(next.Name)] = 0
		p.fetched = append(p.fetched, string(next.Name))
	}
}

// read reads keys one after the other, and returns how many missed.
func (p *proxy) read(names ...string) (misses int) {
	for _, name := range names {
		p.beginTrip()
		read := Read{Key: keyOf(name), Form: get}
		if p.Lacks(read) {
			misses++
			p.Missed(&p.client, read, p.now)
			p.hits[name] = 0
			p.answer(p.takeDue())
			continue
		}
		p.hits[name]++
		if p.MayAwait(read.Hash) && p.Awaits(read) {
			p.Hit(&p.client, read, p.now)
		}
	}
	return misses
}

func (p *proxy) entry(name string) Entry {
	hits, cached := p.hits[name]
	if !cached {
		return Entry{}
	}
	return Entry{Info: localcache.Info{Hits: hits}, Tracked: true, Form: get}
}

func (p *proxy) invalidate(name string) {
	if entry := p.entry(name); entry.Tracked {
		delete(p.hits, name)
		p.Invalidated(keyOf(name), entry, p.now)
	}
}

func (p *proxy) write(name string) {
	p.beginTrip()
	p.Written(&p.client, keyOf(name), set, p.entry(name), p.now)
	sent := p.takeDue()
	p.invalidate(name)
	p.answer(sent)
}

func (p *proxy) writeElsewhere(name string) {
	p.now += time.Millisecond
	p.invalidate(name)
	p.answer(p.takeDue())
}

func (p *proxy) want(what string, got, least, most int) {
	p.t.Helper()
	if got < least || got > most {
		p.t.Fatalf("%s is %d, want %d to %d", what, got, least, most)
	}
}

func named(prefix string, number int) string { return fmt.Sprint(prefix, number) }

func TestARelatedKeyIsFetchedOnceItsPatternHasProvedItselfAndUntilItStopsFollowing(t *testing.T) {
	p := newProxy(t)
	for i := range 50 {
		misses := p.read(named("post:", i), named("tenant7:meta:", i))
		if i < 3 {
			p.want("the number of misses", misses, 2, 2)
		} else if i > 4 {
			p.want("the number of misses", misses, 1, 1)
		}
	}
	p.fetched = nil
	for i := 50; i < 1000; i++ {
		p.read(named("post:", i))
	}
	p.want("the number of unused fetches", len(p.fetched), 1, 30)

	for i := 1000; i < 100_000 && p.read(named("post:", i), named("tenant7:meta:", i)) == 2; i++ {
		p.now += 50 * time.Millisecond
	}
	p.want("the seconds until it has proved itself again", int(p.now.Seconds()), 1, 180)
}

func TestAPatternThatIsNoLongerReadStopsWhateverItHasEarned(t *testing.T) {
	p := newProxy(t)
	for i := range 5000 {
		p.read(named("post:", i), named("meta:", i))
	}
	p.fetched = nil
	for i := 5000; i < 10_000; i++ {
		p.read(named("post:", i))
	}
	p.want("the number of unused fetches", len(p.fetched), 1, maxUnfollowed)
}

func TestEachSharedIDGoesToItsOwnPlace(t *testing.T) {
	p := newProxy(t)
	for i := range 10 {
		p.read(fmt.Sprintf("shop:%d:order:%d", i, 100+i), fmt.Sprintf("lines/%d/of/%d", 100+i, i))
	}
	p.fetched = nil
	p.read("shop:77:order:88")
	if !slices.Equal(p.fetched, []string{"lines/88/of/77"}) {
		t.Errorf("it has fetched %q", p.fetched)
	}
}

func TestKeysOfOnePipelineAreNotRelated(t *testing.T) {
	p := newProxy(t)
	for i := range 50 {
		p.beginTrip()
		p.Missed(&p.client, Read{Key: keyOf(named("post:", i)), Form: get}, p.now)
		p.Missed(&p.client, Read{Key: keyOf(named("meta:", i)), Form: get}, p.now)
		p.want("the number of guesses that are due", len(p.takeDue()), 0, 0)
	}
}

func TestAPageIsReadAheadAsFarAsPagesUsuallyGoOnAConnectionThatNeverPauses(t *testing.T) {
	const pages, keys = 200, 16
	p := newProxy(t)
	random := rand.New(rand.NewPCG(1, 2))
	all := make([][]string, pages)
	for i := range all {
		all[i] = []string{fmt.Sprintf("query:%x", random.Uint64())}
		for range keys {
			all[i] = append(all[i], fmt.Sprintf("part:%x", random.Uint64()))
		}
	}
	misses := 0
	for range 3 {
		clear(p.hits)
		p.fetched, misses = nil, 0
		for _, page := range random.Perm(pages) {
			misses += p.read(all[page]...)
			p.now += maxGap / 2
		}
	}
	p.want("the number of misses", misses, pages, pages*11/10)
	p.want("the number of fetches", len(p.fetched), 0, pages*keys)
}

func TestAKeyIsReadBackAfterTheLastOfItsWrites(t *testing.T) {
	p := newProxy(t)
	misses := 0
	for i := range 100 {
		if i == 20 {
			p.fetched, misses = nil, 0
		}
		misses += p.read("session:1")
		p.write("session:1")
		p.write("session:1")
	}
	p.want("the number of misses", misses, 0, 0)
	p.want("the number of fetches", len(p.fetched), 80, 80)
}

func TestAWriteThatChangesNothingEarnsNoRefills(t *testing.T) {
	p := newProxy(t)
	for range 100 {
		p.read("lock:1", "lock:1", "lock:1")
		p.beginTrip()
		p.Written(&p.client, keyOf("lock:1"), set, p.entry("lock:1"), p.now)
		p.answer(p.takeDue())
	}
	p.want("the number of fetches", len(p.fetched), 0, spoiledAllowance+1)
}

func TestAKeyThatOthersWriteMoreOftenThanItIsReadIsLeftAlone(t *testing.T) {
	p := newProxy(t)
	for range 1000 {
		p.read("counter:1")
		for range 5 {
			p.writeElsewhere("counter:1")
		}
	}
	p.want("the number of fetches", len(p.fetched), 0, 20)
}

func TestAHotKeyIsRefilledWithoutProofAmongColdOnesOfItsPattern(t *testing.T) {
	p := newProxy(t)
	for i := range 200 {
		p.read(named("item:", i))
		p.writeElsewhere(named("item:", i))
	}
	p.read("item:500", "item:500", "item:500")
	p.writeElsewhere("item:500")
	if !slices.Equal(p.fetched, []string{"item:500"}) {
		t.Errorf("it has fetched %q", p.fetched)
	}
}

func TestTheBudgetGrowsWithTimeAndWithTheClientsCommands(t *testing.T) {
	var b budget
	taken := func(now time.Duration) (count int) {
		for b.take(now) {
			count++
		}
		return count
	}
	p := newProxy(t)
	p.want("the burst", taken(time.Hour), maxBurst, maxBurst)
	p.want("the reads in 50 ms", taken(time.Hour+50*time.Millisecond), readsPerSecond/20, readsPerSecond/20)
	b.earn()
	p.want("the reads for one command", taken(time.Hour+50*time.Millisecond), 1, 1)
}

func TestMemoryIsBoundedWhateverTheKeys(t *testing.T) {
	p := newProxy(t)
	p.Learner = New(p, 1<<20)
	random := rand.New(rand.NewPCG(5, 6))
	word := func() string {
		letters := make([]byte, 3)
		for i := range letters {
			letters[i] = byte('g' + random.IntN(20))
		}
		return string(letters)
	}
	for i := range 60_000 {
		name := word() + ":" + named("", random.IntN(50))
		if i%100 == 0 {
			name += strings.Repeat("x", maxName)
		}
		p.read(name)
		[]func(string){p.write, p.writeElsewhere, func(string) {}}[random.IntN(3)](name)
	}
	capacity := capacityFor(1 << 20)
	p.want("the number of patterns", len(p.patterns.newer)+len(p.patterns.old), 1, 2*maxPatterns)
	p.want("the number of scores", len(p.scores.newer)+len(p.scores.old), 1, 2*maxScores)
	p.want("the number of records", len(p.history.records), capacity, capacity)
	p.want("the number of keys with guesses", len(p.guesses.byKey), 1, 2*capacity)

	for range capacity {
		p.Tick(p.now + longLife + 1)
	}
	p.want("the number of guesses that are left", len(p.guesses.byKey)+p.guesses.fetchedCount, 0, 0)
}

func TestTheHottestKeysComeFirstAndOutlastAScan(t *testing.T) {
	h := NewHottest(1 << 20)
	describe := func(Key) ([][]byte, int) { return [][]byte{get}, 1 }
	for round := range 100 {
		now := time.Duration(round) * time.Second
		for rank := range 3 {
			if round%(rank*4+1) == 0 {
				h.Note(keyOf(named("hot", rank)), describe, now)
			}
		}
		for i := range 100 {
			h.Note(keyOf(named("scanned", round*100+i)), describe, now)
		}
	}
	every := func(Space) bool { return true }
	keys := h.In(every, 100*time.Second)
	for rank := range 3 {
		if got := string(keys[rank].Name); got != named("hot", rank) {
			t.Errorf("the key of rank %d is %s", rank, got)
		}
	}
	if len(keys) > capacityFor(1<<20) || len(h.In(every, time.Hour)) > 0 {
		t.Errorf("it keeps %d keys, or keeps them for good", len(keys))
	}
}
