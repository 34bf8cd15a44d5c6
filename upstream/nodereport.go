package upstream

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/monitor"
)

// This file describes a Node for the status report.

// Report describes the node, and says what keeps it from caching as promised.
func (n *Node) Report() (report status.Node, degraded []string) {
	now := n.env.Host.Now()
	report = status.Node{
		Address:  n.Address.Addr,
		Up:       n.Up(),
		Lines:    len(n.shared.connected),
		Privates: n.conns.lent,
		Spares:   n.pooledConns(),
	}
	report.State, report.Error = n.state(now)
	if n.IsSentinel() {
		return report, []string{SentinelInURL}
	}
	for _, shared := range n.shared.connected {
		if shared.Cache.Tracking && shared.keepsLease(now) {
			report.LeaseAge = max(report.LeaseAge, now-shared.Cache.Renewed())
		}
	}
	table, spent := n.table.Report()
	report.Tracking = table
	if spent != "" && len(n.shared.connected) > 0 && n.env.Config.Cache.AnyTracked() {
		degraded = append(degraded, spent)
	}
	return report, append(degraded, n.notes(now)...)
}

// state returns the gravest thing that is wrong with the node, with its cause in words if that is known.
func (n *Node) state(now time.Duration) (state status.State, cause string) {
	switch {
	case n.Down():
		return status.StateUnreachable, n.reach.Cause().Error()
	case n.responsiveness.State(now) != status.StateServing:
		return n.responsiveness.State(now), ""
	case n.reach.State() == monitor.Undialable:
		return status.StateFull, n.reach.Cause().Error()
	case n.capacity.RecentlyFull(now):
		return status.StateFull, n.capacity.Cause().Error()
	case n.poller.Denial() != nil:
		return status.StateDenied, "Redis refuses the credentials under upstream: " + n.poller.Denial().Error()
	}
	return status.StateServing, ""
}

// notes says what is lost through the server's role, or for want of a grant.
func (n *Node) notes(now time.Duration) (notes []string) {
	if n.server.Role() == identity.Demoted {
		notes = append(notes, "the primary has become a replica, and its address leads to no other server yet")
	}
	for _, shared := range n.shared.connected {
		notes = append(notes, shared.user.can.Notes...)
	}
	for _, user := range n.users.all {
		notes = append(notes, user.selectNotes(now)...)
	}
	notes = append(notes, n.poller.ModuleNotes()...)
	if len(n.shared.connected) == 0 {
		return notes
	}
	notes = append(notes, n.poller.Notes()...)
	if slices.ContainsFunc(n.users.all, func(u *UserPool) bool { return u.grants.Failed && len(u.shared) > 0 }) {
		notes = append(notes, "hits have ended, because Redis has begun to refuse ACL GETUSER: "+
			"grant +acl|getuser again, or restart the proxy")
	}
	return notes
}
