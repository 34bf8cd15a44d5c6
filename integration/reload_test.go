package integration

import (
	"fmt"
	"os"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

func TestAReloadMovesBusyClientsToANewUpstream(t *testing.T) {
	t.Parallel()
	first, second := redistest.Start(t), redistest.Start(t)
	sentinel := redistest.StartSentinel(t, second)
	first.Do("SET", "where", "first")
	second.Do("SET", "where", "second")
	d := startDaemon(t, upstreamAt(first.Addr), cacheWith())
	c, writer, l := d.dial(), d.dial(), newTreadmill(t)
	awaitHit(t, c, "GET where", "first")
	l.repeat(func(int64) error {
		got, err := writer.TryDo("INCR", "n")
		if err == nil && got.IsError() {
			err = fmt.Errorf("INCR gave %s", got)
		}
		return err
	})
	for _, step := range []struct{ upstream, want string }{
		{upstreamAt(second.Addr), "second"},
		{upstreamAt(first.Addr), "first"},
		{fmt.Sprintf("upstream: {sentinel: {name: main, addresses: ['%s']}}", sentinel.Addr), "second"},
		{upstreamAt(first.Addr), "first"},
	} {
		l.advance()
		d.reload("was reloaded", step.upstream, cacheWith())
		awaitHit(t, c, "GET where", step.want)
	}
	l.stop()
	equal(t, "the writes on both servers", int64(first.Do("INCRBY", "n", "0").Int()+second.Do("INCRBY", "n", "0").Int()), l.rounds[0].Load())
}

func TestAReloadAppliesCredentialsAndKeepsSubscribers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, user := range []string{"old", "new"} {
		server.Do("ACL", "SETUSER", user, "on", ">"+user+"-password", "~*", "allchannels", "+@all")
	}
	as := func(user string) string {
		return upstreamAt(server.Addr, "login-clients: true", "username: "+user, "password: "+user+"-password")
	}
	d := startDaemon(t, as("old"))
	c, subscriber := d.dial(), d.dial("SUBSCRIBE news")
	c.Want("ACL WHOAMI", "old")
	d.reload("was reloaded", as("new"))
	c.Want("ACL WHOAMI", "new")
	c.Want("PUBLISH news hello", "1")
	subscriber.Expect("[message news hello]")
}

func TestAClientsCommandsStayInOrderWhenAReloadChangesItsUser(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user old on >pw ~* +@all", "user new on >pw ~* +@all")
	network := startRelay(t, server.Addr)
	as := func(user string) string {
		return upstreamAt(network.Addr, "login-clients: true", "username: "+user, "password: pw", "timeout: 1m")
	}
	d := startDaemon(t, as("old"))
	c := d.dial("SET k 0")
	old := sharedConnOf(t, network)
	old.Hold()
	c.Send("SET k first", "SET k second")
	awaitHeld(t, old.Requests, "second")

	d.reload("was reloaded", as("new"))
	c.Send("GET k")
	d.dial().Want("GET k", "0") // so the new user's connection is open
	c.ExpectSilence()
	old.Release()
	c.Expect("OK", "OK", "second")
}

func TestAReloadFollowsOtherSentinels(t *testing.T) {
	t.Parallel()
	first, second := redistest.Start(t), redistest.Start(t)
	second.Do("SET", "where", "second")
	watching := func(primary *redistest.Server) string {
		return fmt.Sprintf("upstream: {sentinel: {name: main, addresses: ['%s']}}", redistest.StartSentinel(t, primary).Addr)
	}
	d := startDaemon(t, watching(first))
	c, subscriber := d.dial(), d.dial("SUBSCRIBE news")
	d.reload("was reloaded", watching(first))
	c.Want("PUBLISH news hello", "1")
	subscriber.Expect("[message news hello]")
	d.reload("was reloaded", watching(second))
	becomes(t, c, "GET where", "second")
}

func TestAReloadWithOtherSeedsOfTheSameClusterClosesNothing(t *testing.T) {
	t.Parallel()
	cluster, single := redistest.StartCluster(t, false), redistest.Start(t)
	d := startDaemon(t, upstreamAt(single.Addr), cacheWith())
	c, key := d.dial("PING"), cluster.Tag(2)+"k"
	d.reload("was reloaded", upstreamAt(cluster.Primaries[0].Addr), cacheWith())
	c.Run("SET " + key + " v")
	awaitHit(t, c, "GET "+key, "v")
	subscriber := d.dial("SUBSCRIBE news")
	d.reload("was reloaded", upstreamAt(cluster.Primaries[1].Addr, "seeds: ['"+cluster.Primaries[2].Addr+"']"), cacheWith())
	c.Run("PUBLISH news hello")
	subscriber.Expect("[message news hello]")
	awaitHit(t, c, "GET "+key, "v")
}

func TestReloadOnChangeSeesAConfigMapsSwap(t *testing.T) {
	t.Parallel()
	d, upstream := newUpgradable(t), upstreamAt(redistest.Start(t).Addr)
	for _, mode := range []string{"cache", "bypass"} {
		d.must(os.Mkdir(d.path(mode), 0o700))
		d.write(mode+"/nearside.yaml", upstream, "reload-on-change: true", cacheWith("mode: "+mode))
	}
	d.link("..data", "cache")
	d.link("nearside.yaml", "..data/nearside.yaml")
	d.start()
	c := d.dial()
	c.Want("NEARSIDE CONFIG GET mode", "[mode cache]")
	d.link("..data", "bypass")
	becomes(t, c, "NEARSIDE CONFIG GET mode", "[mode bypass]")
}

func TestANearlyFullTrackingTableIsLogged(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "tracking-table-max-keys 10")
	redistest.Dial(t, server.Addr).Run("HELLO 3", "CLIENT TRACKING ON", "MGET a b c d e f g h")
	d := startDaemon(t, upstreamAt(server.Addr))
	d.dial("PING")
	equal(t, "whether it warns", d.Prints(t, `"keys": 8, "limit": 10`), true)
}
