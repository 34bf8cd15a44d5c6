package discovery

import (
	"maps"
	"slices"
	"time"

	"github.com/nearside/nearside/upstream/topology"
)

const (
	maxPollInterval = 250 * time.Millisecond
	// OverdueAfter is how long a node may leave a poll unanswered before commands
	// without keys avoid it.
	OverdueAfter = 2 * maxPollInterval
	// restingInterval is the time from one round to the next while the proxy rests. No hit is served
	// on a round that is older than max-staleness.
	restingInterval = 3 * time.Second
)

// PollInterval returns the time from one round of polls to the next. Redis does not announce
// that a slot has moved, so every node is asked at least four times in each max-staleness.
func PollInterval(maxStaleness time.Duration) time.Duration {
	return min(maxStaleness/4, maxPollInterval)
}

// roundState is where a ClusterWatcher stands. A round ends when every node has answered, or
// after one interval.
//
//	pausing ── an interval after the last round began ──▶ polling
//	polling ── the round ends ──▶ pausing
//	pausing ── PollSoon ──▶ pausingBriefly
//	polling ── PollSoon ──▶ pollingStale ── the round ends ──▶ pausingBriefly
//	pausingBriefly ── a tenth of an interval ──▶ polling
//	any state ── Stop ──▶ stopped
type roundState uint8

const (
	pausing        roundState = iota
	pausingBriefly            // the next round is wanted soon; the pause bounds the load from many redirects
	polling
	pollingStale // something has changed since the round began, so another is wanted soon
	stopped
)

// ClusterWatcher follows a Cluster's slots. It polls all nodes in rounds, and reports a View
// after each.
type ClusterWatcher struct {
	env    Env
	logins func() []Login
	report func(topology.View)

	state    roundState
	timer    timer         // begins the next round, or ends the present one
	interval time.Duration // as it was when the latest round began
	round    Round         // the latest; its answers are collected when it ends

	pollers map[string]*nodePoller // by address; one for each node in the latest round
	merger  Merger
	problem string // of the latest View
}

// WatchCluster starts the rounds. logins returns the credentials to try in turn, best first,
// and is called for each round.
func WatchCluster(env Env, logins func() []Login, report func(topology.View)) *ClusterWatcher {
	w := &ClusterWatcher{env: env, logins: logins, report: report, pollers: map[string]*nodePoller{}}
	w.state = pausingBriefly
	w.timer.set(env.Host, 0, w.beginRound)
	return w
}

// PollSoon asks for a round that begins after this call, and sooner than it is due.
func (w *ClusterWatcher) PollSoon() {
	switch w.state {
	case pausing:
		w.pauseBriefly()
	case polling:
		w.state = pollingStale
	case pausingBriefly, pollingStale, stopped:
	}
}

// Wake ends a rest. A round begins at once, since hits wait for it.
func (w *ClusterWatcher) Wake() {
	if w.state == pausing {
		w.timer.set(w.env.Host, 0, w.beginRound)
	}
}

// Stop ends the rounds, and closes the connections.
func (w *ClusterWatcher) Stop() {
	w.state = stopped
	w.timer.stop()
	w.keepPollers(nil)
}

func (w *ClusterWatcher) beginRound() {
	// This may wait for the proxy's lock, and that wait must not use up the round's time.
	logins := slices.Clone(w.logins())
	cfg := w.env.Config()
	w.state = polling
	w.interval = PollInterval(cfg.Cache.MaxStaleness)
	w.timer.set(w.env.Host, w.interval, w.endRound)
	w.round = Round{
		Configured: append([]string{cfg.Upstream.Address.Addr}, cfg.Upstream.Seeds...),
		Started:    w.env.Host.Now(),
		Answers:    map[string]NodeView{},
	}

	addresses := w.merger.Addresses(w.round.Configured)
	w.keepPollers(addresses)
	for _, address := range addresses {
		if w.pollers[address] == nil {
			w.pollers[address] = newNodePoller(w.env.Host, address, w.endRoundIfComplete)
		}
		w.pollers[address].pollIfIdle(&cfg.Upstream, logins)
	}
	w.endRoundIfComplete() // every node may have answered the last round late
}

// keepPollers stops the pollers of all other addresses.
func (w *ClusterWatcher) keepPollers(addresses []string) {
	for _, address := range w.polledAddresses() {
		if !slices.Contains(addresses, address) {
			w.pollers[address].stop()
			delete(w.pollers, address)
		}
	}
}

func (w *ClusterWatcher) polledAddresses() []string { return slices.Sorted(maps.Keys(w.pollers)) }

func (w *ClusterWatcher) endRoundIfComplete() {
	if w.state != polling && w.state != pollingStale {
		return // the answer is late, and is kept for the next round
	}
	for _, poller := range w.pollers {
		if !poller.hasAnswer() {
			return
		}
	}
	w.endRound()
}

func (w *ClusterWatcher) endRound() {
	now := w.env.Host.Now()
	isUsable := func(answer NodeView) bool { return w.merger.IsUsable(answer, now, w.interval) }
	for _, address := range w.polledAddresses() {
		poller := w.pollers[address]
		answer, ok := poller.collect(now, isUsable)
		if ok {
			w.round.Answers[address] = answer
		}
		if poller.overdue {
			w.round.Overdue = append(w.round.Overdue, address)
		}
	}
	view := w.merger.Merge(w.round)
	if view.Problem != "" && w.problem == "" {
		w.env.Log.Warn(view.Problem)
	}
	w.problem = view.Problem

	if w.state == pollingStale {
		w.pauseBriefly()
	} else {
		w.state = pausing
		w.timer.set(w.env.Host, max(0, w.round.Started+w.nextInterval()-now), w.beginRound)
	}
	w.report(view) // last, since it may call PollSoon or Stop
}

func (w *ClusterWatcher) nextInterval() time.Duration {
	if w.env.isResting() {
		return restingInterval
	}
	return w.interval
}

func (w *ClusterWatcher) pauseBriefly() {
	w.state = pausingBriefly
	w.timer.set(w.env.Host, w.interval/10, w.beginRound)
}
