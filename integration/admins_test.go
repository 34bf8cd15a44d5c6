package integration

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// Unless admin.users is set, an admin is one whom Redis lets read and write every key.

// privilegedCommands show the names of keys, or change the proxy.
var privilegedCommands = []string{
	"NEARSIDE HOTKEYS", "NEARSIDE KEY session:1", "NEARSIDE ADVISE", "NEARSIDE FLUSH", "NEARSIDE CONFIG SET max-age 1m",
}

func wantAdmin(c *conn) { c.Run(privilegedCommands...) }

func wantNoAdmin(c *conn) {
	for _, command := range privilegedCommands {
		c.Want(command, "-NOPERM…")
	}
}

func TestAClientWithoutALoginIsNoAdminWhereRedisLetsItDoNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user app on >pw ~* +@all")
	server.Do("ACL", "SETUSER", "default", "-@all", "resetkeys")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	app := p.dial("AUTH app pw", "SET session:1 v")
	p.warm(app, "GET session:1", "v")
	wantNoAdmin(p.dial())
	p.hit(app, "GET session:1", "v") // nothing was flushed
}

func TestAnAdminIsWhoeverMayReadAndWriteEveryKey(t *testing.T) {
	t.Parallel()
	admins := map[string]string{"all": "~* +@all", "least": "~* +get +set"}
	others := map[string]string{"reader": "~* +@all -set", "writer": "~* +@all -get", "tenant": "~app:* +@all", "namesake": "~nearside:* +@all"}
	if redistest.AtLeast(7) {
		others["readkeys"] = "%R~* +@all"
		others["writekeys"] = "%W~* +@all"
	}
	server := redistest.Start(t)
	outsider := redistest.Dial(t, server.Addr)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	logIn := func(t *testing.T, user, rules string) *conn {
		t.Helper()
		outsider.Run("ACL SETUSER " + user + " on >pw " + rules)
		c := redistest.Dial(t, p.addr)
		c.Run("AUTH " + user + " pw")
		return c
	}
	for user, rules := range admins {
		t.Run(rules, func(t *testing.T) { wantAdmin(logIn(t, user, rules)) })
	}
	for user, rules := range others {
		t.Run(rules, func(t *testing.T) { wantNoAdmin(logIn(t, user, rules)) })
	}
	wantAdmin(p.dial())
	equal(t, "the number of keys that asking has left", server.Do("DBSIZE").Int(), 0)
}

func TestAdminUsersOverridesWhatRedisGrants(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user ops on >pw ~ops:* +@all", "user app on >pw ~* +@all")
	p := startProxy(t, "admin: {users: [ops]}", upstreamAt(server.Addr), cacheWith())
	wantAdmin(p.dial("AUTH ops pw"))
	wantNoAdmin(p.dial("AUTH app pw"))
	wantNoAdmin(p.dial())
}

func TestAnAdminWhoLosesKeysIsNoAdminAnyMore(t *testing.T) {
	server, p := setUp(t)
	c := p.dial()
	wantAdmin(c)
	server.Do("ACL", "SETUSER", "default", "resetkeys", "~app:*")
	soon(t, 2, "the client is refused", func() bool { return c.Do("NEARSIDE", "HOTKEYS").IsError() })
	wantNoAdmin(c)
}

func TestWhatRedisLastSaidOfAnAdminCountsDuringAnOutage(t *testing.T) {
	server, p := setUp(t, staleForLong)
	redistest.Dial(t, server.Addr).Run("ACL SETUSER ops on >pw ~* +@all", "ACL SETUSER app on >pw ~app:* +@all", "ACL SETUSER web on >pw ~web:* +@all")
	ops, app, unasked := p.dial("AUTH ops pw"), p.dial("AUTH app pw"), p.dial("AUTH web pw")
	wantAdmin(ops)
	wantNoAdmin(app)
	server.Kill()
	eventually(t, "the outage is noticed", func() bool { return !p.Status().Ready })
	wantAdmin(ops)
	wantNoAdmin(app)
	wantNoAdmin(unasked)
}

func TestAUserWithAllButSomeKeysIsNoAdmin(t *testing.T) {
	t.Parallel()
	rules := []string{"~[^s]* +@all", "~*[^0] +@all"}
	if redistest.AtLeast(9, 1) {
		rules = append(rules, "~* +@all db=0")
	}
	for _, getUser := range []string{"+acl", "-acl"} {
		server := redistest.Start(t, "user default on nopass ~* +@all "+getUser, "user all on >pw ~* +@all -flushall "+getUser)
		p := startProxy(t, upstreamAt(server.Addr), cacheWith())
		p.warm(p.dial("SELECT 1"), "GET session:0", "nil")
		p.dial("AUTH all pw", "NEARSIDE HOTKEYS")
		for _, rule := range rules {
			server := redistest.Start(t, "user default on nopass ~* +@all "+getUser, "user most on >pw "+rule+" "+getUser)
			p := startProxy(t, upstreamAt(server.Addr), cacheWith())
			p.warm(p.dial("SELECT 1"), "GET session:0", "nil")
			p.dial("AUTH most pw").Want("NEARSIDE HOTKEYS", "-NOPERM…")
		}
	}
}

func TestNobodyIsAnAdminBeforeRedisHasBeenReached(t *testing.T) {
	t.Parallel()
	p := startProxy(t, upstreamAt(redistest.Loopback(redistest.FreePort())), "admin: {users: [default]}")
	p.dial().Want("NEARSIDE CONFIG SET order none", "-NOPERM…")
}
