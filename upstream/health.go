package upstream

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// outageWait is how long an errand waits for Redis to come back. It spans the pause
	// between two dials, so that a client is served as soon as Redis is back.
	outageWait = maxRedial + 50*time.Millisecond
	// barredFor is how long no dial follows one that was turned away, and how long an
	// errand then waits for a connection to come back to its pool.
	barredFor = time.Second
	// probeGrace is how long a connection may stay silent after Redis has answered a probe.
	probeGrace = 500 * time.Millisecond
)

var errSilent = errors.New("it stayed silent while Redis answered another connection")

// health is how a node answers, and the errands that wait for a connection to it.
type health struct {
	node      *Node
	asked     time.Duration // since when it has sent nothing at all, although it was asked; or 0
	state     status.State  // by its latest answer to the proxy's own PING
	fullCause error
	fullUntil time.Duration
	parked    []parked
	probing   bool
	probed    time.Duration
}

type parked struct {
	errand *errand
	timer  wire.Timer
}

// park has an errand wait. Its time counts from when it first did.
func (h *health) park(e *errand, patience time.Duration, cause error) {
	host := h.node.env.Host
	if e.until == 0 {
		e.until = host.Now() + patience
	}
	h.parked = append(h.parked, parked{e, host.After(e.until-host.Now(), func() {
		h.parked = slices.DeleteFunc(h.parked, func(p parked) bool { return p.errand == e })
		e.done(outcome{err: cause})
	})})
}

// resume runs up to so many of the waiting errands again.
func (h *health) resume(most int) {
	most = min(most, len(h.parked))
	due := slices.Clone(h.parked[:most])
	h.parked = h.parked[most:]
	for _, p := range due {
		p.timer.Stop()
		h.node.env.Host.Soon(func() { h.node.run(p.errand) })
	}
}

// note takes in an answer to a request of the proxy's own.
func (h *health) note(reply resp.Reply) {
	switch {
	case reply.HasCode("BUSY"):
		h.state = status.StateBusy
	case reply.HasCode("LOADING"):
		h.state = status.StateLoading
	default:
		h.state = status.StateServing
	}
}

// noteFull reports whether a dial has failed for want of room, at either end.
func (h *health) noteFull(err error) bool {
	n, now := h.node, h.node.env.Host.Now()
	switch {
	case isFull(Refused(err)):
		n.dropStranded(now)
		n.dialAnswered()
		h.fullCause = fmt.Errorf("the Redis at %s has reached maxclients: %w", n.Address.Addr, errors.New(err.Error()))
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		h.fullCause = fmt.Errorf("the proxy is out of file descriptors, so raise its limit: %w", err)
	default:
		return false
	}
	if now > h.fullUntil+time.Minute || h.fullUntil == 0 {
		n.log.Warn("no connection can be opened, so those that exist are shared", zap.Error(h.fullCause))
	}
	h.fullUntil = now + barredFor/4
	n.env.Host.After(barredFor/4, func() { h.resume(len(h.parked)) })
	return true
}

// barred returns why no dial should be made now, or nil.
func (h *health) barred(e *errand, now time.Duration) error {
	switch {
	case now < h.fullUntil:
		return h.fullCause
	case h.node.reach.state == undialable && !e.probe:
		return h.node.reach.cause
	}
	return nil
}

// watch tells a dead connection from a server that is holding it up, by putting to a
// new one what a slow script or either kind of CLIENT PAUSE would hold up too.
// PFCOUNT changes nothing here, but counts as a write for CLIENT PAUSE.
func (h *health) watch(now time.Duration) {
	n, timeout := h.node, h.node.env.Config.Upstream.Timeout
	grace, since := min(probeGrace, timeout/2), now
	for _, l := range n.links {
		if l.placed && l.asked != 0 && !l.isLent() {
			since = min(since, l.asked)
		}
	}
	if h.probing || now-since < timeout-grace-2*n.env.tick() || now-since < timeout/2 || now-h.probed < timeout/2 {
		return
	}
	h.probing = true
	requests := slices.Concat(pingRequest, resp.Command("PFCOUNT", probeKey), resp.Command("INFO", "clients"))
	n.ask(&errand{login: Login{Credentials: n.PollCredentials()[0]}, dial: true, probe: true, requests: requests, count: 3}, func(o outcome) {
		h.probing, h.probed = false, n.env.Host.Now()
		switch {
		case errors.Is(o.err, ErrNoAnswer), errors.Is(o.err, ErrNoConnection): // Redis is frozen, paused, full or in a script
		case o.err != nil && Refused(o.err) == nil:
			h.cull(since, now, o.err)
			n.recheckOutage()
		case !mayBeHeldUp(o.replies, now-since < 6*timeout):
			n.env.Host.After(grace, func() { h.cull(since, now, errSilent) })
		}
	})
}

// mayBeHeldUp reports whether a probe's replies leave room for a live connection that
// Redis is making wait. If the write was turned down before a pause could hold it, newer
// servers say outright whether they are paused. For the others, a long pause is waited out.
func mayBeHeldUp(replies []resp.Reply, early bool) bool {
	switch {
	case len(replies) == 0:
		return early
	case replies[0].HasCode("BUSY") || replies[1].HasCode("BUSY"):
		return true
	case !replies[1].IsError():
		return false
	case dialect.InfoField(replies[2], "paused_actions") != "":
		return dialect.InfoField(replies[2], "paused_actions") != "none"
	}
	return early
}

// cull closes every connection that has not been heard since one fell silent, if that
// one still is. What a NAT has forgotten, it has forgotten at once. A private connection
// that owes nothing, or a reply that may block, is left to its client.
func (h *health) cull(since, probed time.Duration, cause error) {
	links := slices.Clone(h.node.links)
	if !slices.ContainsFunc(links, func(l *link) bool { return l.asked == since }) {
		return
	}
	for _, l := range links {
		if l.placed && l.heard <= since && (!l.isLent() || (l.asked != 0 && l.asked <= probed)) {
			l.close(cause)
		}
	}
}

func (h *health) report(now time.Duration) (state status.State, trouble string) {
	switch reach := &h.node.reach; {
	case reach.state == unreachable:
		return status.StateUnreachable, reach.cause.Error()
	case h.asked != 0 && now-h.asked > time.Second:
		return status.StateSilent, ""
	case h.state != status.StateServing:
		return h.state, ""
	case reach.state == undialable:
		return status.StateFull, reach.cause.Error()
	case now < h.fullUntil+trialEvery && h.fullUntil != 0:
		return status.StateFull, h.fullCause.Error()
	case h.node.auditor.denial != nil:
		return status.StateDenied, "Redis refuses the credentials under upstream: " + h.node.auditor.denial.Error()
	}
	return status.StateServing, ""
}
