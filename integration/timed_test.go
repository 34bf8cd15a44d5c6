package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// Timed caching needs no invalidations.

// timedKinds are the ways in which a server comes to send none, with the settings for each.
var timedKinds = map[string]struct {
	server []string
	cache  string
}{
	"by choice":        {nil, "consistency: timed"},
	"tracking refused": {[]string{`rename-command CLIENT ""`}, "consistency: timed"},
	"in a rule":        {[]string{`rename-command CLIENT ""`}, "rules: [{match: 'k*', consistency: timed}]"},
	"RESP2 alone":      {[]string{`rename-command HELLO ""`}, "consistency: timed"},
}

type timedSetup struct {
	*nearside
	server  *redistest.Server
	network *relay.Relay
}

// eachTimed runs a test on each kind. The servers have a second user, ann.
func eachTimed(t *testing.T, settings string, test func(*testing.T, timedSetup)) {
	t.Parallel()
	for name, kind := range timedKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := timedSetup{server: redistest.Start(t, append([]string{"user ann on >pw ~* &* +@all"}, kind.server...)...)}
			s.network = startRelay(t, s.server.Addr)
			s.nearside = startProxy(t, upstreamAt(s.network.Addr), cacheWith(kind.cache, "self-check: 0", settings))
			test(t, s)
		})
	}
}

func TestATimedEntryEndsAtMaxStalenessOrItsTTL(t *testing.T) {
	eachTimed(t, "max-staleness: 700ms", func(t *testing.T, s timedSetup) {
		c := s.dial("SET k old")
		s.warm(c, "GET k", "old")
		s.server.Do("SET", "k", "new")
		s.neverAfter(time.Now().Add(700*time.Millisecond), c, "GET k", "old", "new")
		eventually(t, "a key with a TTL has hit", func() bool {
			c.Run("SET k2 v PX 150")
			return s.neverAfter(time.Now().Add(151*time.Millisecond), c, "GET k2", "v", "nil")
		})
		equal(t, "the keys that Redis tracks", s.server.Do("INFO").Info("tracking_total_keys"), "0")
	})
}

func TestEveryUserSeesATimedWriteAtOnce(t *testing.T) {
	eachTimed(t, "", func(t *testing.T, s timedSetup) {
		readers := []*conn{s.dial(), s.dial("AUTH ann pw")}
		s.warm(readers[0], "GET k", "nil")
		s.dial("SET k2 v", "MULTI", "INCR k3", "EXEC")
		s.hit(readers[0], "GET k", "nil")
		sha := s.server.Do("SCRIPT", "LOAD", "return redis.call('SET', 'k', 'new')").Text()
		for _, c := range [][2]string{
			{"SET k new", "new"}, {"MSET other x k new", "new"}, {"DEL other k", "nil"}, {"GETDEL k", "nil"}, {"PEXPIRE k 0", "nil"},
			{"SET other new; RENAME other k", "new"}, {"RENAME k other", "nil"}, {"FLUSHDB", "nil"}, {"FLUSHALL", "nil"},
			{"MULTI; SET k new; EXEC", "new"}, {"WATCH other; MULTI; SET k new; EXEC", "new"}, {"WATCH other; SET k new; UNWATCH", "new"},
			{"EVALSHA " + sha + " 0", "new"}, {"MULTI; EVALSHA " + sha + " 0; EXEC", "new"},
			{"SELECT 1; SET k new; COPY k k DB 0 REPLACE; SELECT 0", "new"}, {"SELECT 1; MULTI; SELECT 0; SET k new; EXEC", "new"},
			{"SELECT 1; SET k new; SELECT 0; SWAPDB 0 1", "new"}, {"SORT none STORE k", "nil"},
		} {
			for _, pipelined := range []bool{false, true} {
				writer := s.dial("SET k old")
				for _, reader := range readers {
					s.warm(reader, "GET k", "old")
				}
				if commands := strings.Split(c[0], "; "); pipelined {
					writer.Send(append(commands, "GET k")...)
					for range commands {
						writer.Next()
					}
					writer.Expect(c[1])
				} else {
					writer.Run(commands...)
				}
				for _, reader := range readers {
					equal(t, "the key after "+c[0], reader.Do("GET", "k").String(), c[1])
				}
				writer.Close()
			}
		}
	})
}

func TestABlockedWriteDropsItsTimedKeysWhenItIsAnswered(t *testing.T) {
	eachTimed(t, "", func(t *testing.T, s timedSetup) {
		reader, mover := s.dial("AUTH ann pw"), s.dial()
		mover.Send("BLMOVE jobs k LEFT LEFT 0")
		awaitBlocked(t, s.server, "1")
		s.warm(reader, "LLEN k", "0")
		s.server.Do("RPUSH", "jobs", "a")
		mover.Expect("a")
		reader.Want("LLEN k", "1")
	})
}

func TestATimedFillThatOverlapsAWriteIsNotKept(t *testing.T) {
	eachTimed(t, "", func(t *testing.T, s timedSetup) {
		reader, writer := s.dial("AUTH ann pw"), s.dial("SET k0 v")
		s.warm(reader, "GET k0", "v")
		shared := s.network.Links("ann", "nearside:probe")[0]
		for i, write := range []string{"SET %s new", "MULTI; SET %s new; EXEC", "EVAL redis.call('SET','%s','new') 0"} {
			key := numbered("k", i+1)
			writer.Run("SET " + key + " old")
			shared.Replies.Hold()
			reader.Send("GET " + key)
			awaitHeld(t, shared.Replies, "old")
			writer.Run(strings.Split(strings.ReplaceAll(write, "%s", key), "; ")...)
			shared.Replies.Release()
			reader.Expect("old")
			s.warm(reader, "GET "+key, "new")
		}

		// The other way round: the write is sent, the fill is stored, and Redis runs the write.
		s.warm(writer, "GET k1", "new")
		var held []*relay.Link
		for _, link := range s.network.Links("nearside:probe") {
			if link != shared {
				link.Requests.Hold()
				held = append(held, link)
			}
		}
		equal(t, "the writer's shared connections", len(held), 1)
		s.warm(reader, "GET k1", "new")
		writer.Send("SET k1 newer")
		awaitHeld(t, held[0].Requests, "newer")
		s.miss(reader, "GET k1", "new")
		reader.Want("GET k1", "new")
		held[0].Requests.Release()
		writer.Expect("OK")
		s.warm(reader, "GET k1", "newer")
	})
}

func TestTimedRepliesAreRedisOwn(t *testing.T) {
	eachTimed(t, "", func(t *testing.T, s timedSetup) {
		c, direct := s.dial("SET k v", "ZADD kz 1.5 a 2 b", "SADD ks a", "RPUSH kl a b", "XADD kx 1-1 f v"), redistest.Dial(t, s.server.Addr)
		for _, protocol := range []string{"2", "3"} {
			equal(t, "HELLO's failing", c.Do("HELLO", protocol).IsError(), direct.Do("HELLO", protocol).IsError())
			for _, read := range []string{
				"GET k", "GET knone", "MGET k knone", "ZRANGE kz 0 -1 WITHSCORES", "ZSCORE kz a", "ZSCORE kz none", "SMEMBERS ks",
				"LRANGE kl 0 -1", "XRANGE kx - +", "GEOPOS kz none", "EXISTS k kz",
			} {
				args := strings.Fields(read)
				want := direct.Do(args...)
				s.warm(c, read, want.String())
				equal(t, read, c.Do(args...), want)
			}
		}
	})
}

func TestATimedRuleLeavesOtherKeysTracked(t *testing.T) {
	server, p := setUp(t, "rules: [{match: 'k*', consistency: timed}]")
	c := p.dial("MSET k old other old")
	p.warm(c, "GET k", "old")
	p.warm(c, "GET other", "old")
	server.Do("SET", "other", "new")
	becomes(t, c, "GET other", "new")
	p.dial("SELECT 1", "SET k new", "COPY k k DB 0 REPLACE")
	c.Want("GET k", "new")
}

func TestWithoutTrackingOnlyTimedKeysAreCached(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, `rename-command CLIENT ""`)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith("rules: [{match: 'k*', consistency: timed}]"))
	c := p.dial("MSET k v other v")
	p.warm(c, "GET k", "v")
	for range 3 {
		p.miss(c, "GET other", "v")
		p.miss(c, "EXISTS k other", "2")
	}
}

func TestStaleIfErrorDoesNotBringBackAnEntryThatHadEnded(t *testing.T) {
	for _, settings := range []string{"consistency: timed, max-staleness: 500ms", "max-age: 500ms, max-staleness: 200ms"} {
		t.Run(settings, func(t *testing.T) {
			server, p := setUp(t, settings, "stale-if-error: 1m")
			c := p.dial("SET k v")
			p.warm(c, "GET k", "v")
			end := time.Now().Add(500 * time.Millisecond)
			eventually(t, "the entry's life is over", func() bool { return time.Now().After(end) })
			c.Run("INCR n") // contact is lost only after that
			server.Kill()
			contains(t, p.tryCommands("GET k").String(), "-ERR nearside")
		})
	}
}
