package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/wire"
)

// watched is a primary under one sentinel.
type watched struct {
	t                 *testing.T
	primary, sentinel *redistest.Server
	password, own     string // Redis's and the sentinel's; either may be empty
}

func startWatched(t *testing.T, primary *redistest.Server, password, own string) *watched {
	t.Helper()
	settings := []string{fmt.Sprintf("requirepass %q", own)}
	if password != "" {
		primary.Do("CONFIG", "SET", "requirepass", password)
		settings = append(settings, "sentinel auth-pass main "+password)
	}
	return &watched{t, primary, redistest.StartSentinel(t, primary, settings...), password, own}
}

func (w *watched) proxy(lines ...string) *nearside {
	p := startProxy(w.t, append(lines, cacheWith(), fmt.Sprintf("upstream: {password: '%s', sentinel: {name: main, password: '%s', addresses: '%s'}}",
		w.password, w.own, w.sentinel.Addr))...)
	eventually(w.t, "the proxy knows the primary", func() bool { return p.Status().Ready })
	return p
}

const whereIsMain = "SENTINEL get-master-addr-by-name main"

func addressOf(p *nearside) string { return "[" + strings.Replace(p.addr, ":", " ", 1) + "]" }

func TestGoRedisConfiguredForSentinelStaysOnTheProxyThroughAFailover(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ password, own string }{
		"no password": {}, "only the sentinels have one": {"", "watch"}, "each has its own": {"data", "watch"}, "they share one": {"same", "same"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := redistest.Start(t)
			replica := redistest.StartReplica(t, primary)
			replica.Do("CONFIG", "SET", "masterauth", c.password)
			replica.Do("CONFIG", "SET", "requirepass", c.password)
			w := startWatched(t, primary, c.password, c.own)
			ctx, p := t.Context(), w.proxy()
			var clients []*redis.Client
			for _, options := range []redis.FailoverOptions{
				{ClientName: "app"}, {SentinelPassword: c.own}, {SentinelPassword: c.own, Protocol: 2}, {ReplicaOnly: true},
			} {
				options.MasterName, options.SentinelAddrs, options.Password = "main", []string{p.addr}, c.password
				client := redis.NewFailoverClient(&options)
				defer func() { _ = client.Close() }()
				clients = append(clients, client)
			}
			allHit := func(value string) {
				for _, client := range clients {
					equal(t, "SET's error", client.Set(ctx, "k", value, 0).Err(), nil)
					eventually(t, "the read is a hit", func() bool {
						before := p.Status().Hits
						equal(t, "the read", client.Get(ctx, "k").String(), "get k: "+value)
						return p.Status().Hits > before
					})
				}
			}
			allHit("old")
			sentinel := redis.NewSentinelClient(&redis.Options{Addr: w.sentinel.Addr, Password: c.own})
			defer func() { _ = sentinel.Close() }()
			eventually(t, "a failover begins", func() bool { return sentinel.Failover(ctx, "main").Err() == nil })
			(&sentinels{t: t, replica: replica}).followed(p)
			allHit("new")
			direct := redis.NewClient(&redis.Options{Addr: replica.Addr, Password: c.password})
			defer func() { _ = direct.Close() }()
			equal(t, "the new primary's value", direct.Get(ctx, "k").Val(), "new")
		})
	}
}

func TestDiscoveryNamesTheProxyAndNoOtherServer(t *testing.T) {
	t.Parallel()
	w := startWatched(t, redistest.Start(t), "", "")
	p := w.proxy("announce: cache.example:7000")
	const primary = "[name main ip cache.example port 7000 flags master role-reported master num-slaves 0 num-other-sentinels 0]"
	for hello, kinds := range map[string]string{"HELLO 2": "***", "HELLO 3": "%_>"} {
		c := p.dial(hello)
		c.Send("SET k v", whereIsMain, "GET k", "SENTINEL MASTERS", "SENTINEL MASTER main", "SENTINEL REPLICAS main", "SENTINEL SLAVES main",
			"SENTINEL SENTINELS main", "SENTINEL MASTER other", "SENTINEL FAILOVER main", "SENTINEL")
		c.Expect("OK", "[cache.example 7000]", "v", "["+primary+"]", primary, "[]", "[]", "[]", "-ERR No such master with that name",
			"-ERR nearside: only discovery…", "-ERR nearside: only discovery…")
		equal(t, "the replies' types", string(c.Do("SENTINEL", "MASTER", "main")[:1]+c.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "other")[:1]+
			c.Do("SUBSCRIBE", "+switch-master")[:1]), kinds)
		p.dial().Want("PUBLISH +switch-master elsewhere", "0")
		c.Send("SUBSCRIBE +sdown", "PING", "UNSUBSCRIBE", "GET k")
		c.Expect("[subscribe +sdown 2]", map[string]string{"HELLO 2": "[pong ]", "HELLO 3": "PONG"}[hello],
			"[unsubscribe +switch-master 1]", "[unsubscribe +sdown 0]", "v")
	}
	p.dial("SUBSCRIBE +4930123")
	p.dial().Want("PUBLISH +4930123 hello", "1")
	redistest.Dial(t, w.proxy("listen: unix://"+socketPath(t)).addr).Want(whereIsMain, "-ERR nearside: this connection has no TCP address…")
	startProxy(t, upstreamAt(w.primary.Addr)).dial().Want(whereIsMain, "-ERR unknown command…")
}

func TestNoPasswordOrTheSentinelsOwnPermitsDiscoveryAndNothingElse(t *testing.T) {
	t.Parallel()
	w := startWatched(t, redistest.Start(t), "data", "watch")
	p := w.proxy()
	p.warm(p.dial("AUTH data", "SET k v"), "GET k", "v")
	for login, refusal := range map[string]string{
		"PING": "-NOAUTH…", "HELLO 3": "-NOAUTH…", "AUTH watch": "-WRONGPASS…", "AUTH default watch": "-WRONGPASS…", "HELLO 3 AUTH default watch": "-WRONGPASS…",
	} {
		for _, forbidden := range []string{"GET k", "SET k other", "INFO", "SELECT 1", "SUBSCRIBE news", "NEARSIDE INFO", "NEARSIDE FLUSH"} {
			c := p.dial(login, "CLIENT SETNAME app", "PING")
			c.Want(whereIsMain, addressOf(p))
			c.Want(forbidden, refusal)
		}
		p.dial(login).Want("SUBSCRIBE +switch-master", "[subscribe +switch-master 1]")
	}
	for _, wrong := range []string{"AUTH watc", "AUTH other watch", "HELLO 3 AUTH default watch!"} {
		p.dial().Want(wrong, "-WRONGPASS…")
	}
	p.dial("AUTH data").Want("AUTH watch", "-WRONGPASS…")
	late := p.dial("HELLO 3", "AUTH data")
	equal(t, "a null after a late login", late.Do("GET", "none"), "_\r\n")
	p.hit(late, "GET k", "v")
}

func TestALoginThatRedisCouldNotJudgeGetsDiscoveryAlone(t *testing.T) {
	t.Parallel()
	w := startWatched(t, redistest.Start(t, `user default on >same ~* &* +@all`), "same", "same")
	p := w.proxy()
	cfg := p.Config()
	cfg.Cache.StaleIfError = time.Minute // or there would be no clients
	p.Reload(cfg)
	w.primary.Kill()
	eventually(t, "the proxy misses Redis", func() bool { return !p.Status().Ready })
	c := p.dial("AUTH same")
	c.Want(whereIsMain, addressOf(p))
	c.Want("NEARSIDE FLUSH", "-ERR nearside: cannot reach Redis…")
	c.ExpectClosed()
}

// frontendOver returns a proxy that has been told the primary, and a way to connect to it with any acceptor.
func frontendOver(t *testing.T, primary *redistest.Server) (*netio.Driver, bridge.Frontend, func(wire.Acceptor) *conn) {
	t.Helper()
	noSentinel := redistest.Loopback(redistest.FreePort())
	parts := unboundProxy(t, "announce: proxy:1", "upstream: {sentinel: {name: main, password: watch, addresses: '"+noSentinel+"'}}")
	parts.Driver.Do(func() { parts.Frontend.Router().Follow(primary.Addr) })
	return parts.Driver, parts.Frontend, func(accept wire.Acceptor) *conn { return redistest.Over(t, parts.Driver.Pipe(accept)) }
}

func TestDiscoveryIsNoWayAroundProtectedMode(t *testing.T) {
	t.Parallel()
	for _, password := range []string{"", "data"} {
		_, frontend, connect := frontendOver(t, redistest.Start(t, fmt.Sprintf("requirepass %q", password)))
		for _, first := range []string{whereIsMain, "AUTH watch", "HELLO 3 AUTH default watch", "SUBSCRIBE +switch-master"} {
			c := connect(func(conn wire.Conn, _ wire.Peer) wire.Handler {
				return frontend.Accept(conn, wire.Peer{Trusted: false})
			})
			if password == "" {
				c.Want(first, "-DENIED…")
				c.ExpectClosed()
			} else {
				c.Run(first)
				c.Want(whereIsMain, "[proxy 1]")
			}
		}
	}
}

func TestAClientStaysConfinedToDiscoveryAcrossAHandOver(t *testing.T) {
	t.Parallel()
	driver, frontend, connect := frontendOver(t, redistest.Start(t))
	connect(frontend.Accept).Run("AUTH watch", "SUBSCRIBE +switch-master")
	var state clientstate.Client
	driver.Do(func() { frontend.Export(func(_ wire.Conn, s clientstate.Client) bool { state = s; return false }) })
	c := connect(frontend.Import(state))
	c.Want("UNSUBSCRIBE", "[unsubscribe +switch-master 0]")
	c.Want("GET k", "-ERR AUTH…")
}
