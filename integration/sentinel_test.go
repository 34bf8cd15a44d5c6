package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/status"
)

// sentinels is a primary and a replica under three sentinels with a password.
type sentinels struct {
	t                *testing.T
	primary, replica *redistest.Server
	servers          []*redistest.Server
}

func startSentinels(t *testing.T, settings ...string) *sentinels {
	t.Helper()
	t.Parallel()
	s := &sentinels{t: t, primary: redistest.Start(t)}
	s.replica = redistest.StartReplica(t, s.primary)
	for range 3 {
		s.servers = append(s.servers, redistest.StartSentinel(t, s.primary, append(settings, "requirepass watch")...))
	}
	s.awaitAcquaintance()
	return s
}

func (s *sentinels) awaitAcquaintance() {
	s.t.Helper()
	for i := range s.servers {
		c := s.dial(i)
		eventually(s.t, "the sentinels know everybody", func() bool {
			state := c.Do("SENTINEL", "MASTER", "main").String()
			return strings.Contains(state, "num-slaves 1 num-other-sentinels 2") &&
				strings.Contains(c.Do("SENTINEL", "REPLICAS", "main").String(), "master-link-status ok")
		})
	}
}

func (s *sentinels) dial(i int) *conn {
	c := redistest.Dial(s.t, s.servers[i].Addr)
	c.Run("AUTH watch")
	return c
}

func (s *sentinels) proxy() *nearside {
	return startProxy(s.t, fmt.Sprintf("upstream: {sentinel: {name: main, password: watch, addresses: ['%s', '%s', '%s']}}",
		s.servers[0].Addr, s.servers[1].Addr, s.servers[2].Addr), cacheWith())
}

// followed waits until the proxies use the replica.
func (s *sentinels) followed(proxies ...*nearside) {
	for _, p := range proxies {
		p.awaitPrimary(s.replica)
	}
}

func (p *nearside) awaitPrimary(server *redistest.Server) {
	p.t.Helper()
	eventually(p.t, "the proxy follows the sentinels to "+server.Addr, func() bool {
		nodes := p.Status().Nodes
		return len(nodes) == 1 && nodes[0].Address == server.Addr
	})
}

// These keep a sentinel on a busy machine from starting a failover, or giving one up.
const (
	slowToDoubt  = "sentinel down-after-milliseconds main 60000"
	slowToGiveUp = "sentinel failover-timeout main 60000"
)

func TestAFailoverIsFollowedAfterTheEpochsHaveStartedOver(t *testing.T) {
	s := startSentinels(t, slowToDoubt, "sentinel config-epoch main 5", "sentinel current-epoch 5")
	p := s.proxy()
	p.awaitPrimary(s.primary)
	s.primary.RefuseDemotion() // so that only the sentinels' word can move the proxy
	for _, sentinel := range s.servers {
		sentinel.Kill() // all of them first, or a survivor would pass its epoch on
	}
	for _, sentinel := range s.servers {
		sentinel.Recreate(s.primary, slowToDoubt, slowToGiveUp, "requirepass watch")
	}
	s.awaitAcquaintance()

	leader := s.dial(0)
	eventually(t, "the failover starts", func() bool { return !leader.Do("SENTINEL", "FAILOVER", "main").IsError() })
	s.followed(p)
	contains(t, leader.Do("SENTINEL", "MASTER", "main").String(), "config-epoch 1 ")
	p.dial("SET k new")
	equal(t, "the new primary's value", s.replica.Do("GET", "k").String(), "new")
}

func TestOldAndNewProxiesShareALockAfterTheSentinelsAreGivenAnotherServer(t *testing.T) {
	s := startSentinels(t, slowToDoubt)
	other := redistest.Start(t)
	old := s.proxy()
	old.awaitPrimary(s.primary)
	for i := range 2 { // the third goes on naming the old primary
		s.dial(i).Run("SENTINEL REMOVE main", fmt.Sprintf("SENTINEL MONITOR main 127.0.0.1 %d 2", other.Port))
	}

	fresh := s.proxy()
	old.awaitPrimary(other)
	fresh.awaitPrimary(other)
	old.dial().Want("SET lock old NX", "OK")
	fresh.dial().Want("SET lock fresh NX", "nil")
}

func TestAFailoverIsFollowedWhileTheOldPrimaryStillAnswers(t *testing.T) {
	s := startSentinels(t)
	a, b := s.proxy(), s.proxy()
	c, subscriber := a.dial("SET k old"), a.dial("SUBSCRIBE news")
	a.warm(c, "GET k", "old")
	equal(t, "the topology", a.Status().Topology, "sentinel")
	r := &round{t: t, a: a.addr, b: b.addr, tags: []string{""}}
	r.run(func() {
		r.advance(20)
		r.losing(false, func() {
			s.dial(0).Run("SENTINEL FAILOVER main")
			s.followed(a, b)
		})
		r.advance(20)
	})
	s.replica.Do("SET", "k", "new")
	a.miss(c, "GET k", "new")
	a.hit(c, "GET k", "new")
	subscriber.ExpectClosed()
}

func TestADeadPrimaryIsReplacedWithASentinelLost(t *testing.T) {
	s := startSentinels(t)
	p := s.proxy()
	c := p.dial("SET k v", "WAIT 1 0")
	p.warm(c, "GET k", "v")
	s.servers[0].Kill()
	r := &round{t: t, a: p.addr, b: p.addr, tags: []string{""}}
	r.run(func() {
		r.advance(20)
		r.losing(false, func() {
			s.primary.Kill()
			s.followed(p)
		})
		r.advance(20)
	})
	c.ExpectClosed()
	equal(t, "whether the cache was emptied", p.Status().Flushes[status.CauseDisconnect] > 0, true)
	p.warm(p.dial(), "GET k", "v")
	s.proxy().dial().Want("GET k", "v")
}

func TestAServerThatIsNoPrimaryIsNotUsed(t *testing.T) {
	t.Parallel()
	replica := redistest.StartReplica(t, redistest.Start(t))
	sentinel := redistest.StartSentinel(t, replica)
	p := startProxy(t, fmt.Sprintf("upstream: {sentinel: {name: main, addresses: '%s'}}", sentinel.Addr))
	eventually(t, "the error says why", func() bool { return strings.Contains(p.dial().Do("GET", "k").String(), "not a primary") })
}

func TestSentinelsHaveTheirOwnTLS(t *testing.T) {
	t.Parallel()
	certificate, port := redistest.NewCertificate(t, t.TempDir()), redistest.FreePort()
	redistest.StartSentinel(t, redistest.Start(t), tlsSettings(port, certificate)...)
	p := startProxy(t, fmt.Sprintf("upstream: {sentinel: {name: main, addresses: '%s', %s}}",
		redistest.Loopback(port), tlsSection(certificate, certificate)), cacheWith())
	p.warm(p.dial("SET k v"), "GET k", "v")
}
