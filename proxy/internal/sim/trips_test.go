package sim

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// Promise 8: a request waits for no more network trips than it would on Redis directly.
//
// These are the rows of the tests of the same names in integration. The clock is virtual,
// so every try must have exactly its count, in which one way is half a trip. Where the
// model lacks a command, another of the same route stands in: EVAL for EVALSHA, ROLE for
// PUBSUB NUMSUB, CLIENT SETNAME for CLIENT SETINFO, and writes of strings for those of
// hashes and sorted sets. Celery's PUBLISH follows its transaction in the same pipeline,
// since the checker does not see a message inside one. Nothing has WAIT's route, so that
// is left to real servers.

const (
	eval       = "EVAL " + model.Script + " 0 "
	celeryTask = "worker: BLPOP celery 0 & | results: SUBSCRIBE meta | RPUSH celery task | worker: < | " +
		"acks: MULTI; SET index tag; SET unacked task; EXEC | backend: GET meta | " +
		"backend: MULTI; SETEX meta 86400 done; EXEC; PUBLISH meta done | " +
		"acks: MULTI; DEL index; DEL unacked; EXEC | " +
		"results: < | GET meta | results: UNSUBSCRIBE meta"
	opening    = "connect | AUTH alice pw | SELECT 2"
	phpSession = opening + " | GET session | SELECT 2 | EXPIRE session 1440 | SELECT 2"
)

// tripRow is some steps, as clientGroup.run takes them, with the round trips that they are to wait for.
type tripRow struct {
	name   string
	before string // steps that run ahead of each try, and are not counted
	steps  string

	// The trips on Redis directly, through a proxy that caches, and through one in shadow mode.
	direct, cached, shadowed float64
}

func TestNoRequestWaitsForMoreTripsThanOnRedis(t *testing.T) {
	// The bystander's hits are in another database, so their shared connection has to be kept in order.
	// It reads twice, since that connection may have to catch up on its first read.
	const bystander = " | bystander: GET unrelated | bystander: GET unrelated"
	for _, row := range []tripRow{
		{"SET", "", "SET k v", 1, 1, 1},
		{"EVAL", "", eval + "SET k v", 1, 1, 1},
		{"another user's writes", "AUTH bob pw", "SET k v | " + eval + "SET k v", 2, 2, 2},
		{"a whole transaction", "", "MULTI; INCR n; EXEC", 1, 1, 1},
		{"a transaction in steps", "", "WATCH n | GET n | MULTI | INCR n | EXEC", 5, 5, 5},
		{"a new client's transaction", "", opening + " | MULTI; INCR n; EXEC", 4, 2, 3},
		{"the same, a trip after its login", opening + " | other: PING", "MULTI; INCR n; EXEC", 1, 1, 1},
		{"a new client's read", "", opening + " | PING", 4, 1, 3},
		{"a waiting job", "out: RPUSH jobs a", "BLPOP jobs 0", 1, 1, 1},
		{"a wake-up", "", "BLPOP jobs 0 & | blocked | out: RPUSH jobs a | <", 1, 1, 1},
		{"a message", "SUBSCRIBE news", "out: PUBLISH news a | <", 0.5, 0.5, 0.5},
		{"a new client's INFO", "", "connect | AUTH bob pw | INFO server", 3, 2, 2},
		{"a new client's ROLE", "", "connect | AUTH alice pw | ROLE", 3, 2, 2},
		{"INFO", "connect | AUTH bob pw | PING", "INFO server", 1, 1, 1},
		{"ROLE", "connect | AUTH alice pw | PING", "ROLE", 1, 1, 1},
		{"a handshake", "", "connect | AUTH alice pw; CLIENT SETNAME a; SELECT 2; CLIENT SETNAME b", 2, 0, 1},
		{"a Celery task", "", celeryTask, 8, 6, 8},
	} {
		row.before += bystander
		row.check(t, "bystander: SELECT 1")
	}
}

func TestHitsStayImmediateBesideABusyQueue(t *testing.T) {
	reads := " | " + repeated(20, "reader: GET k", " | ")
	for _, step := range []string{
		"RPUSH jobs a", "MULTI; RPUSH jobs a; EXEC", "BLPOP jobs 0", "WATCH jobs", "UNWATCH",
	} {
		row := tripRow{step, "out: RPUSH jobs a" + reads, step + reads, 21, 1, 21}
		row.check(t, "reader: SELECT 1")
	}
}

// These clients write the moment that they have logged in, and so wait a trip for the login's check.
func TestApplicationsWaitForTheFewestTrips(t *testing.T) {
	for _, row := range []tripRow{
		{"PHP sessions", "", phpSession, 7, 2, 6},
		{"PHP sessions with locking", "", phpSession + " | SET lock me NX PX 30000 | " + eval + "DEL lock", 9, 4, 8},
		{"an object cache", "", opening + " | PING | INFO server | " + repeated(20, "GET option#", " | "), 25, 2, 24},
		{"Laravel", "", opening + " | cache: connect | cache: AUTH alice pw | cache: SELECT 3 | GET session | " +
			repeated(5, "cache: GET page#", " | ") + " | SETEX session 7200 data", 13, 2, 11},
		{"Django", "", "connect | AUTH alice pw | CLIENT SETNAME a | CLIENT SETNAME b | SELECT 2 | " +
			"GET session | MGET a b | EXISTS c", 8, 0, 7},
		{"a pipeline of reads", "SELECT 2", "MULTI; " + repeated(5, "GET k#", "; ") + "; EXEC", 1, 0, 1},
		{"a pool that checks with ECHO", "SELECT 2", "ECHO alive | GET session", 2, 0, 2},
		// By the second PING, the invalidation has come and the key has been read again.
		{"a hot key that another host changed",
			"SELECT 2 | " + repeated(20, "GET hot", "; ") + " | out: INCR hot | PING | PING",
			"GET hot", 1, 0, 1},
	} {
		row.check(t, "out: SELECT 2 | out: SET session data")
	}
}

func TestAStepByStepEXECTakesOneTripBesideSteadyHits(t *testing.T) {
	f := newFixture(t)
	reader := f.dial("SET k v")
	writer := f.dial()
	for range 50 {
		reader.warm("GET k", "v")
		writer.want("MULTI", "OK")
		writer.want("SET other 1", "QUEUED")
		sent := f.world.Now()
		writer.want("EXEC", "[OK]")
		if trips := float64(f.world.Now()-sent) / float64(2*f.RedisLink.Delay); trips > 1.25 {
			f.fatalf("EXEC waited for %.2f trips", trips)
		}
	}
}

// check runs the row on Redis directly, and through a proxy in each mode. The set-up is steps that run once.
func (row tripRow) check(t *testing.T, setUp string) {
	t.Run(row.name+"/direct", func(t *testing.T) {
		f := newFixture(t)
		newClientGroup(f, f.direct).wantTrips(setUp, row, row.direct)
	})
	t.Run(row.name+"/cache", func(t *testing.T) {
		f := newFixture(t)
		newClientGroup(f, &f.proxy.endpoint).wantTrips(setUp, row, row.cached)
		if f.hits() == 0 {
			f.fatalf("nothing was cached")
		}
	})
	t.Run(row.name+"/shadow", func(t *testing.T) {
		f := newFixture(t, "mode: shadow")
		newClientGroup(f, &f.proxy.endpoint).wantTrips(setUp, row, row.shadowed)
	})
}

// wantTrips holds every try of the steady state to a count.
func (g *clientGroup) wantTrips(setUp string, row tripRow, want float64) {
	g.fixture.t.Helper()
	const (
		// The first tries dial connections, fill the cache and learn which refills pay.
		coldTries = 4
		// The tries span several rounds of heartbeats and login checks.
		tries = 40
		pause = 37 * time.Millisecond
	)
	// A login check borrows a pooled connection. Without a second one, a request that came
	// at that moment would find the pool empty, which promise 8 excepts.
	for _, user := range []string{"alice", "bob"} {
		login := "AUTH " + user + " pw"
		g.run("a: " + login + " | b: " + login + " | a: WATCH k | b: WATCH k | a: UNWATCH | b: UNWATCH")
	}
	g.run(setUp)
	for try := range coldTries + tries {
		g.fixture.sleep(pause)
		g.run(row.before)
		got := g.run(row.steps)
		if try >= coldTries && got != want {
			g.fixture.fatalf("try %d waited for %v trips, want %v", try, got, want)
		}
	}
}

// repeated is a step n times over, with its number in place of "#".
func repeated(n int, step, separator string) string {
	steps := make([]string, n)
	for i := range steps {
		steps[i] = strings.ReplaceAll(step, "#", fmt.Sprint(i))
	}
	return strings.Join(steps, separator)
}

// secondTrip matches the pipelines that may take two trips: those that change connections midway, and a
// subscriber's, whose replies wait as a steady stream of messages does.
var secondTrip = regexp.MustCompile(
	`^\[\[(SELECT D\] \[SET|AUTH alice wrong|MULTI\] \[SET K V\] \[DISCARD|(UN)?SUBSCRIBE)`,
)

// On Redis itself, each pipeline of the random workload takes one trip.
func TestNoKindOfRequestWaitsForASecondTrip(t *testing.T) {
	for _, databases := range []int{1, 2} {
		sc := plainScenario(1)
		sc.Operations = 60_000
		sc.Clients = 6
		sc.Keys = 16
		sc.Databases = databases
		sc.Users = databases
		sc.WriteShare = 0.3
		sc.Features = expiry | transactions | queues | messages | logins | scripts | habits | oneServer
		waits := measureWaits(t, sc)
		for _, kind := range slices.Sorted(maps.Keys(waits)) {
			sorted := slices.Sorted(slices.Values(waits[kind]))
			trips := float64(sorted[len(sorted)/2]) / float64(2*sc.RedisLink.Delay)
			most := 1.25
			if secondTrip.MatchString(kind) {
				most++
			}
			if len(sorted) >= 10 && trips > most {
				t.Errorf("with %d databases and users, the median %s waits for %.2f trips", databases, kind, trips)
			}
		}
	}
}

// measureWaits runs a scenario, and returns how long its clients waited for each kind of pipeline.
func measureWaits(t *testing.T, sc Scenario) map[string][]time.Duration {
	t.Helper()
	r := newRandomRun(sc, startRealProxy)
	for db := range sc.Databases { // each gets a full queue, so that no BLPOP blocks
		r.runCommand("RPUSH q" + strings.Repeat(" job", 2000))
		r.runCommand(fmt.Sprint("SWAPDB 0 ", sc.Databases-1-db))
	}
	waits := map[string][]time.Duration{}
	r.workload.onAnswered = func(from *template, step int, waited time.Duration) {
		kind := fmt.Sprintf("%v, in %q", from.steps[step], from.text)
		waits[kind] = append(waits[kind], waited)
	}
	outcome := r.run()
	if outcome.Violation != nil || outcome.Hits < outcome.Operations/4 {
		t.Fatalf("%d hits in %d operations, and %v", outcome.Hits, outcome.Operations, outcome.Violation)
	}
	return waits
}

func TestASubscriberThatDoesNotWaitForRepliesTakesOneTripForEach(t *testing.T) {
	const requests = 300
	f := farFixture(t, 1)
	c := f.dial("HELLO 3", "SET k first", "SUBSCRIBE news")
	var sent []time.Duration
	var waited time.Duration
	c.client.onFrame = func(resp.Reply) {
		waited += f.world.Now() - sent[0]
		sent = sent[1:]
	}
	for i := range requests {
		sent = append(sent, f.world.Now())
		write := fmt.Sprint("SET k ", i)
		if i%10 == 0 {
			write = fmt.Sprint("PUBLISH other ", i)
		}
		c.send(write)
		f.sleep(time.Millisecond)
	}
	f.sleep(time.Second)
	if trips := float64(waited) / requests / float64(2*f.RedisLink.Delay); len(sent) > 0 || trips > 1.15 {
		f.fatalf("the mean wait was %.2f trips, and %d have no reply", trips, len(sent))
	}
}
