package advice

import (
	"cmp"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

const (
	// The gain covers this long, or longer if that is needed to hold minTrips.
	gainSpan  = time.Minute
	minTrips  = 1000
	markEvery = 5 * time.Second
)

// Gain is what became of the round trips in a stretch of time. The counts mean
// what those of [status.Snapshot] do.
type Gain struct {
	Span                        time.Duration
	Trips, Saved, Shadow, Added uint64
	Unsaved                     [status.Needs]uint64

	crossNode uint64 // cached reads that waited because of another node's reply
}

func gainOf(s *status.Snapshot, crossNode uint64) Gain {
	return Gain{s.Uptime, s.RoundTrips, s.SavedRoundTrips, s.ShadowRoundTrips, s.AddedRoundTrips, s.Unsaved, crossNode}
}

func (g Gain) since(base Gain) Gain {
	for need := range g.Unsaved {
		g.Unsaved[need] -= base.Unsaved[need]
	}
	g.Span -= base.Span
	g.Trips -= base.Trips
	g.Saved -= base.Saved
	g.Shadow -= base.Shadow
	g.Added -= base.Added
	g.crossNode -= base.crossNode
	return g
}

func (g Gain) orderWaits() uint64 { return g.Unsaved[status.NeedOrder] }

// Net returns the share of round trips saved, less those added. Below 0, the
// application waits for Redis more often than it would without the proxy.
func (g Gain) Net() float64 { return g.share(g.Saved) - g.share(g.Added) }

// Predicted returns what Net would be if nothing were in shadow mode.
func (g Gain) Predicted() float64 { return g.Net() + g.share(g.Shadow) }

func (g Gain) share(trips uint64) float64 { return share(float64(trips), float64(g.Trips)) }

// Cost is one reason why round trips waited for Redis.
type Cost struct {
	Need  status.Need
	Words string  // what they waited for
	Share float64 // of all round trips
}

var needWords = [status.Needs]string{
	status.NeedMiss:        "reads that missed",
	status.NeedWrite:       "writes",
	status.NeedTransaction: "transactions",
	status.NeedBlocking:    "blocking commands and pub/sub",
	status.NeedHandshake:   "logins and other handshakes",
	status.NeedCommand:     "commands that are never cached",
	status.NeedExcluded:    "reads that are excluded from the cache",
	status.NeedOrder:       "cached reads to be kept in order",
}

// Costs returns why the round trips that were not saved waited, the commonest first.
func (g Gain) Costs() []Cost {
	var costs []Cost
	for need := range status.Needs {
		if g.Unsaved[need] > 0 {
			costs = append(costs, Cost{need, needWords[need], g.share(g.Unsaved[need])})
		}
	}
	slices.SortStableFunc(costs, func(a, b Cost) int { return cmp.Compare(b.Share, a.Share) })
	return costs
}

// waited returns the share of round trips that no mode would have saved.
func (g Gain) waited() (share float64) {
	for _, n := range g.Unsaved {
		share += g.share(n)
	}
	return share
}

// window turns counters that run from the start into the recent gain.
type window struct {
	mode   config.Mode // when latest was taken
	base   Gain        // where the window starts
	marks  []Gain      // later places for it to start, oldest first
	latest Gain
}

func (w *window) observe(now Gain, mode config.Mode) {
	if now.Span < w.latest.Span || now.Trips < w.latest.Trips {
		return // another caller's snapshot overtook this one
	}
	if mode != w.mode {
		w.mode, w.base, w.marks = mode, w.latest, nil
	}
	w.latest = now
	for len(w.marks) > 0 && now.Span-w.marks[0].Span >= gainSpan && now.Trips-w.marks[0].Trips >= minTrips {
		w.base, w.marks = w.marks[0], w.marks[1:]
	}
	last := w.base
	if len(w.marks) > 0 {
		last = w.marks[len(w.marks)-1]
	}
	if now.Trips > last.Trips && now.Span-last.Span >= markEvery {
		w.marks = append(w.marks, now)
	}
}

// Observe notes the proxy's counters. Call it every few seconds, and just before
// Configure: the gain of a Report can start only at a moment that was observed.
func (a *Advisor) Observe(s status.Snapshot) { a.observe(&s) }

func (a *Advisor) observe(s *status.Snapshot) (Gain, config.Mode) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if was := a.window.mode; was != a.cfg.Mode && was != config.ModeInherit {
		a.waits.forget()
	}
	a.window.observe(gainOf(s, a.order.total), a.cfg.Mode)
	return a.window.latest.since(a.window.base), a.cfg.Mode
}

// ReportWith observes s, and returns advice that starts from the round trips
// saved. [Advisor.Report] judges by hits alone.
func (a *Advisor) ReportWith(s status.Snapshot) Report { return a.gather(&s).conclude() }

// facts are all that a report's sentences are made from.
type facts struct {
	report Report // with a verdict on hits alone, which names no key
	order  orderAdvice
	mode   config.Mode
	outage bool
}

func (a *Advisor) gather(s *status.Snapshot) facts {
	gain, mode := a.observe(s)
	failing := func(n status.Node) bool { return !n.Up || n.State != status.StateServing }
	f := facts{
		report: a.Report(),
		order:  a.orderAdvice(gain),
		mode:   mode,
		outage: s.Trouble != "" || slices.ContainsFunc(s.Nodes, failing),
	}
	f.report.Gain = gain
	if f.report.Enabled {
		f.report.Waits = a.waits.list(gain.waited())
	}
	return f
}

func (f facts) conclude() Report {
	if f.report.Enabled {
		f.report.weighGain(f.mode, f.outage, f.order)
	}
	return f.report
}

func (a *Advisor) orderAdvice(gain Gain) orderAdvice {
	a.mu.Lock()
	replies := a.order.list()
	cfg := a.cfg
	a.mu.Unlock()
	lost := gain.lostToOrder()
	return orderAdvice{lost: lost, sample: replies, causes: orderCauses(replies, &cfg, lost), rules: cfg.Rules}
}
