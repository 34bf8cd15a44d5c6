package integration

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
)

// These tests use a module of the project's own: see internal/redistest/testdata/module.c.

const moduleReads = "module-reads: [test.get, TEST.HAS, TEST.LIST, TEST.PROTOCOL]"

func setUpModule(t *testing.T, settings ...string) (*redistest.Server, *nearside) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t, redistest.Loading(redistest.Module(t))...)
	return server, startProxy(t, upstreamAt(server.Addr), cacheWith(settings...))
}

func (p *nearside) awaitNote(parts ...string) {
	p.t.Helper()
	note := strings.Join(parts, " is in cache.module-reads, but is not cached, since ")
	eventually(p.t, "the proxy says: "+note, func() bool { return strings.Contains(p.Status().Degraded, note) })
}

func TestAModuleReadHitsUntilItsKeyChangesOrExpires(t *testing.T) {
	server, p := setUpModule(t, moduleReads, "self-check: 1")
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		c := p.dial(hello, "DEL k")
		p.warm(c, "test.get k", "nil")
		p.warm(c, "TEST.GET k other", "other")
		c.Want("TEST.SET k 1", "OK")
		c.Want("TEST.GET k", "1")
		p.warm(c, "TEST.GET k", "1")
		p.warm(c, "TEST.LIST k", "[1]")
		c.Send("SET k 2", "TEST.GET k")
		c.Expect("OK", "2")
		server.Do("TEST.SET", "k", "3")
		becomes(t, c, "TEST.GET k", "3")
		p.warm(c, "TEST.GET k", "3")

		eventually(t, "a transaction hits", func() bool {
			before := p.Status().Hits
			c.Send("MULTI", "TEST.GET k", "EXEC")
			c.Expect("OK", "QUEUED", "[3]")
			return p.Status().Hits > before
		})
		c.Want("TEST.GET", "-ERR wrong number of arguments…")
		c.Run("PEXPIRE k 50")
		becomes(t, c, "TEST.GET k", "nil")
	}
	eventually(t, "hits have been checked", func() bool { return p.Status().SelfChecks > 0 })
	equal(t, "the mismatches", p.Status().Mismatches, 0)
	equal(t, "the notes", p.Status().Degraded, "")
}

// wantModuleBytes checks that pipelines of module reads on a key get the bytes that its server gives.
func wantModuleBytes(t *testing.T, p *nearside, server *redistest.Server, key string) {
	t.Helper()
	c, direct := p.dial(), redistest.Dial(t, server.Addr)
	compare := func(pipeline string) {
		t.Helper()
		commands := strings.Split(strings.ReplaceAll(pipeline, " k", " "+key), "; ")
		c.Send(commands...)
		var got []reply
		for range commands {
			got = append(got, c.Next())
		}
		direct.Send(commands...)
		for i, command := range commands {
			if want := direct.Next(); got[i] != want && !strings.HasPrefix(command, "HELLO") {
				t.Fatalf("%s in %q gave %q, want %q", command, pipeline, got[i], want)
			}
		}
	}
	const reads = "TEST.GET k; TEST.HAS k; TEST.LIST k; TEST.PROTOCOL k"
	for _, hello := range []string{"HELLO 3", "HELLO 2", "HELLO 3", "HELLO 2"} {
		compare(hello + "; " + reads)
		compare("SET k v; " + reads)
		p.warm(c, "TEST.LIST "+key, "[v]")
		for _, state := range []string{"SET k v", "UNLINK k; PING"} {
			c.Run(strings.Split(strings.ReplaceAll(state, " k", " "+key), "; ")...)
			for range 3 {
				for read := range strings.SplitSeq(reads, "; ") {
					compare(read)
				}
				compare("GET k; " + reads)
				compare("MULTI; " + reads + "; EXEC")
			}
		}
		c.Run("SET " + key + " v")
		p.warm(c, "TEST.LIST "+key, "[v]")
		compare("PEXPIREAT k 1; TEST.LIST k; SET k v")
	}
}

func TestAModuleReadGetsTheServersBytesInBothProtocols(t *testing.T) {
	server, p := setUpModule(t, moduleReads)
	wantModuleBytes(t, p, server, "k")
}

func TestAModuleReadIsCachedOnAClusterWhileEveryPrimaryHasIt(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false, redistest.Loading(redistest.Module(t))...)
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith(moduleReads))
	key := cluster.Key(1, "m")
	wantModuleBytes(t, p, cluster.Primaries[1], key)

	c := p.dial()
	p.warm(c, "TEST.GET "+key, "v")
	c.Run("MODULE UNLOAD test") // on one node, which is not the key's
	p.awaitNote("TEST.GET", "the server does not have it")
	p.miss(c, "TEST.GET "+key, "v")
}

func TestOnlyAModuleCommandThatIsReportedAsAReadOfOneKeyIsCached(t *testing.T) {
	_, p := setUpModule(t, "module-reads: [TEST.SET, TEST.KEYLESS, TEST.MANY, TEST.SECOND, JSON.GET]")
	p.awaitNote("TEST.SET", "the server does not report it as read-only")
	p.awaitNote("TEST.KEYLESS", "the server does not report it as having exactly one key")
	p.awaitNote("TEST.MANY", "the server does not report it as having exactly one key")
	p.awaitNote("TEST.SECOND", "its key is not its first argument")
	p.awaitNote("JSON.GET", "the server does not have it")
	c := p.dial("HELLO 3", "TEST.SET k v")
	for range 3 {
		for _, read := range []string{"TEST.KEYLESS k", "TEST.MANY k k", "TEST.SECOND k k", "TEST.GET k"} {
			p.miss(c, read, "v")
		}
		p.miss(c, "JSON.GET k", "-ERR unknown command…")
	}
	equal(t, "the shared connections", p.sharedConns(), 0)
}

func TestModuleReadsFollowTheSettingAndTheModule(t *testing.T) {
	t.Parallel()
	module := redistest.Module(t)
	server := redistest.Start(t, redistest.Loading(module)...)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	c := p.dial("HELLO 3", "SET k v", "NEARSIDE CONFIG SET module-reads test.get")
	c.Want("NEARSIDE CONFIG GET module-reads", "[module-reads [TEST.GET]]")
	p.warm(c, "TEST.GET k", "v")
	c.Want("NEARSIDE CONFIG SET module-reads JSON.MGET", "-ERR…")

	next, err := config.Parse("next.yaml", []byte(upstreamAt(server.Addr)+"\n"+cacheWith("module-reads: [TEST.LIST]")))
	if err != nil {
		t.Fatal(err)
	}
	p.Reload(next)
	p.miss(c, "TEST.GET k", "v")
	p.warm(c, "TEST.LIST k", "[v]")

	c.Run("MODULE UNLOAD test")
	c.Want("TEST.LIST k", "-ERR unknown command…")
	p.awaitNote("TEST.LIST", "the server does not have it")
	server.Do("MODULE", "LOAD", module)
	p.warm(c, "TEST.LIST k", "[v]")
	equal(t, "the notes", p.Status().Degraded, "")
}

func TestAModuleReadIsForwardedWithoutTheGrantForCommandInfo(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, append(redistest.Loading(redistest.Module(t)), "user default on nopass ~* +@all -command")...)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith(moduleReads))
	c := p.dial("HELLO 3", "SET k v")
	p.awaitNote("TEST.GET", "the server refuses COMMAND INFO: put credentials with +command under upstream")
	for range 3 {
		p.miss(c, "TEST.GET k", "v")
	}
}

// Without ACL GETUSER, only a sample of the very command shows that its grant has gone.
func TestAModuleReadEndsWithItsGrant(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, append(redistest.Loading(redistest.Module(t)), "requirepass secret")...)
	admin := redistest.Dial(t, server.Addr)
	admin.Run("AUTH secret", "SET k v", "ACL SETUSER ann on >pw ~* +@all -acl", "ACL SETUSER bob on >pw ~other +@all -acl")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith(moduleReads, noSelfCheck))
	ann := p.dial("AUTH ann pw")
	p.warm(ann, "TEST.LIST k", "[v]")
	p.warm(ann, "TEST.GET k", "v")
	p.miss(p.dial("AUTH bob pw"), "TEST.GET k", "-NOPERM…")

	admin.Run("ACL SETUSER ann -test.get")
	eventually(t, "the read is refused", func() bool { return ann.Do("TEST.GET", "k").Matches("-NOPERM…") })
	p.warm(ann, "TEST.LIST k", "[v]")
}

func TestShadowModeCountsModuleReadsAndServesNone(t *testing.T) {
	_, p := setUpModule(t, moduleReads, "mode: shadow")
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		c := p.dial(hello, "SET k v")
		before := p.Status().ShadowHits
		eventually(t, "a hit is counted", func() bool {
			p.miss(c, "TEST.GET k", "v")
			return p.Status().ShadowHits > before
		})
	}
	equal(t, "the mismatches", p.Status().Mismatches, 0)
}

func TestAModuleReadThatWasConvertedUncheckedIsNotCached(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Loading(redistest.Module(t))...)
	network := startRelay(t, server.Addr)
	p := startProxy(t, upstreamAt(network.Addr), cacheWith(moduleReads, "consistency: strict", noSelfCheck))
	c := p.dial("SET k v")
	p.warm(c, "TEST.LIST k", "[v]")

	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	server.Do("DEL", "k")
	c.Send("TEST.LIST k") // which is still cached, so it waits for a barrier and then misses
	c.ExpectSilence()
	shared.Replies.Release()
	c.Expect("nil")
	equal(t, "the next reply", c.Do("TEST.LIST", "k"), server.Do("TEST.LIST", "k"))
}
