package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/status"
)

func TestAdviceProposesTheRuleThatEndsTheWaitsForOrder(t *testing.T) {
	t.Parallel()
	const rule = `{match: "rate:*", order: node}`
	var seed string
	cluster := redistest.StartClusterBehind(t, func(addr string) string {
		network := startRelay(t, addr)
		network.Delay(time.Millisecond, 0)
		seed = network.Addr
		return seed
	})
	p := startProxy(t, upstreamAt(seed), cacheWith())
	c := p.dial()
	for node := range cluster.Primaries {
		c.Run("SET " + cluster.Tag(node) + " v")
		p.warm(c, "GET "+cluster.Tag(node), "v")
	}
	// Each request asks a rate limiter, and then reads from every node.
	serve := func(requests int) {
		for user := range requests {
			c.Run(fmt.Sprint("INCR rate:", user))
			for node := range cluster.Primaries {
				c.Want("GET "+cluster.Tag(node), "v")
			}
		}
	}

	serve(300)
	contains(t, c.Do("NEARSIDE", "ADVISE").Text(), "INCR rate:*", "- "+rule, "safe only if")

	equal(t, "the reply to the rule", c.Do("NEARSIDE", "CONFIG", "SET", "rules", "["+rule+"]").Text(), "OK")
	for node := range cluster.Primaries {
		p.warm(c, "GET "+cluster.Tag(node), "v")
	}
	c.Do("NEARSIDE", "INFO") // this ends the last round trip
	waits := p.Status().Unsaved[status.NeedOrder]
	serve(50)
	equal(t, "the waits for order under the rule", p.Status().Unsaved[status.NeedOrder], waits)
}
