package discovery

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream/topology"
)

const (
	maxInterval = 250 * time.Millisecond
	// OverdueAfter is how long a node may leave a poll unanswered before commands
	// without keys avoid it.
	OverdueAfter = 2 * maxInterval
)

// cluster follows a Cluster's slots. Redis announces no moved slot, so every node
// is asked four times in each max-staleness. One goroutine owns it.
type cluster struct {
	logins  func() []Login
	pollers map[string]*poller // by address
	picture Picture
}

// PollInterval returns the time from one round of polls to the next.
func PollInterval(maxStaleness time.Duration) time.Duration { return min(maxStaleness/4, maxInterval) }

// FollowCluster reports after every round of polls until ctx ends. It returns at
// once. logins gives the credentials to try in turn, best first, and may change.
// wake asks for a round soon, and never blocks.
func FollowCluster(ctx context.Context, settings Settings, log *zap.Logger, logins func() []Login, report func(topology.View)) (wake func()) {
	c := &cluster{logins: logins, pollers: map[string]*poller{}}
	woken := make(chan struct{}, 1)
	go func() {
		for {
			cfg, started := settings(), clock.Now()
			interval := PollInterval(cfg.Cache.MaxStaleness)
			troubled := c.picture.last.Problem != ""
			v := c.poll(ctx, &cfg.Upstream, interval)
			if ctx.Err() != nil {
				return
			}
			if v.Problem != "" && !troubled {
				log.Warn(v.Problem)
			}
			report(v)
			select {
			case <-time.After(started + interval - clock.Now()):
			case <-woken:
				sleep(ctx, interval/10)
			case <-ctx.Done():
				return
			}
		}
	}()
	return func() { signal(woken) }
}

// poll takes one round of answers.
func (c *cluster) poll(ctx context.Context, u *config.Upstream, patience time.Duration) topology.View {
	round := Round{Configured: append([]string{u.Address.Addr}, u.Seeds...), Started: clock.Now()}
	round.Answers = c.askAll(ctx, u, c.picture.Addresses(round.Configured), patience)
	for _, address := range slices.Sorted(maps.Keys(c.pollers)) {
		if c.pollers[address].overdue {
			round.Overdue = append(round.Overdue, address)
		}
	}
	return c.picture.Merge(round)
}

// askAll asks each address, and waits for a while. An answer that comes later
// counts in the next round, if it is still recent or there is no other to route by.
func (c *cluster) askAll(ctx context.Context, u *config.Upstream, addresses []string, patience time.Duration) map[string]NodeView {
	logins := slices.Clone(c.logins())
	for _, address := range addresses {
		p := c.pollers[address]
		if p == nil {
			p = new(poller)
			p.ctx, p.stop = context.WithCancel(ctx)
			c.pollers[address] = p
		}
		if p.answer == nil {
			answer, at := make(chan NodeView, 1), config.Address{Network: "tcp", Addr: address}
			if p.answer, p.since = answer, clock.Now(); address == u.Address.Addr {
				at = u.Address // which may be a Unix socket
			}
			go func() { answer <- p.ask(u, address, u.Target(at), logins) }()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	views := map[string]NodeView{}
	for address, p := range c.pollers {
		if !slices.Contains(addresses, address) {
			p.stop()
			delete(c.pollers, address)
		} else if v, ok := p.await(ctx); ok && c.picture.Counts(v, clock.Now(), patience) {
			views[address], p.overdue = v, !answered(v.err)
		} else if clock.Now()-p.since > OverdueAfter {
			p.overdue = true
		}
	}
	return views
}
