package upstream

import (
	"cmp"
	"slices"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/status"
)

// Report fills in the upstream's share of a snapshot. A Cluster is ready while
// any of its primaries is.
func (u *Upstream) Report(s *status.Snapshot) {
	s.Latency = u.latency.Histogram()
	nodes := u.allNodes()
	t := u.topology.Load()
	switch {
	case u.sentinel != nil:
		s.Topology = "sentinel"
	case t == nil:
		s.Topology = "unknown"
	case t.IsCluster():
		s.Topology, nodes = "cluster", t.Primaries
	default:
		s.Topology, nodes = "standalone", t.Primaries
	}
	if c := u.cluster.Load(); c != nil {
		if trouble := c.trouble.Load(); trouble != nil {
			s.Degraded = *trouble
		}
	}
	for _, n := range nodes {
		report, degraded := n.report()
		s.Nodes = append(s.Nodes, report)
		s.Ready = s.Ready || report.Up
		s.Degraded = cmp.Or(s.Degraded, degraded)
	}
	slices.SortFunc(s.Nodes, func(a, b status.Node) int { return cmp.Compare(a.Address, b.Address) })
}

func (n *Node) report() (report status.Node, degraded string) {
	report = status.Node{Address: n.address.Addr, Up: n.answered.Load(), Spares: n.spares.count()}
	if o := n.outage.Load(); o != nil {
		report.Up, report.Error = false, o.err.Error()
	}
	n.mu.Lock()
	report.Privates = len(n.privates)
	n.mu.Unlock()
	if n.plainUntil.Load() != 0 {
		degraded = noRESP3
	}
	for _, l := range n.openLines() {
		report.Lines++
		if reason := l.refusal.Load(); reason != nil {
			degraded = *reason
		}
		if l.Tracking() {
			since := max(l.renewed.Load(), l.revoked.Load())
			report.LeaseAge = max(report.LeaseAge, clock.Now()-duration(since))
		}
	}
	return report, degraded
}
