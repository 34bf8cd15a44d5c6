package discovery

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
)

// follower holds the settings of a search, and its latest report.
type follower[R any] struct {
	t      *testing.T
	config atomic.Pointer[config.Config]
	latest atomic.Pointer[R]
}

func newFollower[R any](t *testing.T, set func(*config.Upstream)) *follower[R] {
	f, cfg := &follower[R]{t: t}, config.Default()
	cfg.Cache.MaxStaleness = 400 * time.Millisecond
	f.config.Store(&cfg)
	f.change(set)
	return f
}

func (f *follower[R]) change(set func(*config.Upstream)) {
	cfg := *f.config.Load()
	set(&cfg.Upstream)
	f.config.Store(&cfg)
}

func (f *follower[R]) report(r R) { f.latest.Store(&r) }

// until returns the first report that meets a condition.
func (f *follower[R]) until(what string, condition func(R) bool) R {
	f.t.Helper()
	var r *R
	defer func() {
		if f.t.Failed() {
			f.t.Logf("the last report is %+v", r)
		}
	}()
	redistest.Eventually(f.t, what, func() bool { r = f.latest.Load(); return r != nil && condition(*r) })
	return *r
}
