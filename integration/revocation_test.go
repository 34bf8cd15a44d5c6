package integration

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// What Redis has taken from a user, the proxy takes too, although Redis announces nothing.

func TestRevokedReadsEndWhereNobodyMayRunGetUser(t *testing.T) {
	t.Parallel()
	type row struct{ rules, change, read string }
	rows := []row{
		{"", "resetkeys", "GET secret:1"},
		// Without TOUCH, or where it is still allowed, only a sample can show the change.
		{"-touch", "resetkeys", "GET secret:1"},
		{"-touch", "resetkeys ~page:*", "GET secret:1"},
		{"", "-get", "GET secret:1"},
		{"", "-strlen", "STRLEN secret:1"},
	}
	// All rows wait for the same second to pass.
	var refused []func() bool
	for _, row := range rows {
		server := redistest.Start(t, "user default on nopass ~* +@all -acl", "user root on >pw ~* +@all", "user app on >pw ~* +@all -acl "+row.rules)
		p := startProxy(t, upstreamAt(server.Addr), cacheWith(noSelfCheck))
		c := p.dial("AUTH app pw", "SET secret:1 1")
		for i := range 50 { // many keys of another pattern must not hide the one
			c.Run(numbered("SET page:", i) + " 1")
			p.warm(c, numbered("GET page:", i), "1")
		}
		p.warm(c, "GET secret:1", "1")
		p.warm(c, "STRLEN secret:1", "1")
		redistest.Dial(t, server.Addr).Run("AUTH root pw", "ACL SETUSER app "+row.change)
		refused = append(refused, func() bool { return strings.HasPrefix(c.Do(strings.Fields(row.read)...).String(), "-NOPERM") })
	}
	for i, row := range rows {
		t.Run(row.change+" "+row.rules, func(t *testing.T) { soon(t, 2, "the read is refused", refused[i]) })
	}
}

// unconfirmed is a client that was let in from memory, while the relay holds all that the
// proxy sends. So Redis has yet to see any check of its login.
type unconfirmed struct {
	*conn
	earlier  *conn // a client whose login Redis has accepted
	network  *relay.Relay
	outsider *conn
}

// logins are the ways in, with the rule that closes each.
var logins = map[string]struct{ command, closing string }{
	"AUTH":     {"AUTH ann pw", "ACL SETUSER ann off"},
	"HELLO":    {"HELLO 3 AUTH ann pw", "ACL SETUSER ann off"},
	"no login": {"GET cached", "ACL SETUSER default >secret"},
}

func setUpUnconfirmed(t *testing.T, login string) *unconfirmed {
	t.Helper()
	server, network, p := setUpRelayed(t, noSelfCheck)
	u := &unconfirmed{network: network, outsider: redistest.Dial(t, server.Addr)}
	u.outsider.Run("ACL SETUSER ann on >pw ~* &* +@all", "MSET cached v uncached v", "RPUSH jobs job")
	// This client leaves a shared connection and a pooled one, which Redis keeps logged in.
	u.earlier = p.dial(login, "WATCH cached", "UNWATCH")
	p.warm(u.earlier, "GET cached", "v")
	u.conn = p.logInBehindAPartition(network, login)
	p.hit(u.conn, "GET cached", "v")
	return u
}

// logInBehindAPartition partitions the network, and returns a new client that is then let in from
// memory. Redis must just have accepted the same login. The proxy remembers that for a second, so
// if the machine stalls for as long, Redis has to accept it once more first.
func (p *nearside) logInBehindAPartition(network *relay.Relay, login string) (c *conn) {
	p.t.Helper()
	eventually(p.t, "a login is answered from memory", func() bool {
		p.t.Helper()
		network.Partition(true)
		c = p.dial()
		c.Send(login)
		got, err := c.TryNext(time.Second)
		if err != nil {
			network.Partition(false)
			c.Next()
			p.dial(login) // the answer that was held is already too old
			return false
		}
		if got.IsError() {
			p.t.Fatalf("%s: %v", login, got)
		}
		return true
	})
	return c
}

func TestALoginThatRedisThenRefusesGetsNothingButHits(t *testing.T) {
	t.Parallel()
	for name, login := range logins {
		for _, command := range []string{"DEL cached", "GET uncached", "BLPOP jobs 0", "BLPOP later 0", "EVAL redis.call('DEL','cached') 0"} {
			t.Run(name+", "+command, func(t *testing.T) {
				u := setUpUnconfirmed(t, login.command)
				u.outsider.Run(login.closing)
				u.Send(command)
				u.ExpectSilence()
				u.network.Partition(false)
				u.ExpectClosed()
				u.outsider.Send("RPUSH later job", "LLEN later", "LLEN jobs", "GET cached")
				u.outsider.Expect("1", "1", "1", "v")
			})
		}
	}
}

func TestALoginThatRedisConfirmsGoesOn(t *testing.T) {
	t.Parallel()
	for name, login := range logins {
		t.Run(name, func(t *testing.T) {
			u := setUpUnconfirmed(t, login.command)
			u.Send("DEL cached", "GET uncached", "BLPOP jobs 0")
			u.ExpectSilence()
			u.network.Partition(false)
			u.Expect("1", "v", "[jobs job]")
		})
	}
}

func TestTheCheckOfALoginStartsAsItArrives(t *testing.T) {
	u := setUpUnconfirmed(t, "AUTH ann pw")
	sharedConnOf(t, u.network).Release()
	for range 20 { // a check that waited for a timer would take far more trips than these
		u.earlier.Run("INCR trips")
	}
	holdsCheck := func(l *relay.Link) bool { return bytes.Contains(l.Requests.Held(), []byte("ann\r\n$2\r\npw\r\n")) }
	equal(t, "whether a check has been sent", slices.ContainsFunc(u.network.Links(), holdsCheck), true)
}

func TestALocalPingNeedsTheGrant(t *testing.T) {
	server, p := setUp(t, "answer-locally: [ping]")
	server.Do("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-ping")
	direct := redistest.Dial(t, server.Addr)
	direct.Run("AUTH app pw")
	p.dial("PING", "PING")
	c := p.dial("AUTH app pw")
	for range 3 { // before and after the user has a shared connection
		equal(t, "PING's reply", c.Do("PING"), direct.Do("PING"))
		c.Run("GET k")
	}
}

func TestABareMaintNotificationsGetsRedisError(t *testing.T) {
	server, p := setUp(t)
	c := p.dial("ECHO a", "ECHO b")
	for range 2 {
		equal(t, "the reply", c.Do("CLIENT", "MAINT_NOTIFICATIONS"), server.Do("CLIENT", "MAINT_NOTIFICATIONS"))
		c.Want("ECHO c", "c")
	}
}
