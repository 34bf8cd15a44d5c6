package upstream

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// retryRefusedAfter is how long a server's refusal to do something is believed.
const retryRefusedAfter = 10 * time.Second

// probeKey is read, and never written, to see how Redis answers a command.
const probeKey = "nearside:probe"

var (
	armRequests = slices.Concat(resp.Command("CLIENT", "TRACKING", "ON"), pingRequest, resp.Command("PTTL", probeKey))
	// armGrants names the grant that each of armRequests needs.
	armGrants     = []string{"+client|tracking", "+ping", "+pttl"}
	disarmRequest = resp.Command("CLIENT", "TRACKING", "OFF")
)

// Tracking reports whether Redis announces changes to the keys read on the line.
// On the line's reader, it is exact for the reply in hand.
func (l *Line) Tracking() bool { return l.tracking.Load() }

func (l *Line) wantsTracking() bool {
	return l.node.upstream.config.Load().Cache.Mode != config.ModeBypass
}

func (l *Line) setArmed(armed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.armed = armed
}

// arm asks for tracking, or in bypass mode ends it. The channel is closed when
// Redis has answered.
func (l *Line) arm() <-chan struct{} {
	settled := make(chan struct{})
	wanted := l.wantsTracking()
	if !wanted && !l.Tracking() {
		close(settled)
		return settled
	}
	requests, count := disarmRequest, 1
	if wanted {
		requests, count = armRequests, len(armGrants)
		l.setArmed(true)
	}
	handler := &collector{done: func(replies []resp.Reply, err error) {
		defer close(settled)
		on := err == nil && wanted && l.judge(replies)
		if l.tracking.Swap(on) && !on {
			l.mirror.Clear(status.CauseConfig)
		}
		l.setArmed(on)
	}}
	if !l.Send(Call{Handler: handler, Replies: count, Sent: clock.Now()}, requests) {
		close(settled)
	}
	return settled
}

// judge reports whether the replies to armRequests allow caching, and records a
// lasting refusal. BUSY or LOADING is not one: the next tick tries again.
func (l *Line) judge(replies []resp.Reply) bool {
	for i, reply := range replies {
		refused := reply.HasCode("NOPERM") || reply.HasCode("ERR")
		if armGrants[i] == "+pttl" && !bytes.Contains(bytes.ToLower(reply), []byte("pttl")) {
			refused = false // it is only the probe's key that the user may not read
		}
		if refused {
			reason := fmt.Sprintf("nothing is cached for user %q, who needs the grant %s: %s",
				l.login.UserName(), armGrants[i], reply.Text())
			l.refusal.Store(&reason)
			l.node.upstream.warnOnce(reason)
			return false
		}
	}
	l.refusal.Store(nil)
	return !replies[0].IsError()
}

// Retune makes every line follow a change of cache.mode or of the ACL without
// waiting for its next tick.
func (u *Upstream) Retune() {
	for _, n := range u.allNodes() {
		n.retune()
	}
}

func (n *Node) retune() {
	for _, l := range n.openLines() {
		if l.Tracking() != l.wantsTracking() {
			l.arm()
		}
	}
}
