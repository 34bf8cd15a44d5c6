package integration

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// hotPage is reads of several kinds, which all hit once makeHot has returned.
var hotPage = map[string]string{"GET title": "v", "GET absent": "nil", "HGET user name": "ann", "LRANGE menu 0 -1": "[a b]"}

func makeHot(t *testing.T, c *conn) {
	t.Helper()
	c.Run("SET title v", "HSET user name ann", "RPUSH menu a b", "GET cold")
	for read, want := range hotPage {
		awaitHit(t, c, read, want)
	}
}

// wantWarm waits with no read until the page has been fetched, and checks that all of it hits.
func wantWarm(t *testing.T, dial func() *conn) {
	t.Helper()
	watcher := dial()
	eventually(t, "the hot keys have been read ahead", func() bool {
		info := watcher.Do("NEARSIDE", "INFO")
		return info.Info("read_ahead") != "0" && info.Info("cached_keys") == numbered("", len(hotPage))
	})
	c := dial()
	before := c.Do("NEARSIDE", "INFO").Info("misses")
	for read, want := range hotPage {
		c.Want(read, want)
	}
	info := c.Do("NEARSIDE", "INFO")
	equal(t, "the number of misses", info.Info("misses"), before)
	equal(t, "the number of keys used", info.Info("read_ahead_used"), numbered("", len(hotPage)))
}

func TestHotKeysAreFetchedAgainAfterACutWithNoClientConnected(t *testing.T) {
	server, network, p := setUpRelayed(t)
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all")
	dial := func() *conn { return p.dial("AUTH ann pw", "SELECT 3") }
	c := dial()
	makeHot(t, c)
	c.Close()
	network.Cut()
	eventually(t, "the proxy reads ahead", func() bool { return p.Status().ReadAhead > 0 })
	wantWarm(t, dial)
}

func TestAWarmStartBringsNoOldValue(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c := p.dial("SET k old")
	p.warm(c, "GET k", "old")
	sharedConnOf(t, network).Cut()
	server.Do("SET", "k", "new")
	eventually(t, "the key is back", func() bool { s := p.Status(); return s.ReadAhead > 0 && s.CachedKeys == 1 })
	c.Run("PING")
	c.Want("GET k", "new")
}

func TestAWithdrawnPasswordGetsNoWarmStart(t *testing.T) {
	server, network, p := setUpRelayed(t)
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all")
	for _, c := range []*conn{p.dial("AUTH ann pw"), p.dial()} {
		p.warm(c, "GET k", "nil")
		c.Close()
	}
	server.Do("ACL", "SETUSER", "ann", "resetpass", ">other")
	network.Cut()
	eventually(t, "the other user's key is back", func() bool { s := p.Status(); return s.ReadAhead > 0 && s.CachedKeys > 0 })
	network.Cut()
	eventually(t, "it is back again", func() bool { s := p.Status(); return s.ReadAhead > 1 && s.CachedKeys > 0 })
	equal(t, "the number of shared connections", p.sharedConns(), 1)
	p.dial().Want("AUTH ann pw", "-WRONGPASS…")
}

func TestHotKeysAreFetchedAgainAfterAFailover(t *testing.T) {
	s := startSentinels(t, slowToDoubt, slowToGiveUp)
	p := s.proxy()
	makeHot(t, p.dial())
	eventually(t, "the replica has the keys", func() bool { return s.replica.Do("DBSIZE").Int() == 3 })
	eventually(t, "a failover starts", func() bool { return !s.dial(0).Do("SENTINEL", "FAILOVER", "main").IsError() })
	s.followed(p)
	wantWarm(t, func() *conn { return p.dial() })
}

func TestHotKeysAreFetchedAgainAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret")
	d := startUpgradable(t, upstreamAt(server.Addr), cacheWith())
	dial := func() *conn { return d.dial("AUTH secret", "SELECT 2") }
	c := dial()
	makeHot(t, c)
	c.Close()
	d.upgrade()
	d.upgrade() // with no hit in between
	wantWarm(t, dial)
}

func TestAWarmStartSendsOneSmallRoundAtATime(t *testing.T) {
	const keys, round = 250, 100
	server, network, p := setUpRelayed(t, "self-check: 0")
	c := p.dial()
	reads := strings.Split(repeated(keys, "GET k#", ";"), ";")
	eventually(t, "each key has had a hit", func() bool { return p.hitsAmong(c, reads) == keys })
	gets := server.Calls("get")

	network.HoldFrom(relay.Requests, "PTTL\r\n$4\r\nk")
	network.Cut()
	eventually(t, "the first round has been sent", func() bool { return p.Status().ReadAhead > 0 })
	awaitHeld(t, sharedConnOf(t, network).Requests, "PTTL")
	equal(t, "the number of keys in it", p.Status().ReadAhead, round)
	network.Partition(false)
	eventually(t, "the keys are back", func() bool { return p.Status().CachedKeys > keys*9/10 })
	atMost(t, "the number of GETs", server.Calls("get")-gets, keys)
}
