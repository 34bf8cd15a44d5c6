package integration

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// A RESP3 client may read and subscribe on one connection, as StackExchange.Redis does.

func (p *nearside) dialSubscriber(more ...string) *conn {
	p.t.Helper()
	return p.dial(append([]string{"HELLO 3", "CLIENT ID", "SUBSCRIBE news"}, more...)...)
}

func TestASubscribersReadsFillAndHit(t *testing.T) {
	server, p := setUp(t)
	c := p.dialSubscriber()
	c.Want("SET k 1", "OK")
	p.miss(c, "GET k", "1")
	p.hit(c, "GET k", "1")
	c.Want("INCR k", "2")
	p.warm(c, "GET k", "2")

	before := p.Status().Hits
	c.Send("MULTI", "GET k", "EXEC")
	c.Expect("OK", "QUEUED", "[2]")
	equal(t, "the transaction's hits", p.Status().Hits-before, 1)

	server.Do("SET", "k", "3")
	server.Do("PUBLISH", "news", "changed")
	c.Expect("[message news changed]")
	c.Want("GET k", "3")
	p.warm(c, "GET k", "3")

	server.Do("CLIENT", "KILL", "TYPE", "pubsub")
	c.ExpectClosed()
}

func TestASubscriberGetsTheFramesThatRedisSends(t *testing.T) {
	server, p := setUp(t)
	server.Do("CONFIG", "SET", "notify-keyspace-events", "KA")
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~other", "&*", "+@all")
	for _, script := range []string{
		"PUBLISH news a; GET k; SET k 2; GET k; SUBSCRIBE more; GET k; UNSUBSCRIBE more; GET k",
		"GET k; EVAL redis.call('publish','news','a') 0; GET k | MULTI; GET k; PUBLISH news a; EXEC; GET k",
		"SUBSCRIBE __keyspace@0__:k | SET k 2; GET k | GET k; MULTI; INCR k; EXEC; GET k",
		"PSUBSCRIBE *:k | SET k 2; GET k",
		"MULTI | GET k | EXEC | GET k",
		"WATCH k | GET k | SET k 2 | MULTI; GET k; EXEC | GET k",
		"CLIENT TRACKING ON | GET k | SET k 2 | GET k",
		"CLIENT REPLY SKIP; GET k; GET k | CLIENT REPLY OFF; GET k; CLIENT REPLY ON | GET k",
		"AUTH ann pw; GET k | GET k | GET other",
		"SELECT 1; GET k | GET k | SELECT 0 | GET k",
		"RESET; GET none | GET k",
	} {
		play := func(c *conn) (frames []string) {
			for step := range strings.SplitSeq(script, " | ") {
				c.Send(strings.Split(step, "; ")...)
				if !strings.HasPrefix(script, "MULTI") { // which would queue it
					frames = append(frames, framesUntilEcho(c)...)
				} else {
					frames = append(frames, string(c.Next()))
				}
			}
			c.Close()
			return frames
		}
		server.Do("SET", "k", "1")
		direct := redistest.Dial(t, server.Addr)
		direct.Run("HELLO 3", "SUBSCRIBE news")
		want := play(direct)
		eventually(t, "no subscriber is left", func() bool { return server.Do("PUBLISH", "news", "x").Int() == 0 })

		server.Do("SET", "k", "1")
		c := p.dialSubscriber()
		p.warm(c, "GET k", "1")
		equal(t, script, strings.Join(play(c), ""), strings.Join(want, ""))
		eventually(t, "no subscriber is left", func() bool { return server.Do("PUBLISH", "news", "x").Int() == 0 })
	}
}

// framesUntilEcho returns all the frames that are due.
func framesUntilEcho(c *conn) (frames []string) {
	c.Send("ECHO end")
	for frame := c.Next(); frame.String() != "end"; frame = c.Next() {
		frames = append(frames, string(frame))
	}
	return frames
}

func TestAMessageDoesNotOvertakeAnOlderValue(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c := p.dialSubscriber("SET k old")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	c.Send("GET k")
	awaitHeld(t, shared.Replies, "old")

	server.Do("SET", "k", "new")
	server.Do("PUBLISH", "news", "first")
	server.Do("PUBLISH", "news", "second")
	c.ExpectSilence()
	shared.Replies.Release()
	c.Expect("old", "[message news first]", "[message news second]")
	c.Want("GET k", "new")
}

func TestNoValueIsOlderThanAMessageAheadOfIt(t *testing.T) {
	const writes = 150
	d := setUpDistant(t)
	d.outsider.Run("SET k 0")
	c := d.dial("AUTH secret", "HELLO 3", "SUBSCRIBE news")
	d.warm(c, "GET k", "0")

	announced := 0
	for written := 1; written <= writes; written++ {
		d.outsider.Run(numbered("SET k ", written), numbered("PUBLISH news ", written))
		for range 3 {
			c.Send("GET k")
			frame := c.Next()
			for ; frame[0] == '>'; frame = c.Next() {
				announced++
				equal(t, "the next message", frame.Elements()[2].Int(), announced)
			}
			if frame.Int() < announced {
				t.Fatalf("GET gave %v after the message for %d", frame, announced)
			}
		}
	}
}

func TestASubscriberWaitsForNoMoreTripsThanOnRedis(t *testing.T) {
	t.Parallel()
	run, wait := sideBySide(t)
	defer wait()
	for script, want := range map[string]int{
		"GET k; MGET k k":                         0,
		"SET n 1; GET k; GET n":                   1,
		"GET n; SUBSCRIBE a; SET n 1; GET k":      1,
		"GET k; SET n 1; PUBLISH b x; GET n":      1,
		"SUBSCRIBE a; GET n; UNSUBSCRIBE a":       1,
		"GET n; MULTI; INCR n; EXEC; PING; GET k": 1,
	} {
		run(script, func(t *testing.T) {
			d := startDistant(t, longTrip)
			_, s := d.stages(t)
			s.play("HELLO 3; SUBSCRIBE news | GET k")
			atMost(t, "the count of trips", d.medianTrips(s, "out: DEL n | GET k", script), want)
		})
	}
}

func TestASubscriberWhosePasswordHasChangedGoesOnReading(t *testing.T) {
	server, p := setUp(t)
	server.Do("ACL", "SETUSER", "ann", "on", ">old", "~*", "&*", "+@all")
	server.Do("SET", "k", "v")
	c := p.dial("HELLO 3 AUTH ann old", "SUBSCRIBE news")
	server.Do("ACL", "SETUSER", "ann", "resetpass", ">new")
	c.Want("SELECT 1", "OK") // for which no connection is open
	c.Want("GET k", "nil")
	server.Do("PUBLISH", "news", "a")
	c.Expect("[message news a]")
}

func TestASubscriberHitsAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	d := startUpgradable(t, upstreamAt(server.Addr), cacheWith())
	subscriber := d.dial("HELLO 3", "SUBSCRIBE news", "SET k v")
	capable := d.dial()
	redirects := !capable.Do("CLIENT", "CAPA", "redirect").IsError()
	d.dial("PING")
	d.upgrade()
	awaitHit(t, subscriber, "GET k", "v")
	awaitHit(t, capable, "GET k", "v")
	server.Do("PUBLISH", "news", "a")
	subscriber.Expect("[message news a]")

	demote(t, server)
	capable.Want("SET k w", refusalOfAWrite(redirects))
}

func TestAClustersSubscriberHits(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	key := cluster.Key(1, "k")
	c := p.dialSubscriber("SET " + key + " 1")
	publish, channel, word := "PUBLISH", "news", "message"
	if redistest.AtLeast(7) {
		publish, channel, word = "SPUBLISH", cluster.Key(2, "c"), "smessage"
		c.Run("SSUBSCRIBE " + channel)
	}
	c.Do("CLIENT", "CAPA", "redirect")
	p.warm(c, "GET "+key, "1")
	p.dial("SET "+key+" 2", publish+" "+channel+" a")
	c.Expect("[" + word + " " + channel + " a]")
	p.warm(c, "GET "+key, "2")
}
