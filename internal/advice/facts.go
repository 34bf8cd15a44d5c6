package advice

import (
	"slices"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

// ReportWith observes s, and returns advice that starts from the round trips
// saved. [Advisor.Report] judges by hits alone.
func (a *Advisor) ReportWith(s status.Snapshot) Report { return a.gather(&s).conclude() }

// facts are all that a report's sentences are made from. They are gathered first, so that
// key names can be masked before any sentence quotes them.
type facts struct {
	report Report // with a verdict on hits alone, which names no key
	order  orderAdvice
	mode   config.Mode
	outage bool // some node is failing, or none is known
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
