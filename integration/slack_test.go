package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// ttl-slack on real servers. The simulator has its races, its bounds and its many hosts.

const sessionRule = "rules: [{match: 'sess:*', ttl-slack: 1m}]"

// spares checks a command's reply, and reports whether ttl-slack gave it.
func (p *nearside) spares(c *conn, command, want string) bool {
	p.t.Helper()
	before := p.Status().SlackHits
	c.Want(command, want)
	return p.Status().SlackHits > before
}

// slide reads a key that holds v and pushes its TTL, until that is spared.
func (p *nearside) slide(c *conn, key string) {
	p.t.Helper()
	eventually(p.t, "the EXPIRE of "+key+" is spared", func() bool {
		c.Want("GET "+key, "v")
		return p.spares(c, "EXPIRE "+key+" 1000", "1")
	})
}

func TestSlackSparesEachWayToPushATTL(t *testing.T) {
	server, p := setUp(t, sessionRule)
	c := p.dial()
	at := time.Now().Add(1000 * time.Second)
	for i, form := range []string{
		"EXPIRE # 1000", "pexpire # 1000000", "GETEX # EX 1000", "GETEX # px 1000000",
		fmt.Sprint("EXPIREAT # ", at.Unix()), fmt.Sprint("PEXPIREAT # ", at.UnixMilli()),
		fmt.Sprint("GETEX # EXAT ", at.Unix()), fmt.Sprint("GETEX # PXAT ", at.UnixMilli()),
	} {
		key := fmt.Sprint("sess:", i)
		command := strings.Replace(form, "#", key, 1)
		name := strings.ToLower(strings.Fields(command)[0])
		c.Run("SET " + key + " v EX 500")
		want := "v"
		if name != "getex" {
			want = "1"
			p.warm(c, "GET "+key, "v")
		}
		eventually(t, command+" is spared", func() bool { return p.spares(c, command, want) })

		calls := server.Calls(name)
		for range 20 {
			equal(t, "whether "+command+" is spared", p.spares(c, command, want), true)
		}
		equal(t, "the calls of "+name, server.Calls(name), calls)
	}
}

func TestSlackLeavesAllElseToRedis(t *testing.T) {
	server, p := setUp(t, sessionRule)
	c := p.dial()
	direct := redistest.Dial(t, server.Addr)
	for _, form := range []string{
		"EXPIRE # 1001 NX", "EXPIRE # 1001 XX", "EXPIRE # 1001 GT", "EXPIRE # 1001 LT", "EXPIRE # 1001 more",
		"EXPIRE # 01001", "EXPIRE # +1001", "EXPIRE # 1001.0", "EXPIRE # 9223372036854775807", "EXPIRE #",
		"EXPIRE # 990", "EXPIRE # 1100", "EXPIRE # 0", "EXPIRE # -1", "EXPIREAT # 1001", "PEXPIRE # 100000",
		"GETEX #", "GETEX # PERSIST", "GETEX # EX 0", "GETEX # EX x", "GETEX # KEEPTTL 1001", "PERSIST #",
	} {
		c.Run("SET sess:1 v EX 1000", "SET twin v EX 1000")
		p.slide(c, "sess:1")
		before := p.Status().SlackHits
		got := c.Do(strings.Fields(strings.Replace(form, "#", "sess:1", 1))...)
		want := direct.Do(strings.Fields(strings.Replace(form, "#", "twin", 1))...)
		equal(t, "the reply to "+form, got.String(), want.String())
		equal(t, "the commands spared after "+form, p.Status().SlackHits, before)
	}

	c.Run("SET sess:1 v EX 1000", "SET other v EX 1000", "EXPIRE other 1000")
	p.warm(c, "GET other", "v")
	equal(t, "whether a key without the rule is spared", p.spares(c, "EXPIRE other 1001", "1"), false)
	p.slide(c, "sess:1")
	c.Send("MULTI", "EXPIRE sess:1 1030", "EXEC")
	c.Expect("OK", "QUEUED", "[1]")
	equal(t, "whether the transaction's TTL is set", direct.Do("TTL", "sess:1").Int() > 1000, true)
}

func TestSlackSparesTheSlidesOfAPipeline(t *testing.T) {
	server, p := setUp(t, sessionRule)
	c := p.dial("SET sess:1 v EX 1000", "SET sess:2 v EX 1000")
	p.slide(c, "sess:1")
	p.slide(c, "sess:2")
	calls := server.Calls("expire")
	c.Send("GET uncached", "EXPIRE sess:1 1000")
	c.Expect("nil", "1")
	c.Send("SELECT 0", "GET sess:1", "EXPIRE sess:1 1000", "EXPIRE sess:2 1000", "SET other 1", "SELECT 0")
	c.Expect("OK", "v", "1", "1", "OK", "OK")
	equal(t, "the calls of EXPIRE", server.Calls("expire"), calls)

	c.Send("DEL sess:1", "EXPIRE sess:1 1000")
	c.Expect("1", "0")
}

func TestSlackLetsNoUserWriteAKeyThatItMayOnlyRead(t *testing.T) {
	server, p := setUp(t, sessionRule)
	admin := p.dial("SET sess:mine v EX 1000", "SET sess:other v EX 1000")
	p.slide(admin, "sess:other")

	rules := "~sess:mine %R~sess:other +@all"
	if !redistest.AtLeast(7) {
		rules = "~sess:* +@all -expire" // it has no read-only keys
	}
	redistest.Dial(t, server.Addr).Run("ACL SETUSER ann on >pw " + rules)
	ann := p.dial("AUTH ann pw")
	if redistest.AtLeast(7) {
		p.slide(ann, "sess:mine")
	}
	p.warm(ann, "GET sess:other", "v")
	ann.Want("EXPIRE sess:other 1001", "-NOPERM…")
}

func TestSlackLetsNoUserPastARuleForOneKey(t *testing.T) {
	server, p := setUp(t, sessionRule)
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all", "-expire", "+expire|sess:own")
	c := p.dial("AUTH ann pw", "SET sess:own v EX 990", "SET sess:other v EX 990")
	p.slide(c, "sess:own")
	p.warm(c, "GET sess:other", "v")
	c.Want("EXPIRE sess:other 1000", "-NOPERM…")
}

func TestSlackEndsWhenThePrimaryBecomesAReplica(t *testing.T) {
	server, p := setUp(t, sessionRule)
	c := p.dial("SET sess:1 v EX 1000")
	p.slide(c, "sess:1")
	silent := startRelay(t, server.Addr)
	silent.Partition(true) // so that the server keeps its data
	host, port, _ := strings.Cut(silent.Addr, ":")
	server.Do("REPLICAOF", host, port)
	eventually(t, "EXPIRE is refused", func() bool {
		return c.Do("EXPIRE", "sess:1", "1000").Matches("-READONLY…")
	})
	p.warm(c, "GET sess:1", "v")
	c.Want("EXPIRE sess:1 1000", "-READONLY…")
}

func TestWaitAfterASparedSlideCountsTheWriteThatItRestsOn(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	p := startProxy(t, upstreamAt(primary.Addr), cacheWith(sessionRule))
	writer := p.dial("SET sess:1 v EX 100")
	writer.Want("WAIT 1 5000", "1")
	replica.Signal(syscall.SIGSTOP)
	p.slide(p.dial(), "sess:1")

	c := p.dial()
	equal(t, "whether it is spared", p.spares(c, "EXPIRE sess:1 1000", "1"), true)
	c.Want("WAIT 1 20", "0")
	equal(t, "whether one after WAIT is spared", p.spares(c, "EXPIRE sess:1 1000", "1"), false)
}

func TestSlackSparesSlidesOnEachNodeOfACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith(sessionRule))
	c := p.dial()
	for i := range cluster.Primaries {
		key := cluster.Key(i, "sess:")
		c.Run("SET " + key + " v EX 100")
		p.slide(c, key)
		eventually(t, "a pipelined EXPIRE is spared", func() bool {
			before := p.Status().SlackHits
			c.Send("GET "+key, "EXPIRE "+key+" 1000")
			c.Expect("v", "1")
			return p.Status().SlackHits > before
		})
	}
}

func TestAdviseProposesARuleThatSparesASessionsEXPIRE(t *testing.T) {
	_, p := setUp(t)
	c := p.dial()
	const sessions = 20
	for i := range sessions {
		c.Run(fmt.Sprintf("SET sess:%d v EX 1000", i))
	}
	for i := range 600 {
		c.Run(fmt.Sprint("GET sess:", i%sessions), fmt.Sprintf("EXPIRE sess:%d 1000", i%sessions))
	}
	const rule = `{match: "sess:*", ttl-slack: 50s}`
	contains(t, c.Do("NEARSIDE", "ADVISE").Text(), "only push a TTL", rule)
	equal(t, "the reply", c.Do("NEARSIDE", "CONFIG", "SET", "rules", "["+rule+"]").String(), "OK")
	p.slide(c, "sess:1")
}
