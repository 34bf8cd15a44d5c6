package sim

import (
	"testing"
	"time"
)

// These are the safeguards of promise 7 that end a login, or a user's hits.

func TestHitsEndWhenTheCheckOfTheGrantsIsRefused(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k v")
	c.warm("GET k", "v")
	f.runCommand("ACL SETUSER default -acl|getuser -get")
	f.sleep(2 * time.Second)
	c.want("GET k", "-NOPERM…")
}

func TestHitsEndWhenTheCheckOfTheGrantsGoesUnanswered(t *testing.T) {
	f := newFixture(t)
	f.runCommand("ACL SETUSER default -info") // or the poll for SWAPDB would end them first
	c := f.dial("SET k v")
	c.warm("GET k", "v")
	shared := f.sharedConn()
	f.primary.machine.Listen(redisAddress, nil)
	for _, conn := range f.redisConnsExcept(shared) {
		conn.Cut(0)
	}
	f.runCommand("ACL SETUSER default -get")
	f.sleep(5 * time.Second)
	c.want("GET k", "-NOPERM…")
}

func TestNoReplyIsDerivedForACommandThatTheUserMayNotRun(t *testing.T) {
	for _, c := range []struct{ rule, cached, reply, forbidden string }{
		{"-mget", "GET k", "v", "MGET k k"},
		{"-get", "MGET k k", "[v v]", "GET k"},
		{"-ttl", "GET k", "v", "TTL k"},
	} {
		f := newFixture(t)
		f.runCommand("ACL SETUSER default " + c.rule)
		client := f.dial("SET k v")
		client.warm(c.cached, c.reply)
		client.want(c.forbidden, "-NOPERM…")
	}
}

// wantLockedOut checks that a client of bob's old password gets nothing of what the new one caches.
func wantLockedOut(old *testClient) {
	old.fixture.t.Helper()
	old.fixture.sleep(time.Millisecond)
	old.fixture.dial("AUTH bob new").warm("GET k", "nil")
	old.send("GET k")
	old.expectClosed()
}

func TestCredentialsAreCheckedAgainWhenTheirSharedConnectionCloses(t *testing.T) {
	f := newFixture(t)
	bob := f.dial("AUTH bob pw")
	bob.warm("GET k", "nil")
	f.runCommand("ACL SETUSER bob resetpass >new")
	f.sharedConn().Cut(0) // as if bob were killed, and his other connections had yet to hear
	wantLockedOut(bob)
}

func TestCredentialsAreCheckedAgainWhenTheirLastConnectionCloses(t *testing.T) {
	f := newFixture(t)
	bob := f.dial("AUTH bob pw")
	f.dial("AUTH bob pw", "SUBSCRIBE news") // which takes bob's only connection
	f.runCommand("ACL SETUSER bob resetpass >new")
	f.runCommand("CLIENT KILL USER bob")
	wantLockedOut(bob)
}

func TestAProvisionalLoginEndsIfItsCheckIsRefused(t *testing.T) {
	f := newFixture(t)
	checked := f.dial("AUTH bob pw")
	f.runCommand("ACL SETUSER bob resetpass >new")
	f.dial("AUTH bob pw").expectClosed()
	checked.want("PING", "PONG") // as on Redis, a client that was in before the change stays in
}

func TestALoginIsCachedForASecond(t *testing.T) {
	f := newFixture(t)
	f.dial("AUTH bob pw")
	f.runCommand("ACL SETUSER bob resetpass >new")
	f.sleep(time.Second)
	f.dial().want("AUTH bob pw", "-WRONGPASS…")
}

func TestAnACLChangeThroughTheProxyEndsCachedLogins(t *testing.T) {
	f := newFixture(t)
	f.dial("AUTH bob pw")
	f.dial("ACL SETUSER bob resetpass >new")
	f.dial().want("AUTH bob pw", "-WRONGPASS…")
}

func TestAProvisionalLoginGetsNothingButHits(t *testing.T) {
	for command, name := range map[string]string{"DEL k": "del", "BLPOP q 1": "blpop", "GET uncached": ""} {
		t.Run(command, func(t *testing.T) {
			f := newFixture(t)
			c := f.dial("AUTH bob pw", "SET k v", "RPUSH q job", "WATCH k")
			f.dial("AUTH bob pw", "WATCH k", "UNWATCH") // so the pool has a connection beside the check's
			c.want("UNWATCH", "OK")
			c.warm("GET k", "v")
			f.runCommand("ACL SETUSER bob off")
			shared := f.sharedConn()
			others := f.redisConnsExcept(shared)
			for _, c := range others {
				c.In().Hold() // and with them the check's refusal
			}
			late := f.dial("AUTH bob pw")
			late.want("GET k", "v")
			late.send(command)
			late.expectSilence()
			for _, c := range others {
				c.In().Release()
			}
			late.expectClosed()
			if name != "" && f.primary.Calls(name) > 0 {
				f.fatalf("Redis ran %s", command)
			}
		})
	}
}

func TestALoginAtStartUpIsNotBarredByTheProxysOwnRefusal(t *testing.T) {
	f := newFixture(t)
	f.runCommand("ACL SETUSER default resetpass >pw")
	f.sleep(250 * time.Microsecond)
	first := f.redisConns() // the first poll's among them, which has no password
	for _, conn := range first {
		conn.In().Hold()
	}
	c := f.dial("AUTH pw")
	for _, conn := range first {
		conn.In().Release()
	}
	f.sleep(time.Millisecond)
	c.warm("GET k", "nil")
}

func TestAConnectionWhoseLoginWasRefusedIsNotPooledWithTrackingOn(t *testing.T) {
	f := newFixture(t)
	alice := f.dial("AUTH alice pw")
	f.sleep(time.Millisecond)
	f.runCommand("ACL SETUSER alice off")
	alice.send("GET k") // her shared connection's AUTH is refused, and the rest runs as the default user
	f.sleep(10 * time.Millisecond)
	for range 4 { // each keeps the pooled connection that it borrows
		c := f.dial("HELLO 3 AUTH bob pw", "WATCH w", "GET k")
		f.runCommand("SET k changed")
		c.expectSilence()
	}
}
