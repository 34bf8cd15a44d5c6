package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// These are the safeguards of promise 7 that end a login, or a user's hits.

func TestHitsEndWhenTheCheckOfTheGrantsIsRefused(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k v")
	c.warm("GET k", "v")
	s.do("ACL SETUSER default -acl|getuser -get")
	s.sleep(2 * time.Second)
	c.want("GET k", "-NOPERM…")
}

func TestHitsEndWhenTheCheckOfTheGrantsGoesUnanswered(t *testing.T) {
	s := newScript(t)
	s.do("ACL SETUSER default -info") // or the poll for SWAPDB would end them first
	c := s.dial("SET k v")
	c.warm("GET k", "v")
	line := s.line()
	s.primary.machine.Listen(redisAddress, nil)
	for _, conn := range s.upstreams() {
		if conn != line {
			conn.Cut(0)
		}
	}
	s.do("ACL SETUSER default -get")
	s.sleep(5 * time.Second)
	c.want("GET k", "-NOPERM…")
}

// lockedOut checks that a client of bob's old password gets nothing of what the new one caches.
func lockedOut(old *conn) {
	old.s.t.Helper()
	old.s.sleep(time.Millisecond)
	old.s.dial("AUTH bob new").warm("GET k", "nil")
	old.send("GET k")
	old.expectClosed()
}

func TestCredentialsAreCheckedAgainWhenTheirLineCloses(t *testing.T) {
	s := newScript(t)
	bob := s.dial("AUTH bob pw")
	bob.warm("GET k", "nil")
	s.do("ACL SETUSER bob resetpass >new")
	s.line().Cut(0) // as if bob were killed, and his other connections had yet to hear
	lockedOut(bob)
}

func TestCredentialsAreCheckedAgainWhenTheirLastConnectionCloses(t *testing.T) {
	s := newScript(t)
	bob := s.dial("AUTH bob pw")
	s.dial("AUTH bob pw", "SUBSCRIBE news") // which takes bob's only connection
	s.do("ACL SETUSER bob resetpass >new")
	s.do("CLIENT KILL USER bob")
	lockedOut(bob)
}

func TestAProvisionalLoginEndsIfItsCheckIsRefused(t *testing.T) {
	s := newScript(t)
	checked := s.dial("AUTH bob pw")
	s.do("ACL SETUSER bob resetpass >new")
	s.dial("AUTH bob pw").expectClosed()
	checked.want("PING", "PONG") // as on Redis, a client that was in before the change stays in
}

func TestALoginIsRememberedForASecond(t *testing.T) {
	s := newScript(t)
	s.dial("AUTH bob pw")
	s.do("ACL SETUSER bob resetpass >new")
	s.sleep(time.Second)
	s.dial().want("AUTH bob pw", "-WRONGPASS…")
}

func TestAnACLChangeThroughTheProxyEndsRememberedLogins(t *testing.T) {
	s := newScript(t)
	s.dial("AUTH bob pw")
	s.dial("ACL SETUSER bob resetpass >new")
	s.dial().want("AUTH bob pw", "-WRONGPASS…")
}

func TestAProvisionalLoginGetsNothingButHits(t *testing.T) {
	for command, name := range map[string]string{"DEL k": "del", "BLPOP q 1": "blpop", "GET uncached": ""} {
		t.Run(command, func(t *testing.T) {
			s := newScript(t)
			c := s.dial("AUTH bob pw", "SET k v", "RPUSH q job", "WATCH k")
			s.dial("AUTH bob pw", "WATCH k", "UNWATCH") // so the pool has a connection beside the check's
			c.want("UNWATCH", "OK")
			c.warm("GET k", "v")
			s.do("ACL SETUSER bob off")
			line := s.line()
			others := slices.DeleteFunc(s.upstreams(), func(c *world.Conn) bool { return c == line })
			for _, c := range others {
				c.In().Hold() // and with them the check's refusal
			}
			late := s.dial("AUTH bob pw")
			late.want("GET k", "v")
			late.send(command)
			late.expectSilence()
			for _, c := range others {
				c.In().Release()
			}
			late.expectClosed()
			if name != "" && s.primary.Calls(name) > 0 {
				s.fatalf("Redis ran %s", command)
			}
		})
	}
}

func TestALoginAtStartUpIsNotBarredByTheProxysOwnRefusal(t *testing.T) {
	s := newScript(t)
	s.do("ACL SETUSER default resetpass >pw")
	s.sleep(250 * time.Microsecond)
	first := s.upstreams() // the first audit's among them, which has no password
	for _, conn := range first {
		conn.In().Hold()
	}
	c := s.dial("AUTH pw")
	for _, conn := range first {
		conn.In().Release()
	}
	s.sleep(time.Millisecond)
	c.warm("GET k", "nil")
}

func TestAConnectionWhoseLoginWasRefusedIsNotPooledWithTrackingOn(t *testing.T) {
	s := newScript(t)
	alice := s.dial("AUTH alice pw")
	s.sleep(time.Millisecond)
	s.do("ACL SETUSER alice off")
	alice.send("GET k") // her shared connection's AUTH is refused, and the rest runs as the default user
	s.sleep(10 * time.Millisecond)
	for range 4 { // each keeps the pooled connection that it is lent
		c := s.dial("HELLO 3 AUTH bob pw", "WATCH w", "GET k")
		s.do("SET k changed")
		c.expectSilence()
	}
}
