package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// versions is keys whose values say which key they belong to, and how often it has been written.
type versions struct {
	acknowledged [200]atomic.Int64 // by key, the latest version whose write has had its reply
}

func versionKey(k int) string { return fmt.Sprint("key:", k) }

// versionValue has a length that changes with the version, so that entries move and some are cut into pieces.
func versionValue(k int, version int64) string {
	word := fmt.Sprintf("%d %d ", version, k)
	return strings.Repeat(word, []int{1, 20, 600}[version%3])
}

// write stores a key's next version. Some expire at once, for the cache's upkeep to find.
func (v *versions) write(c *redistest.Conn, k int) error {
	version := v.acknowledged[k].Load() + 1
	ttl := []string{"3600000", "3600000", "3600000", "20"}[version%4]
	_, err := c.TryDo("SET", versionKey(k), versionValue(k, version), "PX", ttl)
	v.acknowledged[k].Store(version)
	return err
}

// read checks that a key's value is whole, and no older than a write that was acknowledged before the read.
func (v *versions) read(c *redistest.Conn, k int) error {
	least := v.acknowledged[k].Load()
	reply, err := c.TryDo("GET", versionKey(k))
	if err != nil || reply.Matches("nil") {
		return err
	}
	first, _, _ := strings.Cut(reply.Text(), " ")
	version, _ := strconv.ParseInt(first, 10, 64)
	if version < least || reply.Text() != versionValue(k, version) {
		return fmt.Errorf("key %d had version %d, and a later read got %.40q", k, least, reply.Text())
	}
	return nil
}

// Hits read the cache without its locks. Run this with -race too.
func TestHitsOnAllCoresSeeEveryAcknowledgedWriteAmidEvictionAndExpiry(t *testing.T) {
	const writes, hotKeys = 250, 4
	for _, policy := range []string{"allkeys-lru", "allkeys-lfu", "allkeys-adaptive"} {
		t.Run(policy, func(t *testing.T) {
			srv := start(t, fmt.Sprintf("listen: '127.0.0.1:0'\nupstream: 'redis://%s'\n"+
				"cache: {maxmemory: 100kb, maxmemory-policy: %s}", redistest.Start(t).Addr, policy))
			var v versions
			var done atomic.Bool
			var readers sync.WaitGroup
			defer readers.Wait()
			defer done.Store(true)
			for i := range 4 {
				c := dial(t, srv)
				if i%2 == 0 {
					c = redistest.Dial(t, srv.Addrs()[0].String())
				}
				readers.Go(func() {
					rng := rand.New(rand.NewPCG(uint64(i), 0))
					for n := 0; !done.Load(); n++ {
						k := rng.IntN(hotKeys)
						if n%16 == 0 {
							k = rng.IntN(len(v.acknowledged))
						}
						if err := v.read(c, k); err != nil {
							t.Error(err)
							return
						}
					}
				})
			}

			writer := dial(t, srv)
			isProved := func() bool {
				status := srv.Status()
				return status.Hits > writes && status.EvictedKeys > 0
			}
			for n := 0; !t.Failed() && (n < writes || !isProved()); n++ {
				must(t, v.write(writer, n%hotKeys))
				must(t, v.write(writer, hotKeys+n%(len(v.acknowledged)-hotKeys)))
				if n > 100*writes {
					t.Fatalf("too few hits or evictions: %+v", srv.Status())
				}
			}
		})
	}
}
