package discovery

import (
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/wire"
)

func startDriver(t *testing.T) *netio.Driver {
	driver := netio.New(zap.NewNop())
	t.Cleanup(driver.Close)
	return driver
}

// watch holds the settings of a watcher, and its latest report.
type watch[R any] struct {
	t       *testing.T
	driver  *netio.Driver
	watcher interface{ Stop() }
	config  atomic.Pointer[config.Config]
	latest  atomic.Pointer[R]
}

func newWatch[R any](t *testing.T, set func(*config.Upstream)) *watch[R] {
	w := &watch[R]{t: t, driver: startDriver(t)}
	cfg := config.Default()
	cfg.Cache.MaxStaleness = 400 * time.Millisecond
	w.config.Store(&cfg)
	w.change(set)
	return w
}

func (w *watch[R]) env() Env { return Env{Host: w.driver, Log: zap.NewNop(), Config: w.config.Load} }

func (w *watch[R]) change(set func(*config.Upstream)) {
	cfg := *w.config.Load()
	set(&cfg.Upstream)
	w.config.Store(&cfg)
}

func (w *watch[R]) report(report R) { w.latest.Store(&report) }

// stop stops the watcher, and leaves the driver running.
func (w *watch[R]) stop() { w.driver.Do(w.watcher.Stop) }

// until returns the first report that meets a condition.
func (w *watch[R]) until(what string, condition func(R) bool) R {
	w.t.Helper()
	var report *R
	defer func() {
		if w.t.Failed() {
			w.t.Logf("the last report is %+v", report)
		}
	}()
	redistest.Eventually(w.t, what, func() bool {
		report = w.latest.Load()
		return report != nil && condition(*report)
	})
	return *report
}

// timerLog is a host that records the delay of each timer that is set.
type timerLog struct {
	wire.Host
	delays []time.Duration
}

func (l *timerLog) After(delay time.Duration, call func()) wire.Timer {
	l.delays = append(l.delays, delay)
	return l.Host.After(delay, call)
}
