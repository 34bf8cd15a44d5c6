package integration

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// Other servers call themselves Redis. Here a relay gives a real one their signs, and keeps
// its invalidations back for longer than a test waits.

func addToInfo(network *relay.Relay, line string) {
	network.ReplaceInReplies(`# Server\r\n`, "${0}"+line+"\r\n")
}

func asDragonfly(network *relay.Relay) { network.AddToHello("dragonfly_version", "df-v1.30.0") }

var disguises = map[string]func(*relay.Relay){
	"Dragonfly":           asDragonfly,
	"Garnet":              func(r *relay.Relay) { r.AddToHello("garnet_version", "1.0.60") },
	"Kvrocks":             func(r *relay.Relay) { addToInfo(r, "kvrocks_version:2.14.0") },
	"a new sign in HELLO": func(r *relay.Relay) { r.AddToHello("novel_version", "1.0.0") },
	"a new sign in INFO":  func(r *relay.Relay) { addToInfo(r, "novel_version:1.0.0") },
	"another name":        func(r *relay.Relay) { r.RenameServer("other") },
	"KeyDB":               func(r *relay.Relay) { r.ReplaceInReplies(`\nexecutable:[^\r]*`, "\nexecutable:/usr/bin/keydb-server") },
	"Redis Enterprise": func(r *relay.Relay) {
		const module = "*4\r\n$$4\r\nname\r\n$$6\r\nsearch\r\n$$4\r\npath\r\n$$19\r\n/enterprise-managed\r\n"
		r.ReplaceInReplies(`(?s)(\$7\r\nmodules\r\n).*`, "${1}*1\r\n"+module)
	},
	"a version without tracking": func(r *relay.Relay) {
		r.SetInHello("version", "4.0.0")
		r.ReplaceInReplies(`\nredis_version:[^\r]*`, "\nredis_version:4.0.0")
	},
}

func setUpDisguised(t *testing.T, disguise func(*relay.Relay), settings ...string) *nearside {
	t.Helper()
	t.Parallel()
	network := startFramedRelay(t, redistest.Start(t).Addr)
	network.DelayPushes(2 * redistest.Patience)
	disguise(network)
	return startProxy(t, upstreamAt(network.Addr), cacheWith(append(settings, noSelfCheck)...))
}

// onlyForwards checks that a key is not cached, however often it is read.
func (p *nearside) onlyForwards(c *conn, command, want string) {
	p.t.Helper()
	for range 5 {
		p.miss(c, command, want)
	}
}

// namesTheOptIns checks that the status says how to have a server cached that is not Redis.
func (p *nearside) namesTheOptIns() {
	p.t.Helper()
	p.awaitDegraded("order: none", func() {})
	contains(p.t, p.Status().Degraded, "consistency: timed")
}

// seesItsOwnWrites checks that a counter is cached, and that no hit is behind an INCR.
func (p *nearside) seesItsOwnWrites(key string) {
	p.t.Helper()
	reader, writer := p.dial(), p.dial("SET "+key+" 1")
	for i := 1; i < 4; i++ {
		p.warm(reader, "GET "+key, numbered("", i))
		writer.Want("INCR "+key, numbered("", i+1))
		reader.Want("GET "+key, numbered("", i+1))
	}
}

func TestAServerThatOnlyCallsItselfRedisIsOnlyForwardedTo(t *testing.T) {
	t.Parallel()
	for name, disguise := range disguises {
		t.Run(name, func(t *testing.T) {
			p := setUpDisguised(t, disguise)
			c := p.dial("SET n 1")
			p.onlyForwards(c, "GET n", "1")
			c.Want("INCR n", "2")
			c.Want("GET n", "2")
			p.namesTheOptIns()
		})
	}
}

func TestAnotherServerIsCachedWhereTheUserOptsIn(t *testing.T) {
	t.Parallel()
	for _, optIn := range []string{"order: none", "consistency: timed"} {
		t.Run(optIn, func(t *testing.T) {
			setUpDisguised(t, asDragonfly, optIn).seesItsOwnWrites("page:views")
		})
		t.Run(optIn+" in a rule", func(t *testing.T) {
			p := setUpDisguised(t, asDragonfly, `rules: [{match: "page:*", `+optIn+`}]`)
			p.seesItsOwnWrites("page:views")
			p.onlyForwards(p.dial("SET balance 1"), "GET balance", "1")
		})
	}
}

func TestAServerWithoutSignsIsRecognisedByALateInvalidation(t *testing.T) {
	t.Parallel()
	for _, write := range []string{"INCR n", "SET n 2"} {
		t.Run(write, func(t *testing.T) {
			p := setUpDisguised(t, func(*relay.Relay) {})
			c := p.dial("MSET n 1 other v")
			p.warm(c, "GET n", "1")
			p.warm(c, "GET other", "v")
			c.Run(write)
			c.Want("GET n", "2")
			p.onlyForwards(c, "GET other", "v")
			p.namesTheOptIns()
		})
	}
}

func TestRedisIsNotMistakenForAnotherServer(t *testing.T) {
	server, p := setUp(t)
	c := p.dial("RPUSH list a")
	p.seesItsOwnWrites("n")
	// None of these changes its key, so Redis rightly sends no invalidation.
	p.warm(c, "GET absent", "nil")
	p.warm(c, "LLEN list", "1")
	sendAll(c, "SET n 9 NX; SET absent 9 XX; INCR list; SET n 9 EX 0; INCRBY n x")
	// Redis has already announced this key's change, so it has nothing more to say.
	server.Do("SET", "n", "5")
	c.Send("INCR n", "INCR n", "SET n 1", "SET n 1")
	c.Expect("6", "7", "OK", "OK")
	p.seesItsOwnWrites("other")
	equal(t, "what is degraded", p.Status().Degraded, "")
}

func TestAServerThatSaysClusterAndTakesAnyKeysIsOneServer(t *testing.T) {
	t.Parallel()
	network := startFramedRelay(t, redistest.Start(t).Addr)
	network.SetInHello("mode", "cluster")
	network.ReplaceInReplies(`_mode:standalone`, "_mode:cluster")
	network.ReplaceInReplies(`cluster_enabled:0`, "cluster_enabled:1")
	p := startProxy(t, upstreamAt(network.Addr), cacheWith())
	c := p.dial()
	c.Send("SET a 1", "RENAME a b", "MULTI", "INCR a", "INCR b", "EXEC")
	c.Expect("OK", "OK", "OK", "QUEUED", "QUEUED", "[1 2]")
	equal(t, "the topology", p.Status().Topology, "standalone")
}

func TestAClusterIsRecognisedWithoutHelloOrTheProbe(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{
		"without HELLO":           {`rename-command HELLO ""`},
		"without EXISTS":          {"user default on nopass ~* &* +@all -exists"},
		"without HELLO or EXISTS": {`rename-command HELLO ""`, "user default on nopass ~* &* +@all -exists"},
		"without INFO either":     {`rename-command HELLO ""`, "user default on nopass ~* &* +@all -exists -info"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, false, settings...)
			p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith())
			c := p.dial()
			for i := range cluster.Primaries {
				c.Want("SET "+cluster.Tag(i)+" v", "OK")
				c.Want("GET "+cluster.Tag(i), "v")
			}
			equal(t, "the topology", p.Status().Topology, "cluster")
		})
	}
}

func TestAWriteThatStoresNothingIsNoLateInvalidation(t *testing.T) {
	_, p := setUp(t)
	c := p.dial()
	for _, write := range []string{"SET k v EXAT 1", "SET k v PXAT 1", "SET k v XX", "INCRBY k x"} {
		p.warm(c, "GET k", "nil")
		c.Do(strings.Fields(write)...)
	}
	p.warm(c, "GET k", "nil")
	equal(t, "what is degraded", p.Status().Degraded, "")
}
