package integration

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// withUsers starts a server with a password and the given users, and a proxy that
// has the password.
func withUsers(t *testing.T, users ...string) (*nearside, *conn) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t, "requirepass secret")
	outsider := redistest.Dial(t, server.Addr)
	outsider.Run("AUTH secret", "MSET app:k a other:k b")
	for _, user := range users {
		outsider.Run("ACL SETUSER " + user)
	}
	return startProxy(t, upstreamAt(server.Addr, "password: secret"), cacheWith()), outsider
}

func TestRedisDecidesWhoLogsIn(t *testing.T) {
	p, _ := withUsers(t, "ann on >pw ~* +@all")
	p.warm(p.dial("AUTH secret"), "GET app:k", "a")
	c := p.dial()
	for _, command := range []string{"GET app:k", "PING", "NEARSIDE INFO", "NEARSIDE HELP", "INFO", "SELECT 1", "HELLO 3"} {
		c.Want(command, "-NOAUTH…")
	}
	c.Send("AUTH wrong", "GET app:k", "HELLO 3 AUTH ann wrong", "GET app:k", "AUTH secret")
	c.Expect("-WRONGPASS…", "-NOAUTH…", "-WRONGPASS…", "-NOAUTH…", "OK")
	p.hit(c, "GET app:k", "a")
	c.Send("AUTH ann wrong", "ACL WHOAMI", "HELLO 3 AUTH ann pw", "ACL WHOAMI", "RESET", "GET app:k")
	c.Expect("-WRONGPASS…", "default", "[server…", "ann", "RESET", "-NOAUTH…")

	c = p.dial()
	c.SendBytes([]byte("*11\r\n"))
	c.Expect("-ERR Protocol error: unauthenticated multibulk length")
	for _, entry := range p.logs.All() {
		if text := fmt.Sprint(entry.Message, entry.ContextMap()); strings.Contains(text, "secret") || strings.Contains(text, "wrong") {
			t.Errorf("a password was logged: %s", text)
		}
	}
}

// From Redis 7.2 on, a failed login gets no reply if it is pipelined behind another.
func TestAWrongPasswordIsAlwaysAnswered(t *testing.T) {
	p, outsider := withUsers(t, "ann on >pw ~* +@all")
	c := p.dial("AUTH secret") // which leaves an idle connection in the pool
	c.Want("AUTH wrong", "-WRONGPASS…")
	c.Run("AUTH secret")
	p.dial().Want("HELLO 3 AUTH ann wrong", "-WRONGPASS…")

	c.Run("WATCH k")
	c.Send("PING", "AUTH wrong", "PING")
	c.Expect("PONG", "-WRONGPASS…", "PONG")

	c = p.dial("AUTH secret", "SELECT 1", "AUTH ann pw") // whose next connection is refused
	outsider.Run("ACL SETUSER ann resetpass >new")
	outsider.Run("CLIENT KILL USER ann")
	eventually(t, "the client is closed", func() bool { _, err := c.TryDo("INFO"); return err != nil })
	equal(t, "the number of outages", p.logs.FilterMessageSnippet("unreachable").Len(), 0)
}

func TestAUserHitsOnlyWhatRedisLetsItRead(t *testing.T) {
	p, _ := withUsers(t, "app on >pw ~app:* +@all", "mget on >pw ~* +@all -get -ttl")
	root, app, mget := p.dial("AUTH secret"), p.dial("AUTH app pw"), p.dial("AUTH mget pw")
	p.warm(root, "GET other:k", "b")
	app.Want("GET other:k", "-NOPERM…")
	p.warm(app, "GET app:k", "a")
	app.Want("MGET app:k other:k", "-NOPERM…")
	p.warm(mget, "MGET app:k", "[a]")
	p.warm(mget, "MGET app:k other:k", "[a b]")
	mget.Want("GET app:k", "-NOPERM…")
	mget.Want("TTL app:k", "-NOPERM…")

	for _, command := range []string{"KEY app:k", "HOTKEYS", "ADVISE", "FLUSH", "CONFIG SET mode bypass"} {
		app.Want("NEARSIDE "+command, "-NOPERM…")
	}
	app.Run("NEARSIDE INFO")
	root.Run("NEARSIDE HOTKEYS")
}

func TestADatabaseStaysSelectedForAUserWhoMayNotSelect(t *testing.T) {
	p, _ := withUsers(t, "app on >pw ~* +@all -select")
	c := p.dial("AUTH secret", "SELECT 1", "SET app:k one", "AUTH app pw")
	p.warm(c, "GET app:k", "one")
	c.Send("MULTI", "GET app:k", "EXEC", "SELECT 0")
	c.Expect("OK", "QUEUED", "[one]", "-NOPERM…")
}

func TestACLChangesApplyToCachedKeys(t *testing.T) {
	p, outsider := withUsers(t, "app on >pw ~* +@all")
	root, app := p.dial("AUTH secret"), p.dial("AUTH app pw")
	p.warm(app, "GET other:k", "b")
	root.Run("ACL SETUSER app resetkeys ~app:*")
	app.Want("GET other:k", "-NOPERM…")

	p.warm(app, "GET app:k", "a")
	root.Run("MULTI", "ACL SETUSER app -get", "EXEC")
	app.Want("GET app:k", "-NOPERM…")

	p.warm(app, "STRLEN app:k", "1")
	outsider.Run("ACL SETUSER app -strlen")
	eventually(t, "a poll notices an outside change", func() bool { return app.Do("STRLEN", "app:k").IsError() })
}

func TestKillingAUserAfterAPasswordChangeLocksItOut(t *testing.T) {
	p, outsider := withUsers(t, "app on >pw0 ~* +@all")
	for i, admin := range []*conn{p.dial("AUTH secret"), outsider} {
		old := p.dial(numbered("AUTH app pw", i))
		p.warm(old, "GET app:k", "a")
		admin.Run(numbered("ACL SETUSER app resetpass >pw", i+1), "CLIENT KILL USER app")
		eventually(t, "the shared connection has closed", func() bool { return p.sharedConns() == 0 })
		// Somebody who knows the new password opens the next shared connection.
		p.warm(p.dial(numbered("AUTH app pw", i+1)), "GET app:k", "a")
		if got, err := old.TryDo("GET", "app:k"); err == nil {
			t.Fatalf("the old client still gets %v", got)
		}
	}
}

func TestANewPasswordKeepsOutNewClients(t *testing.T) {
	_, p := setUp(t)
	c := p.dial()
	p.warm(c, "GET k", "nil")
	c.Run("CONFIG SET requirepass secret")
	p.dial().Want("GET k", "-NOAUTH…")
	c.Want("GET k", "nil")
}

func TestAUserWithoutTheGrantsGetsPlainForwarding(t *testing.T) {
	p, _ := withUsers(t, "plain on >pw ~* +@all -client")
	c := p.dial("AUTH plain pw")
	for range 3 {
		p.miss(c, "GET app:k", "a")
	}
	p.dial("AUTH plain pw", "SELECT 1", "GET k")
	contains(t, c.Do("NEARSIDE", "INFO").Info("degraded"), "+client|tracking")
	equal(t, "the number of warnings", p.logs.FilterMessageSnippet("+client|tracking").Len(), 1)
}

func TestAServerWithoutRESP3GetsPlainForwarding(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, `rename-command HELLO ""`)
	p := startProxy(t, upstreamAt(server.Addr))
	c := p.dial("SET k v", "SELECT 1", "SET k w")
	for range 3 {
		p.miss(c, "GET k", "w")
	}
	contains(t, c.Do("NEARSIDE", "INFO").Info("degraded"), "Redis 6")
	equal(t, "the number of warnings", p.logs.FilterMessageSnippet("Redis 6").Len(), 1)
}

// startTLSServer starts a server that asks for the certificate, and returns its TLS address.
func startTLSServer(t *testing.T, certificate redistest.Certificate) string {
	t.Helper()
	port := redistest.FreePort()
	redistest.Start(t, tlsSettings(port, certificate)...)
	return redistest.Loopback(port)
}

func tlsSettings(port int, certificate redistest.Certificate) []string {
	return []string{
		numbered("tls-port ", port), "tls-cert-file " + certificate.CertFile, "tls-key-file " + certificate.KeyFile,
		"tls-ca-cert-file " + certificate.CertFile,
	}
}

func tlsSection(own, trusted redistest.Certificate) string {
	return fmt.Sprintf("tls: {cert-file: %q, key-file: %q, ca-file: %q}", own.CertFile, own.KeyFile, trusted.CertFile)
}

func dialTLS(t *testing.T, addr string, settings *tls.Config) (*conn, error) {
	t.Helper()
	secured, err := tls.Dial("tcp", addr, settings)
	if err != nil {
		return nil, err
	}
	c := redistest.Over(t, secured)
	t.Cleanup(c.Close)
	_, err = c.TryDo("PING")
	return c, err
}

func TestTLSOnBothSidesIsVerified(t *testing.T) {
	t.Parallel()
	front, back := redistest.NewCertificate(t, t.TempDir()), redistest.NewCertificate(t, t.TempDir())
	addr := startTLSServer(t, back)
	p := startProxy(t, tlsSection(front, front), fmt.Sprintf("upstream: {url: 'rediss://%s', %s}", addr, tlsSection(back, back)), cacheWith())
	c, err := dialTLS(t, p.addr, front.Client)
	if err != nil {
		t.Fatal(err)
	}
	large := strings.Repeat("x", 700_000)
	c.Run("SET k "+large, "RPUSH jobs a", "BLPOP jobs 0")
	p.warm(c, "GET k", large)

	anonymous := front.Client.Clone()
	anonymous.Certificates = nil
	if _, err := dialTLS(t, p.addr, anonymous); err == nil {
		t.Error("a client without a certificate got in")
	}
	wary := startProxy(t, fmt.Sprintf("upstream: {url: 'rediss://%s', %s}", addr, tlsSection(back, front)))
	contains(t, wary.dial().Do("GET", "k").String(), "-ERR nearside: cannot reach Redis", "certificate")
}

func TestUnixSocketsOnBothSides(t *testing.T) {
	t.Parallel()
	front, back := socketPath(t), socketPath(t)
	server := redistest.Start(t, "unixsocket "+back)
	server.Do("SET", "k", "v")
	p := startProxy(t, "listen: [unix://"+front+", '127.0.0.1:0']", "upstream: {url: 'unix://"+back+"'}", cacheWith())
	p.warm(p.dial("WATCH k", "UNWATCH"), "GET k", "v")
	p.hit(redistest.Dial(t, p.Addrs()[1].String()), "GET k", "v")
}

func TestAClientThatSpeaksHTTPIsDropped(t *testing.T) {
	server, p := setUp(t)
	for _, request := range []string{"POST / HTTP/1.1\r\n", "Host: localhost\r\n"} {
		c := p.dial()
		c.SendBytes([]byte(request + "SET attacked 1\r\n"))
		c.ExpectClosed()
	}
	equal(t, "the number of keys", server.Do("DBSIZE").Int(), 0)
}

func TestARESP3ClientCanLogInAgain(t *testing.T) {
	p, _ := withUsers(t, "ann on >pw ~* +@all")
	c := p.dial("HELLO 3 AUTH default secret", "AUTH ann pw")
	c.Want("ACL WHOAMI", "ann")
	c.Run("HELLO 3 AUTH default secret", "RESET")
	c.Want("GET app:k", "-NOAUTH…")
}

func TestAClientThatCameDuringAnOutageStillNeedsThePassword(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret")
	server.Kill()
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	c := p.dial()
	c.Run("NEARSIDE INFO")
	server.Restart()
	p.redial("AUTH secret")
	c.Want("MULTI", "-NOAUTH…")
	c.Want("NEARSIDE FLUSH", "-NOAUTH…")
}

func TestARefusedMonitorLeavesTheLimitsBeforeAuthInPlace(t *testing.T) {
	p, _ := withUsers(t)
	c := p.dial()
	c.Want("MONITOR", "-NOAUTH…")
	c.SendBytes([]byte("*2\r\n$3\r\nGET\r\n$20000\r\n"))
	c.Expect("-ERR Protocol error: unauthenticated bulk length")
	c = p.dial()
	c.Want("MONITOR", "-NOAUTH…")
	c.Run("AUTH secret")
	p.warm(c, "GET app:k", "a")
}

func TestHousekeepingFollowsARotatedPassword(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass old")
	p, outsider := startProxy(t, upstreamAt(server.Addr), cacheWith("self-check: 0")), redistest.Dial(t, server.Addr)
	p.dial("AUTH old", "SET k v")
	outsider.Run("AUTH old", "CONFIG SET requirepass new")
	c := p.dial("AUTH new")
	p.warm(c, "GET k", "v")
	outsider.Run("SWAPDB 0 1")
	becomes(t, c, "GET k", "nil")
}

func TestTheEmptyUserNameIsNotTheDefaultUser(t *testing.T) {
	p, outsider := withUsers(t)
	outsider.Do("ACL", "SETUSER", "", "on", ">pw", "~app:*", "+@all")
	p.warm(p.dial("AUTH secret"), "GET other:k", "b")
	c := p.dial()
	equal(t, "AUTH's reply", c.Do("AUTH", "", "pw").String(), "OK")
	c.Want("GET other:k", "-NOPERM…")
	p.warm(c, "GET app:k", "a")
}

func TestARefusedCommandLeavesTheCacheAlone(t *testing.T) {
	p, _ := withUsers(t, "ann on >pw ~* +@all -swapdb -acl")
	c := p.dial("AUTH secret")
	p.warm(c, "GET app:k", "a")
	for _, command := range []string{"SWAPDB 0 1", "ACL SETUSER x"} {
		p.dial().Want(command, "-NOAUTH…")
		p.dial("AUTH ann pw").Want(command, "-NOPERM…")
		p.hit(c, "GET app:k", "a")
	}
}

func TestAnOverlongPasswordLeavesTheLoginAsItWas(t *testing.T) {
	p, outsider := withUsers(t)
	c, long := p.dial("AUTH secret"), strings.Repeat("x", 17000)
	equal(t, "AUTH's reply", c.Do("AUTH", long), outsider.Do("AUTH", long))
	outsider.Run("ACL SETUSER ann on +@all >" + long)
	c.Want("AUTH ann "+long, "-ERR nearside: Redis would refuse…")
	p.warm(c, "GET app:k", "a")
	outsider.Run("CLIENT KILL TYPE normal")
	eventually(t, "the shared connection is gone", func() bool { return p.sharedConns() == 0 })
	c.Want("AUTH ann "+long, "-ERR nearside: Redis would refuse…")
	c.Run("CLIENT TRACKING ON")
	c.Want("AUTH ann "+long, "-ERR nearside: Redis would refuse…")
	equal(t, "the number of outages", p.logs.FilterMessage("Redis is unreachable").Len(), 0)
}
