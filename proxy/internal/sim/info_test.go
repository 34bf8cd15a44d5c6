package sim

import (
	"testing"
	"time"
)

const localInfo = "answer-locally: [handshakes, ping, info]"

// isAnsweredLocally sends a command, and reports whether its reply has come without a trip to Redis.
func (c *testClient) isAnsweredLocally(command string) bool {
	c.fixture.t.Helper()
	sent := c.fixture.world.Now()
	c.send(command)
	c.next()
	return c.fixture.world.Now()-sent < c.fixture.RedisLink.Delay
}

// warmInfo repeats INFO until the proxy answers it.
func (c *testClient) warmInfo() {
	c.fixture.t.Helper()
	for range 5 {
		isLocal := c.isAnsweredLocally("INFO")
		if isLocal {
			return
		}
		c.fixture.sleep(time.Millisecond)
	}
	c.fixture.fatalf("INFO is never answered locally")
}

func TestAWarmPageWithPingAndInfoWaitsForNoTrip(t *testing.T) {
	const page = opening + " | PING | INFO | GET option1 | GET option2"
	for _, pause := range []time.Duration{37 * time.Millisecond, 4 * time.Second} {
		f := newFixture(t, localInfo)
		clients := newClientGroup(f, &f.proxy.endpoint)
		for try := range 10 {
			f.sleep(pause)
			if trips := clients.run(page); try >= 3 && trips != 0 {
				f.fatalf("%v after the last, page %d waited for %v trips", pause, try, trips)
			}
		}
	}
}

func TestInfoIsNeverOlderThanMaxStaleness(t *testing.T) {
	f := newFixture(t, localInfo, "max-staleness: 200ms")
	c := f.dial()
	c.warmInfo()
	for _, conn := range f.redisConns() {
		conn.In().Hold()
	}
	f.sleep(200 * time.Millisecond)
	c.send("INFO")
	c.expectSilence()
}

func TestInfoEndsWithItsGrant(t *testing.T) {
	f := newFixture(t, localInfo)
	c := f.dial("AUTH alice pw")
	c.warmInfo()
	f.dial("ACL SETUSER alice -info")
	c.want("INFO", "-NOPERM…")

	f = newFixture(t, localInfo)
	c = f.dial("AUTH alice pw")
	c.warmInfo()
	f.runCommand("ACL SETUSER alice -info")
	f.sleep(time.Second)
	c.want("INFO", "-NOPERM…")
}

func TestShadowModePredictsALocalInfo(t *testing.T) {
	f := newFixture(t, localInfo, "mode: shadow")
	c := f.dial("INFO", "INFO")
	f.sleep(time.Millisecond)
	before := f.proxy.real().Status().ShadowRoundTrips
	isLocal := c.isAnsweredLocally("INFO")
	if predicted := f.proxy.real().Status().ShadowRoundTrips - before; isLocal || predicted != 1 {
		f.fatalf("answered locally: %v; %d trips are predicted to be saved", isLocal, predicted)
	}
}
