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
	report   Report // with a verdict on hits alone, which names no key
	remedies remedies
	mode     config.Mode
	outage   bool // some node is failing, or none is known
}

func (a *Advisor) gather(s *status.Snapshot) facts {
	gain, mode := a.observe(s)
	failing := func(n status.Node) bool { return !n.Up || n.State != status.StateServing }
	f := facts{
		report: a.Report(),
		mode:   mode,
		outage: s.Trouble != "" || slices.ContainsFunc(s.Nodes, failing),
	}
	f.report.Gain = gain
	if f.report.Enabled {
		f.report.Waits = a.waits.list(gain.waited())
		a.gatherRemedies(&f)
	}
	return f
}

func (f facts) conclude() Report {
	if f.report.Enabled {
		f.report.weighGain(f.mode, f.outage, f.remedies)
	}
	return f.report
}

func (a *Advisor) gatherRemedies(f *facts) {
	a.mu.Lock()
	replies := a.order.list()
	slides := a.slides.list()
	cfg := a.cfg
	a.mu.Unlock()

	gain := f.report.Gain
	lost := gain.lostToOrder()
	// A pipeline is one round trip, however many TTLs it pushes.
	slid := gain.share(min(gain.slides, gain.Unsaved[status.NeedWrite]))
	f.remedies = remedies{
		rules:    cfg.Rules,
		order:    orderAdvice{ruleAdvice{lost: lost, sample: replies, causes: causesOf(replies, &cfg, lost)}},
		slack:    newSlackAdvice(slides, &cfg, slid),
		settings: slices.Concat(localAdvice(f.report.Waits, gain.waited(), cfg.AnswerLocally), moduleAdvice(gain, &cfg)),
	}
}
