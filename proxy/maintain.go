package proxy

import (
	"context"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/localcache"
)

const (
	// maintainEvery is how often the cache gets to do its background work.
	maintainEvery = 100 * time.Millisecond
	// maintainBudget is how long it may work each time, which is a quarter of one core.
	maintainBudget = maintainEvery / 4
)

// maintain lets the cache do its background work, such as expiry, until ctx ends.
func maintain(ctx context.Context, driver *netio.Driver, cache *localcache.Cache) {
	ticker := time.NewTicker(maintainEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			maintainOnce(driver, cache)
		case <-ctx.Done():
			return
		}
	}
}

// maintainOnce works in short steps until the work is done, the budget is spent, or the next tick is due.
// Each step is a callback, since hits read the cache without its locks.
func maintainOnce(driver *netio.Driver, cache *localcache.Cache) {
	start := clock.Now()
	var worked time.Duration
	for worked < maintainBudget {
		now := clock.Now()
		var more bool
		driver.Do(func() { more = cache.Maintain(now) })
		if !more || now-start > maintainEvery {
			return
		}
		worked += clock.Now() - now
		// Yielding is not enough on one core: only a sleep lets the scheduler look at the sockets.
		time.Sleep(time.Microsecond)
	}
}
