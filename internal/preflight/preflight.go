// Package preflight tries an upstream as the proxy would use it, and says how to
// mend what fails. It finds and dials the primaries with the proxy's own code. It
// writes nothing, reads no key's value, and prints no password.
package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream/discovery"
	"github.com/nearside/nearside/upstream/topology"
)

// run is one pass over an upstream.
type run struct {
	ctx      context.Context
	config   *config.Config
	users    []discovery.Login
	findings []Finding
}

// Run is Check with the default settings of the cache.
func Run(u config.Upstream, users ...discovery.Login) []Finding {
	cfg := config.Default()
	cfg.Upstream = u
	return Check(cfg, users...)
}

// Check makes the checks in order, and stops at one that the rest depend on. The
// users are the application's; without any, the one under upstream stands for them.
func Check(cfg config.Config, users ...discovery.Login) []Finding {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel() // which closes every connection
	r := &run{ctx: ctx, config: &cfg, users: users}
	addresses := []config.Address{cfg.Upstream.Address}
	for _, seed := range cfg.Upstream.Seeds {
		addresses = append(addresses, tcp(seed))
	}
	if cfg.Upstream.Sentinel.Name != "" {
		addresses = r.askSentinels()
	}
	switch n := r.enter(addresses); {
	case n == nil:
	case n.inCluster:
		r.examineCluster()
	default:
		n.examine()
		r.findings = append(r.findings, n.findings...)
	}
	return r.findings
}

func tcp(address string) config.Address { return config.Address{Network: "tcp", Addr: address} }

func (r *run) add(grade Grade, subject, detail, remedy string) {
	r.findings = append(r.findings, Finding{grade, subject, detail, remedy})
}

// askSentinels returns the primary that the proxy would follow, if any sentinel names one.
func (r *run) askSentinels() []config.Address {
	answers, primary := discovery.AskSentinels(r.ctx, &r.config.Upstream)
	for _, a := range answers {
		if a.Err != nil {
			r.add(Warn, "sentinel "+a.Sentinel, a.Err.Error(), discovery.SentinelRemedy(a.Err))
		} else {
			r.add(OK, "sentinel "+a.Sentinel, "the primary is "+a.Primary, "")
		}
	}
	if primary == "" {
		r.add(Fail, "sentinel", "none names a primary", "mend at least one of the above")
		return nil
	}
	return []config.Address{tcp(primary)}
}

// enter returns the first server that lets the proxy in. One is enough, so the
// failures before it become warnings.
func (r *run) enter(addresses []config.Address) *node {
	start := len(r.findings)
	for _, address := range addresses {
		n := &node{run: r, address: address}
		entered := n.open()
		for i := start; entered && i < len(r.findings); i++ {
			r.findings[i].Grade = min(r.findings[i].Grade, Warn)
		}
		if r.findings, n.findings = append(r.findings, n.findings...), nil; entered {
			return n
		}
	}
	return nil
}

// examineCluster examines every primary. What is well on all of them is said once.
func (r *run) examineCluster() {
	view := r.awaitView()
	if view.Problem != "" {
		r.add(Fail, "Cluster", view.Problem, "see to that, and to what redis-cli --cluster check reports")
	}
	var well []Finding
	unwell := map[string]bool{}
	for _, m := range view.Members {
		if len(m.Slots) == 0 {
			continue
		}
		n := &node{run: r, address: tcp(m.Address), announced: true}
		if n.open() {
			r.add(OK, "primary "+m.Address, "logged in at "+r.config.Upstream.Target(n.address).Addr, "")
			n.findings = slices.DeleteFunc(n.findings, func(f Finding) bool { return f.Grade == OK })
			n.examine()
			well = append(well, n.findings...)
		}
		for _, f := range n.findings {
			if f.Grade != OK {
				unwell[f.Subject] = true
				r.add(f.Grade, f.Subject+" on "+m.Address, f.Detail, f.Remedy)
			}
		}
	}
	for _, f := range well {
		if !unwell[f.Subject] && !slices.ContainsFunc(r.findings, func(said Finding) bool { return said.Subject == f.Subject }) {
			r.findings = append(r.findings, f)
		}
	}
}

// awaitView follows the Cluster until it has been described twice, since the first
// round asks only the configured addresses, or until it is clear why it is not.
func (r *run) awaitView() topology.View {
	u := &r.config.Upstream
	ctx, cancel := context.WithTimeout(r.ctx, 4*u.Timeout)
	defer cancel()
	views := make(chan topology.View)
	wake := discovery.FollowCluster(ctx, func() *config.Config { return r.config }, zap.NewNop(),
		func() []discovery.Login { return slices.Concat([]discovery.Login{discovery.OwnLogin(u)}, r.users) },
		func(v topology.View) {
			select {
			case views <- v:
			case <-ctx.Done():
			}
		})
	best := topology.View{Problem: fmt.Sprintf("no node has answered CLUSTER NODES in %v", 4*u.Timeout)}
	for {
		select {
		case v := <-views:
			if v.Problem != "" || (len(v.Members) > 0 && len(best.Members) > 0) {
				v.Problem = strings.TrimPrefix(v.Problem, "nothing is served from the cache, because ")
				return v
			}
			if len(v.Members) > 0 {
				best = v
				wake()
			}
		case <-ctx.Done():
			return best
		}
	}
}
