// Package preflight is nearside check --connect. It tries an upstream as the proxy would use
// it, and says how to mend what fails.
//
// It finds, dials and identifies the servers with the proxy's own code, so that the two cannot
// disagree. It writes nothing, reads no key's value, and prints no password. Checking the
// config file itself is left to package config.
package preflight

import (
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/upstream/discovery"
	"github.com/nearside/nearside/upstream/topology"
)

// setup is what every check needs. It does not change.
type setup struct {
	driver *netio.Driver
	config *config.Config
	users  []discovery.Login // the application's
}

func (s setup) usesSentinels() bool { return s.config.Upstream.Sentinel.Name != "" }

// checker is one pass over an upstream.
type checker struct {
	setup
	findings findings
}

// Check makes the checks in order, and stops at a failure that the rest depend on. The
// users are the application's. Without any, the one under upstream stands for them.
func Check(cfg config.Config, users ...discovery.Login) []Finding {
	driver := netio.New(zap.NewNop())
	defer driver.Close() // which closes every connection
	c := &checker{setup: setup{driver: driver, config: &cfg, users: users}}

	first := c.openFirst(c.findServers())
	switch {
	case first == nil:
	case first.inCluster:
		c.examineCluster()
	default:
		first.examine()
		c.findings = append(c.findings, first.findings...)
	}
	return c.findings
}

// findServers returns the addresses that the proxy would begin with.
func (c *checker) findServers() []config.Address {
	if c.usesSentinels() {
		return c.askSentinels()
	}
	addresses := []config.Address{c.config.Upstream.Address}
	for _, seed := range c.config.Upstream.Seeds {
		addresses = append(addresses, config.TCP(seed))
	}
	return addresses
}

// askSentinels returns the primary that a new proxy would follow, if any sentinel names one.
func (c *checker) askSentinels() []config.Address {
	settings := &c.config.Upstream
	var views []discovery.SentinelView
	for _, address := range settings.Sentinel.Addresses {
		view, err := await(c.driver, func(done func(discovery.SentinelView, error)) {
			discovery.AskSentinel(c.driver, settings, address, done)
		})
		if err != nil {
			c.findings.add(Warn, "sentinel "+address, err.Error(), discovery.SentinelRemedy(err))
			continue
		}
		c.findings.ok("sentinel "+address, "the primary is "+view.Primary)
		views = append(views, view)
	}

	var ranker discovery.Ranker
	primary := ranker.Choose(views, len(settings.Sentinel.Addresses))
	if primary == "" {
		c.findings.add(Fail, "sentinel", "none names a primary", "mend at least one of the above")
		return nil
	}
	return []config.Address{config.TCP(primary)}
}

// openFirst returns the first server that lets the proxy in, or nil. One is enough, so if
// there is one, the failures before it become warnings.
func (c *checker) openFirst(addresses []config.Address) *server {
	var earlier findings
	for _, address := range addresses {
		srv := &server{setup: c.setup, address: address}
		opened := srv.open()
		if !opened {
			earlier = append(earlier, srv.findings...)
			continue
		}
		for _, finding := range earlier {
			finding.Grade = min(finding.Grade, Warn)
			c.findings = append(c.findings, finding)
		}
		c.findings = append(c.findings, srv.findings...)
		srv.findings = nil
		return srv
	}
	c.findings = append(c.findings, earlier...)
	return nil
}

// examineCluster examines every primary. A fault is reported for each primary that has it,
// and what is well on all of them is said once.
func (c *checker) examineCluster() {
	view := c.describeCluster()
	if view.Problem != "" {
		problem := strings.TrimPrefix(view.Problem, discovery.NoHitsBecause)
		c.findings.add(Fail, "Cluster", problem, "see to that, and to what redis-cli --cluster check reports")
	}

	var all findings
	for _, member := range view.Members {
		if len(member.Slots) > 0 {
			all = append(all, c.examinePrimary(member.Address)...)
		}
	}
	faults := all.faults()
	for _, finding := range all {
		if !faults.mentions(finding.Subject) && !c.findings.mentions(finding.Subject) {
			c.findings = append(c.findings, finding)
		}
	}
}

// examinePrimary reports the faults of one of a Cluster's primaries under its address. It
// returns them without the address, together with what the examination has found well.
func (c *checker) examinePrimary(address string) findings {
	srv := &server{setup: c.setup, address: config.TCP(address), announced: true}
	opened := srv.open()
	srv.findings = srv.findings.faults() // one line stands for a login that went well
	if opened {
		c.findings.ok("primary "+address, "logged in at "+srv.target().Addr)
		srv.examine()
	}
	for _, fault := range srv.findings.faults() {
		fault.Subject += " on " + address
		c.findings = append(c.findings, fault)
	}
	return srv.findings
}

// describeCluster polls the Cluster until it has been described twice, since the first round
// asks only the configured addresses, or until it is clear why it is not described.
func (c *checker) describeCluster() topology.View {
	settings := &c.config.Upstream
	timeout := 4 * settings.Timeout
	env := discovery.Env{Host: c.driver, Log: zap.NewNop(), Config: func() *config.Config { return c.config }}
	logins := func() []discovery.Login { return append([]discovery.Login{discovery.OwnLogin(settings)}, c.users...) }

	view, _ := await(c.driver, func(done func(topology.View, error)) {
		best := topology.View{Problem: fmt.Sprintf("no node has answered CLUSTER NODES in %v", timeout)}
		var watcher *discovery.ClusterWatcher
		deadline := c.driver.After(timeout, func() {
			watcher.Stop()
			done(best, nil)
		})
		watcher = discovery.WatchCluster(env, logins, func(view topology.View) {
			described := len(view.Members) > 0
			switch {
			case view.Problem != "", described && len(best.Members) > 0:
				deadline.Stop()
				watcher.Stop()
				done(view, nil)
			case described:
				best = view
				watcher.PollSoon()
			}
		})
	})
	return view
}
