package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

func slotOf(key string) int { return hashslot.Of([]byte(key)) }

func TestAScriptsOwnErrorIsNoRedirect(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	stranger := startRelay(t, redistest.Start(t).Addr)
	key, c := cluster.Tag(0), p.dial()
	const script = "redis.call('INCR', ARGV[1]) return redis.error_reply(ARGV[2])"
	check := func(node *redistest.Server, keys ...string) {
		t.Helper()
		for _, text := range []string{
			fmt.Sprint("MOVED ", slotOf(key), " ", stranger.Addr), fmt.Sprint("ASK ", slotOf(key), " ", stranger.Addr),
			"TRYAGAIN Multiple keys request during rehashing of slot",
		} {
			c.Run("SET " + key + " 0")
			args := append(append([]string{"EVAL", script, numbered("", len(keys))}, keys...), key, text)
			equal(t, "the reply", c.Do(args...).String(), "-"+text)
			direct := redistest.Dial(t, node.Addr)
			direct.Run("ASKING")
			direct.Want("GET "+key, "1")
		}
	}
	check(cluster.Primaries[0])
	check(cluster.Primaries[0], key)
	redistest.BeginMigration(slotOf(key), cluster.Primaries[0], cluster.Primaries[1]).MoveKey()
	check(cluster.Primaries[1], key)
	equal(t, "the dials to the address that the script named", stranger.Dials(), 0)
}

// Once the script has deleted its key, Redis really does redirect that key.
func TestAScriptThatForgesTheRedirectOfItsMovingSlotRunsOnce(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	tag, from, to := cluster.Tag(0), cluster.Primaries[0], cluster.Primaries[1]
	p.dial("ACL SETUSER ann on >pw ~* &* +@all -exists")
	const script = "redis.call('DEL', KEYS[1]) redis.call('PUBLISH', 'runs', 'x') return redis.error_reply(ARGV[1])"
	logins := [][]string{nil, {"AUTH ann pw"}, {"CLIENT ID", "WAIT 0 0"}}
	for i := range logins {
		from.Do("SET", numbered(tag, i), "v")
	}
	redistest.BeginMigration(slotOf(tag), from, to)
	redirect := fmt.Sprint("ASK ", slotOf(tag), " ", to.Addr)
	for i, login := range logins {
		equal(t, "the reply", p.dial(login...).Do("EVAL", script, "1", numbered(tag, i), redirect).String(), "-"+redirect)
		equal(t, "the runs", from.Calls("publish")+to.Calls("publish"), i+1)
	}
}

func TestScriptsFollowAMovingSlotInOrderWithNoFurtherGrant(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	tag, from, to := cluster.Tag(0), cluster.Primaries[0], cluster.Primaries[1]
	a, b := tag+"a", tag+"b"
	admin := p.dial("MSET "+a+" 0 "+b+" 0", "ACL SETUSER ann on >pw ~* +@all -exists -multi")
	sha := admin.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").Text()
	c := p.dial("AUTH ann pw")
	migration := redistest.BeginMigration(slotOf(tag), from, to)
	migration.MoveKey()
	for _, key := range []string{a, b} {
		c.Send("EVALSHA "+sha+" 1 "+key, "INCR "+key, "EVALSHA "+sha+" 1 "+key, "GET "+key)
		c.Expect("1", "2", "3", "3")
	}
	c.Send("EVALSHA "+sha+" 2 "+a+" "+b, "INCR "+a) // the first is told to try again
	c.ExpectSilence()
	migration.Finish()
	c.Expect("4", "5")
	redistest.BeginMigration(slotOf(tag), to, from).Finish()
	c.SendBytes(append(resp.Command("EVAL", "return redis.call('INCR', KEYS[1])", "1", a), redistest.Requests("EVALSHA "+sha+" 1 "+a, "INCR "+a)...))
	c.Expect("6", "7", "8")
}

func TestRepliesCannotBeTurnedOffOnACluster(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	key := cluster.Tag(1)
	c := p.dial()
	c.Send("CLIENT REPLY OFF", "INCR "+key, "CLIENT REPLY ON", "client reply skip", "INCR "+key)
	c.Expect("-ERR nearside: on a Cluster, CLIENT REPLY…", "1", "OK", "-ERR nearside: on a Cluster, CLIENT REPLY…", "2")
}

func TestWatchesOnBothSidesOfAMovingSlotAbortTheTransaction(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	tag := cluster.Tag(0)
	stays, moved := tag+"stays", tag+"moved"
	c, other := p.dial("SET "+stays+" 0"), p.dial()
	migration := redistest.BeginMigration(slotOf(tag), cluster.Primaries[0], cluster.Primaries[1])
	for _, keys := range [][2]string{{stays, moved}, {moved, stays}} {
		c.Run("WATCH "+keys[0], "WATCH "+keys[1])
		other.Run("INCR " + keys[1])
		c.Send("MULTI", "INCR "+keys[0], "EXEC")
		c.Expect("OK", "QUEUED", "nil")
		other.Run("INCR "+stays, "INCR "+moved) // no watch is left to notice
		for _, key := range keys {
			c.Send("MULTI", "SET "+key+" 0", "EXEC")
			c.Expect("OK", "QUEUED", "[OK]")
		}
	}
	c.Send("WATCH "+stays, "WATCH "+moved, "MULTI", "MSET "+stays+" 1 "+moved+" 1", "EXEC")
	c.Expect("OK", "OK", "OK", "QUEUED", "nil")
	migration.Finish()
	p.warm(c, "GET "+stays, "0")
	c.Send("WATCH "+stays, "WATCH "+moved, "MULTI", "INCR "+stays, "EXEC")
	c.Expect("OK", "OK", "OK", "QUEUED", "[1]")
}

func TestOneUsersRefusedCommandInfoCostsOthersNothing(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false, "rename-command STRLEN UNLISTED")
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith())
	first, cached, key := cluster.Primaries[0], cluster.Tag(0), cluster.Tag(2)
	c := p.dial("ACL SETUSER ann on >pw ~* +@all -command", "SET "+key+" abc", "SET "+cached+" v")
	ann, unlisted := p.dial("AUTH ann pw"), "UNLISTED "+key
	errorsOf := func(code string) (count int) {
		_, _ = fmt.Sscanf(first.Do("INFO", "errorstats").Info("errorstat_"+code), "count=%d", &count)
		return count
	}
	p.warm(c, "GET "+cached, "v")
	const repeats = 20
	flushes, redirects := p.Status().Flushes, errorsOf("MOVED")
	for range repeats {
		ann.Want(unlisted, "3")
	}
	atMost(t, "the number of refused questions", errorsOf("NOPERM"), repeats/2)
	equal(t, "the flushes", p.Status().Flushes, flushes)
	p.warm(c, "GET "+cached, "v")
	c.Want(unlisted, "3")
	ann.Want(unlisted, "3")
	equal(t, "the number of redirects", errorsOf("MOVED")-redirects, repeats)
}

func TestACommandThatBlocksBetweenRedirectsFollowsThemAll(t *testing.T) {
	t.Parallel()
	const timeout = 500 * time.Millisecond
	cluster := redistest.StartCluster(t, false)
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr, "timeout: "+timeout.String()), cacheWith())
	key, nodes, c := cluster.Tag(0), cluster.Primaries, p.dial()
	c.Send("BLPOP " + key + " 0")
	awaitBlocked(t, nodes[0], "1")
	redistest.BeginMigration(slotOf(key), nodes[0], nodes[1]).Finish()
	awaitBlocked(t, nodes[1], "1")
	time.Sleep(timeout)
	redistest.BeginMigration(slotOf(key), nodes[1], nodes[2]).Finish()
	awaitBlocked(t, nodes[2], "1")
	nodes[2].Do("RPUSH", key, "job")
	c.Expect("[" + key + " job]")
}

func TestARedirectThatNeverEndsIsPassedOn(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr, "timeout: 500ms"), cacheWith())
	tag := cluster.Tag(0)
	c, scripter := p.dial("SET "+tag+"stays 0"), p.dial()
	redistest.BeginMigration(slotOf(tag), cluster.Primaries[0], cluster.Primaries[1])
	c.Send("MSET " + tag + "stays 1 " + tag + "moved 1")
	scripter.Send("EVAL return(1) 2 " + tag + "stays " + tag + "moved")
	for _, got := range []reply{c.Next(), scripter.Next()} {
		if r := resp.Reply(got); !r.HasCode("TRYAGAIN") && !r.HasCode("ASK") { // Redis 6.2 says them in turn
			t.Errorf("the reply is %v, want a redirect", got)
		}
	}
}
