package upstream

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/resp"
)

const (
	maxTick = 250 * time.Millisecond
	// probeGrace is how long a line may stay silent after Redis has answered a probe.
	probeGrace = 500 * time.Millisecond
)

var errSilent = errors.New("it stayed silent while Redis answered another connection")

// watch looks after a line: tracking, heartbeats, and the question whether a
// silent line is dead. arming is closed once the latest arm has been answered.
func (l *Line) watch(arming <-chan struct{}) {
	var busySince, retryAt time.Duration
	for {
		cfg := l.node.upstream.config.Load()
		tick := min(cfg.Cache.MaxStaleness/4, maxTick)
		select {
		case <-time.After(tick):
		case <-l.gone:
			return
		case <-l.node.ctx.Done():
			l.close(errClosed)
			return
		}
		now := clock.Now()
		if l.idle() {
			busySince = now
		} else if busySince = max(busySince, l.Heard()); now-busySince > cfg.Upstream.Timeout {
			if err := l.probe(); err != nil {
				l.close(err)
				l.node.spares.purge()
			}
			busySince = clock.Now() - cfg.Upstream.Timeout/2
			continue
		}
		select {
		case <-arming:
			if l.Tracking() != l.wantsTracking() && (l.refusal.Load() == nil || now > retryAt) {
				arming, retryAt = l.arm(), now+retryRefusedAfter
			}
		default:
		}
		if l.Tracking() && now-duration(l.renewed.Load()) >= tick/2 {
			l.Send(Call{Handler: discard{}, Replies: 1, Sent: now}, pingRequest)
		}
		l.mirror.Tick(now)
	}
}

// Busy returns the BUSY error that Redis gives another connection, or nil. It waits
// while a script runs that is not yet slow enough for that.
func (l *Line) Busy() resp.Reply {
	if reply, err := l.node.Ask(l.credentials(), pingRequest, true); err == nil && reply.HasCode("BUSY") {
		return reply
	}
	return nil
}

func (l *Line) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.finished.Load() == l.started
}

// probe tells a dead line from a server that is holding it up, by putting to a
// new connection what a slow script or either kind of CLIENT PAUSE would hold up
// too. PFCOUNT changes nothing here, but counts as a write for CLIENT PAUSE.
func (l *Line) probe() error {
	heard := l.Heard()
	var h handshake
	h.identify(l.credentials(), false)
	h.add(stepOptional, "PING")
	h.add(stepOptional, "PFCOUNT", probeKey)
	w, err := l.node.connect()
	if err != nil {
		if l.Heard() != heard {
			return nil
		}
		return l.node.fail(fmt.Errorf("a silent line's probe failed: %w", err))
	}
	defer func() { _ = w.Close() }()
	w.patience = min(w.patience/2, 2*probeGrace)
	replies, err := w.exchange(l.node.ctx, h.request, len(h.steps))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded) || isRefusal(err):
		return nil // Redis is frozen, paused, full or in a script
	case err == nil && l.mayBeHeldUp(replies[len(replies)-2], replies[len(replies)-1]):
		return nil
	}
	if sleep(l.node.ctx, probeGrace); l.Heard() != heard {
		return nil
	}
	return errSilent
}

// mayBeHeldUp reports whether a probe's replies leave room for a live line that
// Redis is making wait.
func (l *Line) mayBeHeldUp(ping, write resp.Reply) bool {
	if ping.HasCode("BUSY") || write.HasCode("BUSY") {
		return true
	}
	if !write.IsError() {
		return false
	}
	// The write was turned down before a pause could hold it. Newer servers say
	// outright whether they are paused; for the others, wait out a long pause.
	info, ok := l.node.askForHouse(chorePause, resp.Command("INFO", "clients"))
	if ok && infoField(info, "paused_actions") != "" {
		return infoField(info, "paused_actions") != "none"
	}
	return clock.Now()-l.Heard() < 6*l.node.upstream.config.Load().Upstream.Timeout
}
