package tracking

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/localcache"
)

const (
	share     = 0.05
	maxMemory = 16 << 20
	budget    = share * maxMemory
)

var emptyTable = Table{MaxKeys: DefaultMaxKeys, MaxMemory: maxMemory, Evicts: true}

func named(name string) []localcache.Key { return []localcache.Key{localcache.NewKey([]byte(name))} }

func measuredBudget(t Table) *Budget {
	b := new(Budget)
	b.Measured(t)
	return b
}

// tableAt returns a table of short names that takes a part of the budget.
func tableAt(fullness float64) Table {
	t := emptyTable
	t.Keys = int64(fullness * budget / cost(1))
	t.Items = t.Keys
	return t
}

func TestTheFullerTheTableTheMoreReadsAKeyNeeds(t *testing.T) {
	for fullness, want := range map[float64]int{0: 0, 0.49: 0, 0.51: 1, 0.76: 4, 0.901: 25} {
		b, reads := measuredBudget(tableAt(fullness)), 0
		for ; b.Admit(named("k"), share) == ForwardAndCount; reads++ {
			b.Found(named("k")[0])
		}
		if reads != want || b.ownKeys != 1 {
			t.Errorf("at %v a key is tracked %d times after %d reads, want once after %d", fullness, b.ownKeys, reads, want)
		}
	}
	if got := measuredBudget(tableAt(1.01)).Admit(named("k"), share); got != Forward {
		t.Errorf("past the budget the admission is %d", got)
	}
}

func TestNothingIsTrackedBeforeInfoHasAnsweredAndLittleWithoutIt(t *testing.T) {
	var b Budget
	if got := b.Admit(named("k"), share); got != Forward {
		t.Errorf("before INFO the admission is %d", got)
	}
	b.NoteUnmeasurable()
	for i := range 10 * maxKeysWithoutInfo {
		b.Admit(named(fmt.Sprint(i)), share)
	}
	b.Found(named("k")[0])
	if b.ownKeys < 200 || b.ownKeys > 250 || b.Admit(named("k"), share) != Track {
		t.Errorf("%d absent keys are tracked, or a present one is not", b.ownKeys)
	}
	b.Emptied()
	for i := 0; b.Admit(named(fmt.Sprint(i)), share) == Track; i++ {
		b.Proven(named(fmt.Sprint(i)))
	}
	if b.ownKeys != maxKeysWithoutInfo {
		t.Errorf("%d present keys are tracked at their first read", b.ownKeys)
	}
}

func TestInfoSaysWhetherRedisCanMakeRoom(t *testing.T) {
	const figures = "tracking_total_keys:0\r\ntracking_total_items:0\r\nused_memory:950000\r\nmaxmemory:1000000\r\n"
	for rest, spent := range map[string]bool{
		"maxmemory_policy:allkeys-lfu\r\n":                                        false,
		"maxmemory_policy:volatile-lru\r\ndb0:keys=100,expires=90,avg_ttl=1\r\n":  false,
		"maxmemory_policy:volatile-lru\r\ndb0:keys=100,expires=10,avg_ttl=1\r\n":  true,
		"maxmemory_policy:noeviction\r\ndb0:keys=100,expires=100,avg_ttl=1\r\n":   true,
		"maxmemory_policy:some-day\r\ndb0:keys=100,expires=100,avg_ttl=1\r\n\r\n": true,
	} {
		table, described := TableOf(dialect.Info(figures+rest), DefaultMaxKeys)
		u := table.Usage(share, UsualNameSize)
		if !described || u.Spent() != spent || strings.Contains(u.Remedy(), "maxmemory") != spent {
			t.Errorf("%q gives %+v", rest, u)
		}
	}
	if _, described := TableOf("used_memory:1\r\nmaxmemory:2\r\n", 0); described {
		t.Error("an INFO without the table counts as describing it")
	}
}

func TestFirstReadsAreTrackedWhereRedisBoundsTheKeys(t *testing.T) {
	limited := tableAt(0.8)
	limited.MaxKeys = limited.Keys
	unlimited := tableAt(100)
	unlimited.MaxMemory, unlimited.SystemMemory = 0, 8<<30
	for _, table := range []Table{limited, unlimited} {
		if got := measuredBudget(table).Admit(named("k"), share); got != Track {
			t.Errorf("%+v gives the admission %d", table, got)
		}
		table.Items += table.memory() // as countless restarts would leave
		if got := measuredBudget(table).Admit(named("k"), share); got != Forward {
			t.Errorf("%+v gives the admission %d", table, got)
		}
	}
}

// Proxies start, stop and measure at random moments, and never see each other's keys.
func TestManyProxiesTogetherStayWithinTheBudget(t *testing.T) {
	for seed := range uint64(24) {
		rng := rand.New(rand.NewPCG(seed, 1))
		proxies := make([]*Budget, []int{1, 10, 100}[seed%3])
		padding := strings.Repeat("x", []int{0, 30, 300, 3000}[seed%4])
		table, bytes, inTable := emptyTable, 0.0, map[string]bool{}
		for range 60_000 {
			i := rng.IntN(len(proxies))
			if proxies[i] == nil || rng.IntN(600) == 0 {
				table.Clients = min(table.Clients+1, int64(len(proxies)))
				proxies[i] = measuredBudget(table)
			}
			b, id := proxies[i], rng.IntN(1<<rng.IntN(20))
			name := fmt.Sprint(id, padding[:len(padding)*(id%3)/2])
			if admission := b.Admit(named(name), share); admission == ForwardAndCount && id%2 == 0 {
				b.Found(named(name)[0])
			} else if admission == Track {
				table.Items++
				bytes += itemCost
				if !inTable[name] {
					inTable[name] = true
					table.Keys++
					bytes += cost(float64(len(name))) - itemCost
				}
			}
			if rng.IntN(20) == 0 {
				b.NoteInfoSent()
				b.Measured(table)
			}
		}
		if bytes > budget || bytes < budget/5 {
			t.Errorf("seed %d: %d proxies took %.0f%% of the budget", seed, len(proxies), 100*bytes/budget)
		}
	}
}
