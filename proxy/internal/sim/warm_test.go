package sim

import (
	"fmt"
	"testing"
	"time"
)

// A page stays warm through a pause with no clients, and is warm again soon after a cut.

var objectCachePage = "connect | PING | INFO | " + repeated(20, "GET option#", " | ")

// visit serves the page on a connection of its own, and returns its trips. Of those, one is for PING, one
// for INFO, and after a pause one for the check of the login.
func (f *fixture) visit() float64 {
	f.t.Helper()
	clients := newClientGroup(f, &f.proxy.endpoint)
	trips := clients.run(objectCachePage)
	clients.run("QUIT")
	return trips
}

func TestAPageIsWarmAfterAPauseWithNoClient(t *testing.T) {
	for _, pause := range []time.Duration{2 * time.Second, 12 * time.Second, 35 * time.Second, 4 * time.Minute} {
		f := newFixture(t)
		f.visit()
		f.sleep(pause)
		if trips := f.visit(); trips > 3 {
			f.fatalf("after %v the page waited for %v trips", pause, trips)
		}
	}
}

func TestAPageIsWarmThreeSecondsAfterACut(t *testing.T) {
	f := newFixture(t)
	f.visit()
	f.visit()
	for _, conn := range f.redisConns() {
		conn.Cut(0)
	}
	f.sleep(3 * time.Second)
	misses := f.proxy.real().Status().Misses
	trips := f.visit()
	if missed := f.proxy.real().Status().Misses - misses; trips > 3 || missed > 0 {
		f.fatalf("the page waited for %v trips, with %d misses", trips, missed)
	}
}

func TestAWarmStartTakesTheHottestKeysFirstAtAThousandASecond(t *testing.T) {
	const keys = 2000
	f := newFixture(t)
	c := f.dial()
	for i := range keys {
		c.warm(fmt.Sprint("GET k", i), "nil")
		if i%100 == 0 {
			f.sleep(100 * time.Millisecond)
			c.warm("GET hottest", "nil")
		}
	}
	f.sharedConn().Cut(0)
	cut := f.world.Now()
	readAhead := func() int { return int(f.proxy.real().Status().ReadAhead) }
	f.within(time.Second, func() bool { return readAhead() > 0 })
	f.sleep(time.Millisecond)
	hits := f.hits()
	c.want("GET hottest", "nil")
	if f.hits() == hits {
		f.fatalf("the hottest key was not in the first round")
	}
	for range 40 {
		f.sleep(100 * time.Millisecond)
		if elapsed := f.world.Now() - cut; readAhead() > 100+int(elapsed.Milliseconds()) {
			f.fatalf("%d keys were fetched in %v", readAhead(), elapsed)
		}
	}
	if readAhead() < keys*9/10 {
		f.fatalf("only %d keys were fetched", readAhead())
	}
}

func TestNothingIsFetchedAgainAfterAFlushOrWithoutReadAhead(t *testing.T) {
	for setting, lose := range map[string]func(*fixture){
		"read-ahead: true":  func(f *fixture) { f.runCommand("FLUSHALL") },
		"read-ahead: false": func(f *fixture) { f.sharedConn().Cut(0) },
	} {
		f := newFixture(t, setting)
		f.dial().warm("GET k", "nil")
		f.sleep(time.Second)
		lose(f)
		f.sleep(3 * time.Second)
		if s := f.proxy.real().Status(); s.ReadAhead > 0 || s.CachedKeys > 0 {
			f.fatalf("under %s, %d keys were read ahead and %d are cached", setting, s.ReadAhead, s.CachedKeys)
		}
	}
}

func TestOnlySixteenIdleConnectionsStayOpenAndOnlyWhileTheyHaveEntries(t *testing.T) {
	f := newFixture(t)
	sharedConns := func() int { return f.proxy.real().Status().Nodes[0].Lines }
	for _, user := range []string{"alice", "bob"} {
		for db := range 10 {
			c := f.dial("AUTH "+user+" pw", fmt.Sprint("SELECT ", db))
			c.warm("GET k", "nil")
			c.want("QUIT", "OK")
			f.sleep(10 * time.Millisecond)
		}
	}
	f.sleep(time.Minute)
	if sharedConns() != 16 {
		f.fatalf("%d connections are open", sharedConns())
	}
	misses := f.proxy.real().Status().Misses
	f.dial("AUTH bob pw", "SELECT 9", "PING").want("GET k", "nil")
	if f.proxy.real().Status().Misses > misses {
		f.fatalf("the connection that was used last has closed")
	}
	f.runCommand("FLUSHALL")
	f.sleep(10 * time.Second)
	if sharedConns() != 1 {
		f.fatalf("%d connections are open, and one has a client", sharedConns())
	}
}

func TestAWarmStartOutlastsCLUSTERDOWN(t *testing.T) {
	key := keyOn(1, "k")
	f := newClusterFixture(t)
	c := f.dial("SET " + key + " v")
	c.warm("GET "+key, "v")
	f.sleep(time.Second)
	f.shards[1].ClusterDown = true
	f.sleep(3 * time.Second)
	f.shards[1].ClusterDown = false
	f.sleep(time.Second)
	hits := f.hits()
	c.want("GET "+key, "v")
	if f.hits() == hits {
		f.fatalf("the key was not fetched again")
	}
}
