package integration

import "testing"

// What applications send for one web request, and the trips that it is to cost.

const (
	opening    = "connect | AUTH secret | SELECT 2"
	phpSession = opening + " | GET session | SELECT 2 | EXPIRE session 1440 | SELECT 2"
)

// Those that write the moment that they have logged in wait a trip for the login's check.
var applications = []struct {
	name, before, script string
	direct, want         int
}{
	{"PHP sessions", "", phpSession, 7, 2},
	{"PHP sessions with locking", "", phpSession + " | SET lock me NX PX 30000 | EVAL return(redis.call('DEL',KEYS[1])) 1 lock", 9, 4},
	{"an object cache", "", opening + " | PING | INFO server | " + repeated(20, "GET option#", " | "), 25, 2},
	{"Laravel", "", opening + " | cache: connect | cache: AUTH secret | cache: SELECT 3 | GET session | " +
		repeated(5, "cache: GET page#", " | ") + " | SETEX session 7200 data", 13, 2},
	{"Django", "", "connect | AUTH secret | CLIENT SETINFO LIB-NAME redis-py | CLIENT SETINFO LIB-VER 5 | SELECT 2 | " +
		"GET session | MGET a b | EXISTS c", 8, 0},
	{"a pipeline of reads", "SELECT 2", "MULTI; " + repeated(5, "GET k#", "; ") + "; EXEC", 1, 0},
	{"a pool that checks with ECHO", "SELECT 2", "ECHO alive | GET session", 2, 0},
	// By the second PING, the invalidation has come and the key has been read again.
	{"a hot key that another host changed", "SELECT 2 | " + repeated(20, "GET hot", "; ") + " | out: INCR hot | PING | PING", "GET hot", 1, 0},
}

func TestApplicationsWaitForTheFewestTrips(t *testing.T) {
	// The first requests dial connections, fill the cache and learn which refills pay.
	const coldTries = 4
	t.Parallel()
	run, wait := sideBySide(t)
	defer wait()
	for _, app := range applications {
		run(app.name, func(t *testing.T) {
			d := startDistant(t, longTrip)
			d.outsider.Run("SELECT 2", "SET session data")
			direct, proxied := d.stages(t)
			equal(t, "the count of direct trips", d.medianTrips(direct, app.before, app.script), app.direct)
			for range coldTries {
				proxied.play(app.before)
				proxied.play(app.script)
			}
			atMost(t, "the count of trips", d.medianTrips(proxied, app.before, app.script), app.want)
		})
	}
}

// TestAPHPRequestCostsRedisLessThanItWouldDirectly runs beside no other test, which keeps
// its requests as brief as medianCommands needs.
func TestAPHPRequestCostsRedisLessThanItWouldDirectly(t *testing.T) {
	d := startDistant(t, 0)
	d.outsider.Run("SELECT 2", "SET session data")
	direct, proxied := d.stages(t)
	cost := func(s *stage) int {
		return medianCommands(d.outsider, func() { s.play(phpSession) })
	}
	// Direct goes first, while the proxy has no logins whose checks Redis would count.
	equal(t, "the number of direct commands", cost(direct), 6)
	atMost(t, "the number of commands", cost(proxied), 5)
}
