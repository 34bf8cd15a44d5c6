package session

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
)

// BenchmarkHit takes batches of 16 GETs from parsing to the socket's door. Run it
// with -cpu 1,2 to see how hits scale.
func BenchmarkHit(b *testing.B) {
	r, batches := cachedBatches(b, 100_000)
	timeHits(b, r, batches)
}

// BenchmarkRules is BenchmarkHit under 1,000 rules of each form, beside none. Only under the last two do
// the keys match a rule.
func BenchmarkRules(b *testing.B) {
	for _, form := range []string{"none", "app%d:*", "*:kind%d", "*:kind%d:*", "key:*:kind%d", "key:%d*", "key:*%d"} {
		var rules []config.Rule
		for i := 1000; i > 0 && form != "none"; i-- {
			rules = append(rules, config.Rule{Match: fmt.Sprintf(form, i), MaxAge: time.Hour})
		}
		r, batches := cachedBatches(b, 100_000, rules...)
		b.Run(form, func(b *testing.B) { timeHits(b, r, batches) })
	}
}

func timeHits(b *testing.B, r *rig, batches [][]byte) {
	const depth = benchDepth
	sessions := make([]*Session, runtime.GOMAXPROCS(0))
	for i := range sessions {
		var client *redistest.Conn
		client, sessions[i] = r.dial()
		r.warm(client, "GET key:0")
	}
	before := r.hits()
	var clients atomic.Int64
	r.driver.Do(func() { // AnswerHits may not run beside a callback
		r.keepHot(sessions[0])
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) {
			n, out := int(clients.Add(1))-1, make([]byte, 0, 4096)
			for i := n * len(batches) / len(sessions); pb.Next(); i++ {
				sessions[n].AnswerHits(batches[i%len(batches)], out)
			}
		})
		b.StopTimer()
	})
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*depth), "ns/hit")
	if hits := r.hits() - before; hits != uint64(b.N*depth) {
		b.Fatalf("%d hits of %d reads", hits, b.N*depth)
	}
}
