package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// neverAfter reads until the reply has changed, and fails if the old one is given
// to a read that was sent after the deadline. It reports whether there was a hit.
func (p *nearside) neverAfter(deadline time.Time, c *conn, command, old, expired string) (hit bool) {
	p.t.Helper()
	for before := p.Status().Hits; ; time.Sleep(200 * time.Microsecond) {
		late := time.Now().After(deadline)
		c.Send(command)
		switch got := c.Next().String(); {
		case got == expired:
			return hit
		case got != old || late:
			p.t.Fatalf("%s gives %s, %v after the deadline", command, got, time.Since(deadline))
		}
		hit = p.Status().Hits > before
	}
}

// lifetime is what the tests set. Redis keeps a key through its last millisecond.
const lifetime, lastMillisecond = 150 * time.Millisecond, 2 * time.Millisecond

func TestAKeyIsGoneAtItsDeadlineWithoutAPush(t *testing.T) {
	server, p := setUp(t, "self-check: 0")
	server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0")
	reader := p.dial()
	for i, writer := range []*conn{p.dial(), redistest.Dial(t, server.Addr)} {
		for j, template := range []string{
			"PEXPIRE %[1]s %[2]d", "PEXPIREAT %[1]s %[3]d", "GETEX %[1]s PX %[2]d", "PSETEX %[1]s %[2]d v", "SET %[1]s v PXAT %[3]d",
		} {
			key := fmt.Sprintf("k%d%d", i, j)
			eventually(t, "a key is hit before it expires", func() bool {
				writer.Run("SET " + key + " v")
				becomes(t, reader, "GET "+key, "v")
				writer.Run(fmt.Sprintf(template, key, lifetime.Milliseconds(), time.Now().Add(lifetime).UnixMilli()))
				return p.neverAfter(time.Now().Add(lifetime+lastMillisecond), reader, "GET "+key, "v", "nil")
			})
		}
	}
}

func TestTTLIsAnsweredLocallyAndFollowsItsWrites(t *testing.T) {
	server, p := setUp(t)
	c := p.dial()
	p.miss(c, "GET k", "nil")
	p.hit(c, "TTL k", "-2")
	p.hit(c, "PTTL k", "-2")
	for _, write := range []string{
		"SET k v", "EXPIRE k 100", "PERSIST k", "SETEX k 200 v", "SET k w KEEPTTL", "GETEX k PERSIST", "PEXPIRE k 50400",
		fmt.Sprint("EXPIREAT k ", time.Now().Unix()+300),
	} {
		eventually(t, "TTL hits after "+write, func() bool { // a slow fill is not good enough for it
			c.Run("NEARSIDE FLUSH", write, "GET k")
			before, most := p.Status().Hits, server.Do("PTTL", "k").Int()
			seconds, millis, least := c.Do("TTL", "k").Int(), c.Do("PTTL", "k").Int(), server.Do("PTTL", "k").Int()
			switch {
			case most == -1 && seconds == -1 && millis == -1:
			case most == -1, millis > most, millis < least-10, seconds > (most+500)/1000, seconds < (least+490)/1000:
				t.Fatalf("after %s: TTL %d and PTTL %d, between Redis's %d and %d", write, seconds, millis, most, least)
			}
			return p.Status().Hits == before+2
		})
	}
}

func TestTTLIsForwardedAfterASlowFill(t *testing.T) {
	_, network, p := setUpRelayed(t)
	c := p.dial("SET k v EX 100")
	network.Delay(8*time.Millisecond, 0)
	p.warm(c, "GET k", "v")
	p.miss(c, "PTTL k", "9…")
}

func TestExpiredEntriesAreSweptWithoutARead(t *testing.T) {
	server, p := setUp(t)
	server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0")
	c := p.dial("GET stays")
	for i := range 200 {
		c.Run(fmt.Sprintf("SET k%d v PX 1000", i), numbered("GET k", i))
	}
	eventually(t, "the sweep has removed them", func() bool { return p.Status().CachedKeys == 1 })
	if expired := p.Status().ExpiredKeys; expired < 100 {
		t.Fatalf("%d keys counted as expired", expired)
	}
}

func TestAJumpOfRedisClockEmptiesTheCache(t *testing.T) {
	t.Parallel()
	network := startFramedRelay(t, redistest.Start(t).Addr)
	p := startProxy(t, upstreamAt(network.Addr), cacheWith("self-check: 0"))
	c := p.dial("SET k v EX 3600")
	p.warm(c, "GET k", "v")
	network.ReplaceInReplies(`server_time_usec:1`, "server_time_usec:2")
	eventually(t, "the entry is dropped", func() bool { return p.Status().CachedKeys == 0 })
	p.warm(c, "GET k", "v")
}
