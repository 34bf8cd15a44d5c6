package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// waitsFor sends the steps of a script one after the other, each a pipeline with ";" between its commands
// and the number in place of "#". It returns how often the client waited for Redis, or in shadow mode would have.
func (p *nearside) waitsFor(c *conn, script string, number int) int {
	p.t.Helper()
	waits := func() int {
		s := p.Status()
		return int(s.RoundTrips - s.SavedRoundTrips - s.ShadowRoundTrips + s.AddedRoundTrips)
	}
	before := waits()
	for step := range strings.SplitSeq(strings.ReplaceAll(script, "#", numbered("", number)), " | ") {
		commands := strings.Split(step, "; ")
		c.Send(commands...)
		for _, command := range commands {
			if got := c.Next(); got.IsError() {
				p.t.Fatalf("%s: %v", command, got)
			}
		}
	}
	return waits() - before
}

// learn plays a script with the numbers from 0 on, for long enough that the proxy has learnt it.
func (p *nearside) learn(c *conn, script string) {
	p.t.Helper()
	for i := range learningRounds {
		p.waitsFor(c, script, i)
	}
}

const learningRounds = 12

func TestOnlyTheReadsThatNothingPredictsWaitForRedis(t *testing.T) {
	t.Parallel()
	cases := []struct {
		name, script  string
		want, without int
	}{
		// A hash whose fields may expire is stored a trip after its reply, which the PING leaves time for.
		{"a hash", "PING | HGETALL cart | HSET cart item #", 2, 3},
		{"a session with its own EXPIRE", "GET session | SET session # | EXPIRE session 100", 2, 3},
		{"the same in a pipeline", "GET session | SET session #; EXPIRE session 100", 1, 2},
		{"Gitea's session", "EXISTS 9f86d081884c7d65 | GET 9f86d081884c7d65 | SET 9f86d081884c7d65 # EX 100", 1, 3},
		{"a miss and its SETEX", "GET page:# | SETEX page:# 100 v | GET page:#", 2, 3},
		{"related keys", "GET post:# | GET post_meta:# | MGET tags/# | HGET post:#:stats views", 1, 4},
		{"related keys behind a version", "GET :1:user:name# | GET :1:profile:name#", 1, 2},
		{"a rate limiter's transaction", "MULTI; GET limit; PTTL limit; EXEC", 0, 0},
	}
	for _, mode := range []string{"cache", "shadow"} {
		server := redistest.Start(t)
		for _, c := range cases {
			for setting, want := range map[string]int{"true": c.want, "false": c.without} {
				t.Run(fmt.Sprintf("%s/%s/%s", mode, c.name, setting), func(t *testing.T) {
					server.Do("SET", "limit", "1", "EX", "100")
					p := startProxy(t, upstreamAt(server.Addr), cacheWith("mode: "+mode, "read-ahead: "+setting))
					client := p.dial()
					p.learn(client, c.script)
					// A TTL is answered only from a fill that came back quickly, so a busy machine needs more rounds.
					round := learningRounds
					eventually(t, fmt.Sprint("a request waits ", want, " times"), func() bool {
						round++
						got := p.waitsFor(client, c.script, round)
						if got > want && strings.Contains(c.script, "PTTL") {
							client.Run("NEARSIDE FLUSH")
							p.learn(client, c.script)
							return false
						}
						equal(t, "the number of waits", got, want)
						return true
					})
					s := p.Status()
					equal(t, "whether keys were read ahead", s.ReadAhead > 0, want < c.without)
					equal(t, "whether those were used", s.ReadAheadUsed > 0, want < c.without)
					equal(t, "the number of mismatches", s.Mismatches, 0)
				})
			}
		}
	}
}

func TestAKeyThatIsReadAheadHasItsOwnValueAndFollowsItsChanges(t *testing.T) {
	server, p := setUp(t)
	c := p.dial()
	p.learn(c, "GET post:# | GET meta:#")
	server.Do("MSET", "post:99", "text", "meta:99", "old")
	p.miss(c, "GET post:99", "text")
	p.hit(c, "GET meta:99", "old")

	c.Run("GET post:100")
	server.Do("SET", "meta:100", "new")
	c.Run("PING")
	c.Want("GET meta:100", "new")
}

func TestWhatOneUserHasTaughtIsNotReadForAnother(t *testing.T) {
	server, p := setUp(t)
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~post:*", "+@all")
	p.learn(p.dial(), "GET post:# | GET meta:#")
	before := p.Status().ReadAhead
	p.miss(p.dial("AUTH ann pw"), "GET post:99", "nil")
	p.miss(p.dial("SELECT 1"), "GET post:99", "nil")
	equal(t, "the number of keys read ahead", p.Status().ReadAhead, before)
}

func TestAPatternStopsAtTheFirstKeyThatItsUserMayNotRead(t *testing.T) {
	server, p := setUp(t)
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~post:*", "~meta:?", "~meta:??", "+@all")
	c := p.dial("AUTH ann pw")
	p.learn(c, "GET post:# | GET meta:#")
	before := p.Status().ReadAhead
	for i := range 10 {
		c.Want(numbered("GET post:", 100+i), "nil")
	}
	equal(t, "the number of keys read ahead", p.Status().ReadAhead, before+1)
	c.Want("GET meta:100", "-NOPERM…")
}

func TestRelatedKeysAreReadAheadOnTheirOwnNodes(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	c := p.dial()
	for i := range 40 {
		c.Run(numbered("SET post:", i)+" text", numbered("SET meta:", i)+" "+numbered("m", i))
	}
	p.learn(c, "GET post:# | GET meta:#")
	redirects := func() (all string) {
		for _, node := range cluster.Primaries {
			all += node.Do("INFO", "errorstats").Info("errorstat_MOVED") + " "
		}
		return all
	}
	before := redirects()
	for i := 20; i < 40; i++ {
		p.miss(c, numbered("GET post:", i), "text")
		p.hit(c, numbered("GET meta:", i), numbered("m", i))
	}
	equal(t, "the nodes' counts of redirects", redirects(), before)
}

func TestAPageWithHashedKeysComesBackInOneTrip(t *testing.T) {
	const pages, keys = 8, 20
	_, p := setUp(t)
	random := rand.New(rand.NewPCG(1, 2))
	var scripts []string
	for range pages {
		var reads []string
		for range keys {
			reads = append(reads, fmt.Sprintf("GET fragment:%016x", random.Uint64()))
		}
		scripts = append(scripts, strings.Join(reads, " | "))
	}
	p.dial("PING")
	for _, script := range scripts {
		equal(t, "the waits for a new page", p.waitsFor(p.dial(), script, 0), keys)
	}
	p.dial("NEARSIDE FLUSH")
	for i, script := range scripts {
		waits := p.waitsFor(p.dial(), script, 0)
		if i >= pages/2 {
			equal(t, "the waits for a page that has been seen", waits, 1)
		}
	}
	s := p.Status()
	equal(t, "the number of keys used", s.ReadAheadUsed, s.ReadAhead)
}

func TestWhereNothingCanBePredictedRedisHasUnderFivePercentMoreToDo(t *testing.T) {
	t.Parallel()
	commandsFor := func(t *testing.T, writeShare, keys int, settings ...string) int {
		server := redistest.Start(t)
		c := startProxy(t, upstreamAt(server.Addr), cacheWith(append(settings, "self-check: 0")...)).dial()
		random := rand.New(rand.NewPCG(3, 4))
		for range 2000 {
			key := numbered([]string{"user:", "post:", "cart:"}[random.IntN(3)], random.IntN(keys))
			if random.IntN(100) < writeShare {
				c.Run("SET " + key + " v")
			} else {
				c.Run("GET " + key)
			}
		}
		return server.Calls("get") + server.Calls("pttl") + server.Calls("set")
	}
	for _, c := range []struct {
		name             string
		writeShare, keys int
		maxMemory        string
	}{
		{"reads of many keys", 0, 100_000, "256mb"},
		{"reads of more keys than fit", 0, 300, "16kb"},
		{"as many writes as reads", 50, 30, "256mb"},
		{"a write for four reads", 20, 30, "256mb"},
	} {
		t.Run(c.name, func(t *testing.T) {
			without := commandsFor(t, c.writeShare, c.keys, "maxmemory: "+c.maxMemory, "read-ahead: false")
			atMost(t, "the number of commands", commandsFor(t, c.writeShare, c.keys, "maxmemory: "+c.maxMemory), without*105/100)
		})
	}
}

func TestLargeValuesAreNotReadAhead(t *testing.T) {
	server, p := setUp(t)
	for i := range learningRounds + 1 {
		server.Do("SETRANGE", numbered("image:", i), "300000", "x")
	}
	c := p.dial()
	p.learn(c, "GET post:# | GET meta:# | GET image:#")
	equal(t, "the number of waits", p.waitsFor(c, "GET post:# | GET meta:# | GET image:#", learningRounds), 2)
	s := p.Status()
	equal(t, "the number of keys used", s.ReadAheadUsed, s.ReadAhead)
}

func TestACollectionThatIsOnlyWrittenIsNotReadAhead(t *testing.T) {
	server, p := setUp(t)
	c := p.dial()
	for range 2 {
		p.learn(c, "GET cart:# | DEL cart:# | APPEND cart:# item | GET cart:#")
	}
	before := server.Calls("get")
	c.Run("APPEND cart:99 item", "PING")
	equal(t, "the number of GETs of the key that was never read", server.Calls("get")-before, 0)
	equal(t, "the waits for one that was", p.waitsFor(c, "DEL cart:# | APPEND cart:# item | GET cart:#", 1), 2)
}

func TestARelatedKeyOverRedissOutputLimitClosesTheSharedConnectionOnlyOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "client-output-buffer-limit normal 8mb 0 0")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	c := p.dial()
	p.learn(c, "GET post:# | GET meta:#")
	for i := 100; i < 104; i++ {
		server.Do("SETRANGE", numbered("meta:", i), "12000000", "x")
		c.Want(numbered("GET post:", i), "nil")
		p.learn(c, fmt.Sprintf("GET post:%d# | GET meta:%[1]d#", i))
	}
	lost := p.logs.FilterMessageSnippet("a shared connection closed").Len()
	delivered := redisStat(t, redistest.Dial(t, server.Addr), "total_net_output_bytes") / 12e6 // Valkey 9.1 lets such a reply pass
	equal(t, "the number of large replies that closed a connection or came through", lost+delivered, 1)
}
