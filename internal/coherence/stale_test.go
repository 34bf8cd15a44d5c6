package coherence

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
)

const staleIfError = time.Hour

func newStaleConn(t *testing.T, rules ...config.Rule) *conn {
	c := newConn(t, rules...)
	c.cfg.StaleIfError = staleIfError
	return c
}

func TestStaleIfErrorOutlastsMaxAgeAndThenEnds(t *testing.T) {
	c := newStaleConn(t)
	c.cache("a", "1")
	c.KeepStale()
	c.wait(staleIfError - 1)
	c.wantMiss("GET a")
	c.wantStale("GET a", bulk("1"))
	c.wait(1)
	c.wantNoStale("GET a")
}

func TestStaleIfErrorServesNothingThatHadEndedByTheLastContact(t *testing.T) {
	c := newStaleConn(t)
	c.cache("a", "1")
	c.runFor(maxAge)
	c.KeepStale()
	c.wantNoStale("GET a")
}

func TestStaleIfErrorServesNothingPastItsTTL(t *testing.T) {
	c := newStaleConn(t)
	c.Server.FieldTTLs = true
	c.fill("GET a", pttl(time.Minute), bulk("1"))
	c.fill("HGET h f", noTTL, array(pttl(time.Minute)), bulk("2"))
	c.KeepStale()
	c.wait(50 * time.Second)
	c.wantStale("GET a", bulk("1"))
	c.wantStale("TTL a", integer(10))
	c.wantStale("HGET h f", bulk("2"))
	c.wait(10 * time.Second)
	c.wantNoStale("GET a")
	c.wantNoStale("HGET h f")
}

func TestStaleIfErrorFollowsTheMostCarefulRule(t *testing.T) {
	c := newStaleConn(t, strictKeys, config.Rule{Match: "fresh:*", StaleIfError: config.Off})
	c.cache("a", "1")
	c.cache("strict:a", "2")
	c.cache("fresh:a", "3")
	c.KeepStale()
	c.wantStale("MGET a a", array(bulk("1"), bulk("1")))
	c.wantNoStale("MGET a strict:a")
	c.wantNoStale("MGET a fresh:a")
}

func TestStaleIfErrorServesNothingThatTheProxyHasTriedToWrite(t *testing.T) {
	c := newStaleConn(t)
	c.attemptWrite("SET b 2") // it was answered before the last contact
	c.runFor(time.Second)
	c.cache("a", "1")
	c.cache("b", "2")
	c.KeepStale()

	c.attemptWrite("SET a 3")
	c.wantNoStale("GET a")
	c.wantStale("GET b", bulk("2"))
	c.attemptWrite("FLUSHALL")
	c.wantNoStale("GET b")
}

func TestStaleIfErrorServesNothingFromAConnectionThatWasBehind(t *testing.T) {
	c := newStaleConn(t)
	c.cache("a", "1")
	c.orderReads()
	c.KeepStale()
	c.wantNoStale("GET a")
}

func TestStaleIfErrorServesNothingOnceTheCheckOfTheGrantsIsRefused(t *testing.T) {
	c := newStaleConn(t)
	c.cache("a", "1")
	c.Grants.Failed = true
	c.KeepStale()
	c.wantNoStale("GET a")
}
