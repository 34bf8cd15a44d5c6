package integration

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

// Recycled buffers are poisoned in tests, so one that is recycled too early shows as a wrong value.
func TestValuesOfAllSizesReachOnlyTheirOwnClients(t *testing.T) {
	t.Parallel()
	p := startProxy(t, upstreamAt(redistest.Start(t).Addr), cacheWith("rules: [{match: 'odd*', mode: bypass}]"))
	sizes := []int{2000, 2100, 10_000, 5, 70_000, 100_000, 100_000, 3000, 300_000, 17_000}
	for client, setup := range []string{"PING", "PING", "PING", "HELLO 3", "WATCH other", "SELECT 1"} {
		t.Run(fmt.Sprint(client), func(t *testing.T) {
			t.Parallel()
			c := redistest.Dial(t, p.addr)
			c.Run(setup)
			for round := range 5 {
				var pipeline []byte
				var values []string
				for i, size := range sizes {
					key := fmt.Sprint([]string{"even", "odd"}[i%2], client, ":", i)
					values = append(values, strings.Repeat(fmt.Sprintf("%d.%d.%d", client, round, i), size/5))
					pipeline = resp.AppendCommand(pipeline, "SET", key, values[i], "EX", "100")
					pipeline = resp.AppendCommand(pipeline, "GET", key)
				}
				c.SendBytes(pipeline)
				for _, want := range values {
					c.Expect("OK")
					if got := c.Next().Text(); got != want {
						t.Fatalf("got %.30q for %.30q", got, want)
					}
				}
			}
		})
	}
}

// It is not parallel, because it counts the whole process's allocations.
func TestForwardingLargeValuesMakesLittleGarbage(t *testing.T) {
	const rounds = 300
	p := startProxy(t, upstreamAt(redistest.Start(t).Addr), cacheWith("mode: bypass"))
	c := p.dial()
	for _, size := range []int{10_000, 100_000} {
		value := strings.Repeat("v", size)
		requests := redistest.Requests("SET k "+value, "GET k")
		replies := make([]byte, len(resp.AppendBulk([]byte(resp.OK), value)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range rounds {
			c.SendBytes(requests)
			if _, err := io.ReadFull(c, replies); err != nil {
				t.Fatal(err)
			}
		}
		runtime.ReadMemStats(&after)
		// The race detector has sync.Pool drop a quarter of what it is given.
		if garbage := int(after.TotalAlloc-before.TotalAlloc) / rounds; garbage > size {
			t.Errorf("writing and reading %d bytes made %d of garbage", size, garbage)
		}
	}
}
