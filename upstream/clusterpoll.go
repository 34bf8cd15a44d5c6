package upstream

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearside/nearside/internal/clock"
)

// overdueAfter is how long a node may leave a poll unanswered before commands
// without keys avoid it.
const overdueAfter = 2 * maxTick

// poller asks one node, and never has more than one question out.
type poller struct {
	address string
	client  *redis.Client
	answer  chan view     // nil unless a question is out
	since   time.Duration // when that was asked

	// Owned by the question that is out: whether the node gives clients host names.
	namesKnown, byName bool
}

type view struct {
	members []member
	asked   time.Duration
	err     error
}

func (c *cluster) poller(address string) *poller {
	if c.pollers[address] == nil {
		c.pollers[address] = &poller{address: address, client: redis.NewClient(c.upstream.discoveryOptions(address, c.login, false))}
	}
	return c.pollers[address]
}

func (c *cluster) closePollers() {
	for _, p := range c.pollers {
		_ = p.client.Close()
	}
	clear(c.pollers)
}

func (p *poller) ask(ctx context.Context) view {
	asked := clock.Now()
	text, err := p.client.ClusterNodes(ctx).Result()
	members := parseMembers(text, p.address)
	for i, m := range members {
		if m.name != "" && p.prefersNames(ctx, members) {
			members[i].address = m.name
		}
	}
	return view{members, asked, err}
}

// prefersNames reports whether host names are for dialling. They may be mere
// labels, and only CLUSTER SLOTS shows which.
func (p *poller) prefersNames(ctx context.Context, members []member) bool {
	if !p.namesKnown {
		spans, err := p.client.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
		p.namesKnown = err == nil
		p.byName = slices.ContainsFunc(spans, func(span redis.ClusterSlot) bool {
			return len(span.Nodes) > 0 && slices.ContainsFunc(members, func(m member) bool { return m.name == span.Nodes[0].Addr })
		})
	}
	return p.byName
}

func (p *poller) await(ctx context.Context) (v view, ok bool) {
	select {
	case v = <-p.answer:
	case <-ctx.Done():
		if len(p.answer) == 0 {
			return v, false
		}
		v = <-p.answer
	}
	p.answer = nil
	return v, true
}

func (c *cluster) follow() {
	u := c.upstream
	defer c.closePollers()
	for {
		started := clock.Now()
		interval := min(u.config.Load().Cache.MaxStaleness/4, maxTick)
		c.poll(interval)
		select {
		case <-time.After(started + interval - clock.Now()):
		case <-c.wake:
			sleep(u.ctx, interval/10)
		case <-u.ctx.Done():
			return
		}
	}
}

// poll takes one round of views, and applies those that can be trusted. A Cluster
// that has been built anew is taken from the configured addresses alone.
func (c *cluster) poll(patience time.Duration) {
	settings := c.upstream.config.Load().Upstream
	configured := append([]string{settings.Address.Addr}, settings.Seeds...)
	c.mu.Lock()
	members := c.members
	c.mu.Unlock()
	addresses := slices.Clone(configured)
	for _, m := range members {
		addresses = append(addresses, m.address)
	}
	var ours, anew [][]member
	var refusal redis.Error
	cutOff, oldest := false, clock.Now()
	views := c.askAll(addresses, patience)
	for _, address := range slices.Sorted(maps.Keys(views)) {
		switch v := views[address]; {
		case errors.As(v.err, &refusal) || v.err != nil:
		case !hasQuorum(v.members):
			cutOff = true
		case sameCluster(v.members, members):
			ours, oldest = append(ours, v.members), min(oldest, v.asked)
		case slices.Contains(configured, address):
			anew, oldest = append(anew, v.members), min(oldest, v.asked)
		}
	}
	if len(ours) == 0 {
		ours = anew
	}
	switch {
	case len(ours) > 0:
		c.trouble.Store(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.apply(newest(ours), oldest)
	case cutOff:
		c.complain("no node that answers reaches most of the Cluster's primaries")
	case refusal != nil:
		c.complain("the Cluster refuses CLUSTER NODES (put credentials with +cluster|nodes under upstream): " + refusal.Error())
		c.tryAnotherLogin()
	}
}

// askAll asks each address, and waits for a while. An answer that comes later
// counts in the next round, if it is still recent.
func (c *cluster) askAll(addresses []string, patience time.Duration) map[string]view {
	u := c.upstream
	for _, address := range addresses {
		if p := c.poller(address); p.answer == nil {
			answer := make(chan view, 1)
			p.answer, p.since = answer, clock.Now()
			go func() { answer <- p.ask(u.ctx) }()
		}
	}
	ctx, cancel := context.WithTimeout(u.ctx, patience)
	defer cancel()
	views := map[string]view{}
	for address, p := range c.pollers {
		if !slices.Contains(addresses, address) {
			_ = p.client.Close()
			delete(c.pollers, address)
		} else if v, ok := p.await(ctx); ok && (v.err != nil || v.asked > clock.Now()-3*patience) {
			views[address] = v
		}
	}
	for _, n := range u.allNodes() {
		var refusal redis.Error
		if v, answered := views[n.address.Addr]; answered {
			n.overdue.Store(v.err != nil && !errors.As(v.err, &refusal))
		} else if p := c.pollers[n.address.Addr]; p != nil && clock.Now()-p.since > overdueAfter {
			n.overdue.Store(true)
		}
	}
	return views
}

func (c *cluster) complain(cause string) {
	cause = "nothing is served from the cache, because " + cause
	if c.trouble.Swap(&cause) == nil {
		c.upstream.log.Warn(cause)
	}
}

// tryAnotherLogin takes turns among the configured credentials and the lines'.
func (c *cluster) tryAnotherLogin() {
	logins := []Login{c.upstream.housekeeper()}
	for _, n := range c.upstream.allNodes() {
		for _, l := range n.openLines() {
			logins = append(logins, l.credentials())
		}
	}
	c.refusals++
	c.login = logins[c.refusals%len(logins)]
	c.closePollers()
}
