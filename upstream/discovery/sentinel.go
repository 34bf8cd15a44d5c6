package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"
)

const (
	// firstAnswersGrace is how long the first sentinel's view waits for the others, which may
	// outvote it. Without that, a new proxy would follow whichever sentinel is quickest.
	firstAnswersGrace = 250 * time.Millisecond
	// failoverRoleWait is how long a change of primary waits for the reply to ROLE.
	failoverRoleWait = 250 * time.Millisecond
)

// Primary is what the sentinels have shown.
type Primary struct {
	Address string // the announced host:port; empty while none is known
	Problem string // why none is known, and what to do
	// MissingGrants has a sentence for each grant that is missing, with what is lost without it.
	MissingGrants []string
}

// SentinelWatcher follows the primary that a group of sentinels names. After each answer from
// any sentinel it makes a decision:
//
//	rank the servers ──▶ ask each for its ROLE, until one is a primary ──▶ report
//
// While all sentinels name the server that is being followed, no ROLE is sent.
type SentinelWatcher struct {
	env     Env
	report  func(Primary)
	pollers []*sentinelPoller // one for each sentinel
	roles   roleChecker

	// The first decision waits until every sentinel has answered, or until graceEnds.
	graceEnds  time.Duration
	graceTimer timer
	heardView  bool // some sentinel has named a primary

	decision *decision // nil unless one is waiting for a reply to ROLE
	followed candidate // as it was last chosen; zero until then
	// undisputed says that at the latest decision, no sentinel named another server than that.
	undisputed bool
	reported   Primary
	stopped    bool
}

// decision is one choice of the primary, from the answers that there were when it began.
type decision struct {
	views     []SentinelView
	remaining []candidate // those that have not been ruled out, the likeliest first

	sentinelProblem string // why a sentinel names no primary
	roleProblem     string // why the likeliest server that a sentinel names cannot be followed
	outdated        bool   // a sentinel has answered since it began, so another decision must follow
}

// WatchSentinels starts polling, and reports each change of the Primary. It keeps to the list
// of sentinels that is in force now.
func WatchSentinels(env Env, report func(Primary)) *SentinelWatcher {
	w := &SentinelWatcher{env: env, report: report, roles: roleChecker{env: env}}
	pollerEnv := env
	pollerEnv.Resting = w.mayRest
	for _, address := range env.Config().Upstream.Sentinel.Addresses {
		w.pollers = append(w.pollers, startSentinelPoller(pollerEnv, address, w.decide))
	}
	w.graceEnds = env.Host.Now() + firstAnswersGrace
	return w
}

// mayRest reports whether the sentinels need only be asked for the primary's address. All else in their
// views matters only while they disagree.
func (w *SentinelWatcher) mayRest() bool { return w.undisputed && w.env.isResting() }

// Wake ends a rest, with a poll of every sentinel.
func (w *SentinelWatcher) Wake() {
	if w.stopped {
		return
	}
	for _, poller := range w.pollers {
		poller.pollSoon()
	}
}

// Stop ends the polls, and closes the connections.
func (w *SentinelWatcher) Stop() {
	w.stopped = true
	w.graceTimer.stop()
	w.roles.stop()
	for _, poller := range w.pollers {
		poller.stop()
	}
}

// decide chooses the primary anew, as soon as that may be done.
func (w *SentinelWatcher) decide() {
	if w.decision != nil {
		w.decision.outdated = true
		return
	}
	now := w.env.Host.Now()
	views := w.currentViews(now)
	if len(views) > 0 && !w.heardView {
		w.heardView = true
		w.graceEnds = now + firstAnswersGrace // it starts again, since all of the sentinels may be far away
	}
	if now < w.graceEnds && !w.haveAllAnswered() {
		w.graceTimer.set(w.env.Host, w.graceEnds-now, w.decide)
		return
	}
	w.graceTimer.stop()

	candidates := rank(views, len(w.pollers), w.followed)
	w.decision = &decision{views: views, remaining: candidates, sentinelProblem: w.mostTellingProblem()}
	wasResting := w.mayRest()
	w.undisputed = len(candidates) == 1 && candidates[0].address == w.followed.address
	if wasResting && !w.undisputed {
		w.Wake()
	}
	if w.undisputed && !w.roles.isRetryDue() {
		w.follow(candidates[0])
		return
	}
	w.checkNextCandidate()
}

func (w *SentinelWatcher) currentViews(now time.Duration) []SentinelView {
	var views []SentinelView
	for _, poller := range w.pollers {
		if poller.hasCurrentView(now) {
			views = append(views, poller.answer.view)
		}
	}
	return views
}

func (w *SentinelWatcher) haveAllAnswered() bool {
	return !slices.ContainsFunc(w.pollers, func(p *sentinelPoller) bool { return p.answer.status == notHeardYet })
}

// mostTellingProblem prefers one sentinel's refusal to another's silence.
func (w *SentinelWatcher) mostTellingProblem() string {
	silence := ""
	for _, poller := range w.pollers {
		if poller.answer.status == refuses {
			return poller.answer.problem
		}
		silence = cmp.Or(silence, poller.answer.problem)
	}
	return silence
}

// checkNextCandidate asks the likeliest remaining server for its role. If none remains, the
// primary stays as it was.
func (w *SentinelWatcher) checkNextCandidate() {
	if len(w.decision.remaining) == 0 {
		w.conclude()
		return
	}
	next := w.decision.remaining[0]
	w.decision.remaining = w.decision.remaining[1:]

	if w.followed.address == "" || !next.isNamed() {
		w.roles.check(next.address, noDeadline, func(err error) { w.takeRole(next, err) })
		return
	}
	// Writes may be going to a demoted primary meanwhile. So the wait is short, and the
	// sentinels are believed about a server that they can reach and the proxy cannot.
	w.roles.check(next.address, failoverRoleWait, func(err error) {
		if !errors.Is(err, errNotPrimary) && !next.isDown() {
			err = nil
		}
		w.takeRole(next, err)
	})
}

// takeRole follows a server, or goes on from the reason why it cannot be followed.
func (w *SentinelWatcher) takeRole(server candidate, err error) {
	if err == nil {
		w.follow(server)
		return
	}
	w.env.Log.Debug("a server cannot be followed", zap.String("node", server.address), zap.Error(err))
	if !server.isNamed() {
		w.checkNextCandidate() // it was only remembered, and is gone or demoted
		return
	}
	if w.decision.roleProblem == "" {
		w.decision.roleProblem = fmt.Sprintf("sentinel %s names %s: %s (%s)",
			server.votes[0].Sentinel, server.address, stableText(err), primaryRemedy(err))
	}
	if errors.Is(err, errNotPrimary) {
		w.checkNextCandidate()
		return
	}
	w.conclude() // that a primary is out of reach gives no other server its place
}

func (w *SentinelWatcher) follow(primary candidate) {
	if primary.address != w.followed.address {
		w.env.Log.Info("following the primary that the sentinels name", zap.String("node", primary.address))
	}
	w.followed = primary
	w.conclude()
}

// conclude ends the decision, and reports its outcome if that is new.
func (w *SentinelWatcher) conclude() {
	decided := w.decision
	w.decision = nil
	primary := Primary{Address: w.followed.address}
	if primary.Address == "" {
		primary.Problem = cmp.Or(decided.roleProblem, decided.sentinelProblem)
	} else {
		primary.MissingGrants = w.missingGrants(decided.views)
	}
	if !reflect.DeepEqual(primary, w.reported) {
		w.reported = primary
		w.report(primary)
	}
	if decided.outdated && !w.stopped { // the report may have led to Stop
		w.decide()
	}
}

func (w *SentinelWatcher) missingGrants(views []SentinelView) []string {
	var missing []string
	if w.roles.lacksGrant() {
		missing = append(missing, "the primary's role cannot be checked: put credentials with +role under upstream")
	}
	if slices.ContainsFunc(views, func(view SentinelView) bool { return view.ReplicasRefused }) {
		missing = append(missing, "a sentinel with a stale epoch cannot be outvoted: "+
			"grant +sentinel|replicas to upstream.sentinel.username")
	}
	return missing
}
