package advice

import (
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

const (
	// The gain covers this long, or longer if that is needed to have minTrips.
	gainSpan = time.Minute
	minTrips = 1000

	checkpointEvery = 5 * time.Second
)

// window turns counters that run from the start of the process into the recent gain, which
// is latest less base. It never spans a change of mode.
type window struct {
	mode        config.Mode // when latest was taken; ModeInherit before the first time
	base        Gain        // the counters at the start of the window
	checkpoints []Gain      // later counters to which the start can move, oldest first
	latest      Gain
}

func (w *window) observe(now Gain, mode config.Mode) {
	if now.Span < w.latest.Span || now.Trips < w.latest.Trips {
		return // another caller's snapshot overtook this one
	}
	if mode != w.mode {
		w.mode = mode
		w.base = w.latest
		w.checkpoints = nil
	}
	w.latest = now

	for len(w.checkpoints) > 0 && w.canStartAt(w.checkpoints[0]) {
		w.base = w.checkpoints[0]
		w.checkpoints = w.checkpoints[1:]
	}
	last := w.base
	if len(w.checkpoints) > 0 {
		last = w.checkpoints[len(w.checkpoints)-1]
	}
	// An idle proxy adds no checkpoint, which bounds their number.
	if now.Trips > last.Trips && now.Span-last.Span >= checkpointEvery {
		w.checkpoints = append(w.checkpoints, now)
	}
}

// canStartAt reports whether the window would still be long enough, and have enough round trips.
func (w *window) canStartAt(start Gain) bool {
	return w.latest.Span-start.Span >= gainSpan && w.latest.Trips-start.Trips >= minTrips
}

// Observe notes the proxy's counters. Call it every few seconds, and just before
// Configure: the gain of a Report can start only at a moment that was observed.
func (a *Advisor) Observe(s status.Snapshot) { a.observe(&s) }

// observe returns the recent gain, and the mode in which it was made.
func (a *Advisor) observe(s *status.Snapshot) (Gain, config.Mode) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if was := a.window.mode; was != a.cfg.Mode && was != config.ModeInherit {
		a.waits.forget() // other requests wait in the new mode
	}
	own := tallies{crossNode: a.order.total, slides: a.slides.total, moduleReads: a.moduleReads}
	a.window.observe(gainOf(s, own), a.cfg.Mode)
	return a.window.latest.since(a.window.base), a.cfg.Mode
}
