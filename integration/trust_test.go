package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// The proxy trusts only what it has checked: a user's access, the server's kind, its own grants.

func TestHitsEndWithAnyChangeOfTheirUser(t *testing.T) {
	t.Parallel()
	// The keeper is the user for housekeeping. Without one, the client's login is borrowed.
	type row struct{ keeper, rules, change string }
	const keeper = "username: keeper, password: pw"
	rows := []row{
		{keeper, "~*", "ACL SETUSER app off resetkeys"},
		// In these, the check itself stops working.
		{"", "~*", "ACL SETUSER app off resetkeys"},
		{"", "~*", "ACL SETUSER app resetpass >new -get"},
		{keeper, "~*", "ACL SETUSER keeper -acl; ACL SETUSER app resetkeys"},
		{keeper, "~*", "ACL SETUSER keeper off -@all; ACL SETUSER app resetkeys"},
	}
	if redistest.AtLeast(7) {
		rows = append(rows, row{keeper, "(~* +get +pttl)", "ACL SETUSER app clearselectors"})
	}
	if redistest.AtLeast(9, 1) {
		rows = append(rows, row{keeper, "~*", "ACL SETUSER app db=0"})
	}
	// All rows wait for the same second to pass.
	var refused []func() bool
	for _, row := range rows {
		server := redistest.Start(t, "requirepass secret", "user keeper on >pw ~* +@all", "user app on >pw +@all "+row.rules)
		p := startProxy(t, upstreamAt(server.Addr, row.keeper), cacheWith("self-check: 0"))
		c := p.dial("AUTH app pw", "SELECT 1")
		outsider := redistest.Dial(t, server.Addr)
		outsider.Run("AUTH secret")
		p.warm(c, "GET k", "nil")
		eventually(t, "the user has been checked", func() bool {
			return strings.Contains(outsider.Do("INFO", "commandstats").Text(), "cmdstat_acl")
		})
		c.Run("PING")
		p.warm(c, "GET k", "nil")
		outsider.Run(strings.Split(row.change, "; ")...)
		refused = append(refused, func() bool {
			got, err := c.TryDo("GET", "k")
			return err != nil || got.IsError()
		})
	}
	for i, row := range rows {
		t.Run(row.change, func(t *testing.T) { soon(t, 2, "the read is refused", refused[i]) })
	}
}

func TestTheProxysCertificateLogsNoClientIn(t *testing.T) {
	t.Parallel()
	certificate, port := redistest.NewCertificate(t, t.TempDir()), redistest.FreePort()
	user := certificate.Client.Certificates[0].Leaf.Subject.CommonName
	settings := append(tlsSettings(port, certificate), "requirepass secret", "user "+user+" on ~* +@all")
	if redistest.AtLeast(9) {
		settings = append(settings, "tls-auth-clients-user CN")
	}
	redistest.Start(t, settings...)
	p := startProxy(t, fmt.Sprintf("upstream: {url: 'rediss://%s', %s}", redistest.Loopback(port), tlsSection(certificate, certificate)), cacheWith())
	for range 2 {
		for _, command := range []string{"GET k", "SET k v", "ACL WHOAMI", "WATCH k", "BLPOP jobs 0.01", "INFO", "HELLO 3", "NEARSIDE INFO"} {
			p.dial().Want(command, "-NOAUTH…")
		}
		c := p.dial("AUTH secret")
		c.Want("ACL WHOAMI", "default")
		p.warm(c, "GET k", "nil")
	}
}

// setUpOtherServer is setUp for a server of another name, whose pushes come late, with the user's leave to cache.
func setUpOtherServer(t *testing.T, settings ...string) (*redistest.Server, *nearside) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t)
	network := startFramedRelay(t, server.Addr)
	network.RenameServer("other")
	network.DelayPushes(30 * time.Millisecond)
	return server, startProxy(t, upstreamAt(network.Addr), cacheWith(append(settings, "order: none")...))
}

func TestWritesAreSeenOnAServerWhosePushesComeLate(t *testing.T) {
	_, p := setUpOtherServer(t)
	reader, writer, otherUser := p.dial(), p.dial("ACL SETUSER ann on >pw ~* +@all"), p.dial("AUTH ann pw")
	for _, c := range []*conn{writer, otherUser} {
		for i, write := range []string{
			"SET @ new", "MSET other 1 @ new", "SET other new; RENAME other @", "EVAL redis.call('SET',KEYS[1],'new') 1 @",
			"MULTI; SET @ new; EXEC", "WATCH @; SET @ new; UNWATCH", "FLUSHDB; SET @ new",
		} {
			key := numbered(c.LocalAddr().String()+":", i)
			p.warm(reader, "GET "+key, "nil")
			c.Run(strings.Split(strings.ReplaceAll(write, "@", key), "; ")...)
			equal(t, "the value after "+write, reader.Do("GET", key).String(), "new")
		}
	}
}

func TestAnUnknownServerIsNotTrustedWithStrictReadsOrHashes(t *testing.T) {
	server, p := setUpOtherServer(t, strictRule)
	c := p.dial("HSET h f v")
	p.warm(c, "GET k", "nil")
	for i := range 5 {
		server.Do("SET", "strict:k", numbered("", i))
		for range 3 {
			p.miss(c, "GET strict:k", numbered("", i))
			p.miss(c, "HGET h f", "v")
			p.miss(c, "HGETALL h", "[f v]")
		}
	}
	p.awaitDegraded("other", func() {})
}

func TestAnOutsideSwapIsNoticedThroughAResetOfTheStatistics(t *testing.T) {
	server, p := setUp(t, "self-check: 0")
	c, outsider := p.dial("SET k v"), redistest.Dial(t, server.Addr)
	p.warm(c, "GET k", "v")
	outsider.Send("SWAPDB 0 1", "CONFIG RESETSTAT")
	outsider.Expect("OK", "OK")
	soon(t, 3, "the swap shows", func() bool { return c.Do("GET", "k").String() == "nil" })
}

func TestAMissingGrantIsNamedAndFailsNoCommand(t *testing.T) {
	t.Parallel()
	type row struct{ user, grant string }
	rows := []row{
		{"app", "client|tracking"}, {"app", "ping"}, {"app", "pttl"}, {"app", "touch"}, {"app", "time"},
		{"app", "multi"}, {"app", "exec"}, {"keeper", "info"}, {"keeper", "acl|getuser"},
	}
	if redistest.AtLeast(7, 4) {
		rows = append(rows, row{"app", "hpttl"}, row{"app", "hkeys"})
	}
	for _, row := range rows {
		t.Run(row.grant, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "user keeper on >pw ~* +@all", "user app on >pw ~* +@all", "maxmemory 1gb", "maxmemory-policy allkeys-lru")
			redistest.Dial(t, server.Addr).Run("ACL SETUSER "+row.user+" "+revoking(row.grant), "ACL SETUSER app "+revoking(row.grant), "SET k v", "HSET h f v")
			p := startProxy(t, upstreamAt(server.Addr, "username: keeper", "password: pw"), cacheWith())
			c, other := p.dial("AUTH app pw"), p.dial("AUTH app pw", "SELECT 1")
			p.awaitDegraded(row.grant, func() {
				for range 10 {
					c.Send("GET k", "HGET h f", "HGETALL h", "TTL k", "MGET k none")
					c.Expect("v", "v", "[f v]", "-1", "[v nil]")
				}
				other.Run("INCR n", "WATCH n")
				if row.grant != "multi" && row.grant != "exec" {
					other.Run("MULTI", "INCR n", "EXEC")
				}
				other.Run("UNWATCH", "LPUSH jobs a", "BRPOP jobs 0")
			})
		})
	}
}

func TestAMissingSelectIsNamedOnlyWhileAClientWantsIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user app on >pw ~* +@all -select")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	p.warm(p.dial(), "GET k", "nil")
	c := p.dial("AUTH app pw")
	equal(t, "what is degraded", p.Status().Degraded, "")
	contains(t, c.Do("SELECT", "1").String(), "-NOPERM")
	contains(t, p.Status().Degraded, `user "app", who needs the grant +select`)
	server.Do("ACL", "SETUSER", "app", "+select")
	becomes(t, c, "SELECT 1", "OK")
	contains(t, c.Do("SELECT", "99").String(), "out of range")
	equal(t, "what is degraded with the grant", p.Status().Degraded, "")
}

// revoking returns the rule that takes a grant away. Redis 6.2 can take only a whole command.
func revoking(grant string) string {
	if !redistest.AtLeast(7) {
		grant, _, _ = strings.Cut(grant, "|")
	}
	return "-" + grant
}

func TestAClusterServesWithoutTheGrantToListItsNodes(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	for _, node := range cluster.Primaries {
		node.Do("ACL", "SETUSER", "default", revoking("cluster|nodes"))
	}
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith())
	c := p.dial()
	p.awaitDegraded("cluster|nodes", func() {
		for i := range cluster.Primaries {
			c.Want("SET "+cluster.Tag(i)+" v", "OK")
			c.Want("GET "+cluster.Tag(i), "v")
		}
	})
	for i := range cluster.Primaries { // nothing says that the node owns its slots
		for range 3 {
			p.miss(c, "GET "+cluster.Tag(i), "v")
		}
	}
}
