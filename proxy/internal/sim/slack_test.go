package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// These force the cases of ttl-slack. The checker holds each spared command to its bounds as well.

const slackRule = "rules: [{match: 's*', ttl-slack: 10s}]"

// farFixture has Redis a round trip of 20 ms away.
func farFixture(t *testing.T, proxies int, cache ...string) *fixture {
	s := fixtureSetup(cache...)
	s.Proxies = proxies
	s.RedisLink.Delay = 10 * time.Millisecond
	return newFixtureWith(t, s)
}

// sliding returns a client that has cached the key s, and has had a change of its TTL accepted.
func (f *fixture) sliding(expire string) *testClient {
	f.t.Helper()
	c := f.dial("SET s v EX 100")
	c.warm("GET s", "v")
	c.sent(expire, "1")
	c.warm("GET s", "v")
	return c
}

// spared sends an EXPIRE or the like, which must be answered under ttl-slack.
func (c *testClient) spared(command string) {
	c.fixture.t.Helper()
	before := c.fixture.checker.Spared
	c.want(command, "1")
	if c.fixture.checker.Spared == before {
		c.fixture.fatalf("%s was sent", command)
	}
}

// sent is want for a command that Redis must get.
func (c *testClient) sent(command, want string) {
	c.fixture.t.Helper()
	before := c.fixture.checker.Spared
	c.want(command, want)
	if c.fixture.checker.Spared != before {
		c.fixture.fatalf("%s was not sent", command)
	}
}

func TestASessionTakesNoTripOnOneHostOrMany(t *testing.T) {
	type request func(c *testClient, ttl int64)
	after := func(c *testClient, ttl int64) int64 { return model.UnixMillis(c.fixture.world.Now()) + ttl*1000 }
	stepwise := func(expire func(c *testClient, ttl int64) string) request {
		return func(c *testClient, ttl int64) {
			c.want("GET s", "v")
			c.want(expire(c, ttl), "1")
		}
	}
	requests := map[string]request{
		"EXPIRE":    stepwise(func(_ *testClient, ttl int64) string { return fmt.Sprint("EXPIRE s ", ttl) }),
		"EXPIREAT":  stepwise(func(c *testClient, ttl int64) string { return fmt.Sprint("EXPIREAT s ", after(c, ttl)/1000) }),
		"PEXPIREAT": stepwise(func(c *testClient, ttl int64) string { return fmt.Sprint("PEXPIREAT s ", after(c, ttl)+20) }),
		"GETEX":     func(c *testClient, ttl int64) { c.want(fmt.Sprint("GETEX s EX ", ttl), "v") },
		"EXPIRE first": func(c *testClient, ttl int64) {
			c.want(fmt.Sprint("EXPIRE s ", ttl), "1")
			c.want("GET s", "v")
		},
		"pipelined": func(c *testClient, ttl int64) {
			c.send("SELECT 0", "GET s", fmt.Sprint("PEXPIRE s ", ttl*1000))
			c.expect("OK", "v", "1")
		},
	}
	for name, request := range requests {
		for _, ttl := range []int64{100, 1440} { // below and above max-age
			for _, hosts := range []int{1, 3} {
				t.Run(fmt.Sprintf("%s of %d s on %d", name, ttl, hosts), func(t *testing.T) {
					f := farFixture(t, hosts, slackRule)
					f.runCommand("SET s v EX 50")
					var clients []*testClient
					for _, proxy := range f.proxies {
						clients = append(clients, f.dialAt(&proxy.endpoint))
					}
					for round := range 30 {
						for _, c := range clients {
							began := f.world.Now()
							request(c, ttl)
							if waited := f.world.Now() - began; round >= 4 && waited > time.Millisecond {
								f.fatalf("in round %d a request waited for %v", round, waited)
							}
						}
						// The later pauses outlast an acceptance, and a reading of Redis's clock.
						f.sleep(time.Duration(round*round) * 600 * time.Microsecond)
					}
				})
			}
		}
	}
}

func TestASparedKeyExpiresLessThanTheSlackEarly(t *testing.T) {
	f := newFixture(t, slackRule)
	c := f.sliding("EXPIRE s 100")
	c.spared("EXPIRE s 109")
	c.want("TTL s", "100")
	c.sent("EXPIRE s 111", "1")
	c.want("TTL s", "111")

	c.sent("EXPIRE s 9", "1")
	c.warm("GET s", "v")
	c.sent("EXPIRE s 10", "1") // less than the slack remains
}

func TestATTLIsNeverLeftLongerThanAsked(t *testing.T) {
	for _, ttl := range []int{100_000, 1_000_000} {
		f := farFixture(t, 1, slackRule)
		c := f.sliding(fmt.Sprint("PEXPIRE s ", ttl))
		f.runCommand(fmt.Sprint("PEXPIRE s ", ttl))
		f.sleep(time.Second)
		c.warm("GET s", "v")
		// The entry's expiry is 10 ms below Redis's, and this falls between the two.
		left := new(f.primary.Peek("s")).TTL(f.world.Now())
		c.sent(fmt.Sprint("PEXPIRE s ", left-45), "1")

		c.warm("GET s", "v")
		f.sleep(100 * time.Millisecond)
		left = new(f.primary.Peek("s")).TTL(f.world.Now())
		c.want(fmt.Sprint("PEXPIRE s ", left-5), "1") // the checker fails it if it is spared too soon
	}
}

func TestSlackSparesNothingForAKeyWithoutATTL(t *testing.T) {
	f := newFixture(t, slackRule)
	c := f.sliding("EXPIRE s 100")
	c.warm("GET s2", "nil")
	c.sent("EXPIRE s2 100", "0")
	c.want("SET s v", "OK")
	c.warm("GET s", "v")
	c.sent("EXPIRE s 100", "1")
}

func TestSlackSparesNothingThatCouldNotHit(t *testing.T) {
	for _, consistency := range []string{"strict", "timed"} {
		f := newFixture(t, slackRule, "consistency: "+consistency)
		f.sliding("EXPIRE s 100").sent("EXPIRE s 101", "1")
	}

	f := newFixture(t, slackRule)
	c := f.sliding("EXPIRE s 100")
	c.want("WATCH other", "OK")
	c.sent("EXPIRE s 101", "1")
	c.want("UNWATCH", "OK")
	c.warm("GET s", "v")
	c.spared("EXPIRE s 102")

	// Another connection's reply shows that the key is gone, while its invalidation is held back.
	other := f.dial("AUTH alice pw", "GET other")
	f.sharedConn().In().Hold()
	other.want("DEL s", "1")
	c.send("EXPIRE s 102")
	c.expectSilence()
}

func TestASlideWaitsForItsClientsEarlierCommands(t *testing.T) {
	f := newFixture(t, slackRule)
	c := f.sliding("EXPIRE s 100")
	c.send("GET other", "EXPIRE s 101")
	c.expect("nil", "1")
	if f.checker.Spared != 1 {
		f.fatalf("the EXPIRE was sent")
	}
	c.send("SET s w GET", "EXPIRE s 101", "TTL s")
	c.expect("v", "1", "101")
}

func TestSlackEndsWithTheGrant(t *testing.T) {
	f := newFixture(t, slackRule)
	c := f.sliding("EXPIRE s 100")
	c.spared("EXPIRE s 100")
	c.want("ACL SETUSER default -expire", "OK")
	f.sleep(10 * time.Millisecond)
	c.warm("GET s", "v")
	c.want("EXPIRE s 100", "-NOPERM…")

	f = newFixture(t, slackRule)
	f.runCommand("ACL SETUSER default -acl|getuser")
	c = f.sliding("EXPIRE s 100")
	c.spared("EXPIRE s 100")
	f.runCommand("ACL SETUSER default -expire")
	f.sleep(2 * time.Second)
	c.warm("GET s", "v")
	c.want("EXPIRE s 100", "-NOPERM…")
}

func TestShadowModePredictsWhatSlackWouldSpare(t *testing.T) {
	f := newFixture(t, slackRule, "mode: shadow")
	c := f.dial("SET s v EX 1000", "GET s", "EXPIRE s 1000")
	before := f.proxy.real().Status()
	const requests = 25
	for range requests {
		f.sleep(time.Second)
		c.want("GET s", "v")
		c.sent("EXPIRE s 1000", "1")
	}
	after := f.proxy.real().Status()
	const sentInCacheMode = 2 // one in each ten seconds
	if saved := after.ShadowRoundTrips - before.ShadowRoundTrips; saved != 2*requests-sentInCacheMode {
		f.fatalf("%d of %d round trips are predicted to be saved", saved, 2*requests)
	}
}

func TestASlideThatIsNeverSparedWaitsInVainAtMostOnce(t *testing.T) {
	for _, row := range []struct{ elsewhere, slide, want string }{
		{"DEL s", "GETEX s EX 100", "nil"},
		{"SET s v", "GETEX s EX 100", "v"},
		{"SET s v EX 5", "GETEX s EX 5", "v"},
	} {
		f := farFixture(t, 1, slackRule)
		c := f.dial("PING")
		slow := 0
		for range 12 {
			f.runCommand(row.elsewhere)
			f.sleep(50 * time.Millisecond)
			began := f.world.Now()
			c.want(row.slide, row.want)
			if f.world.Now()-began > 3*f.RedisLink.Delay {
				slow++
			}
		}
		if slow > 1 {
			f.fatalf("after %s, %d took two trips", row.elsewhere, slow)
		}
	}
}

// Redis's acceptance is renewed inside a MULTI, which must not run behind a login that is refused.
func TestARenewalWithARefusedLoginLeavesNoConnectionInsideMULTI(t *testing.T) {
	for offset := range 10 { // the renewal has to come ahead of the poll that shows the change
		f := newFixture(t, slackRule)
		c := f.dial("AUTH alice pw", "SET s v EX 100", "GET s")
		f.sleep(time.Duration(offset) * 100 * time.Millisecond)
		c.want("EXPIRE s 100", "1")
		c.warm("GET s", "v")
		c.spared("EXPIRE s 100")
		f.sleep(990 * time.Millisecond)
		f.runCommand("ACL SETUSER alice off")
		for _, conn := range f.redisConnsExcept(f.sharedConn()) {
			conn.Cut(0)
		}
		before := f.primary.Calls("multi")
		f.sleep(20 * time.Millisecond)
		if f.primary.Calls("multi") > before {
			f.fatalf("MULTI has run for a user who is switched off")
		}
	}
}
