package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy"
)

// Passwords change, and some are the proxy's alone.

// secretFile is replaced whole, as a mounted secret is.
type secretFile struct {
	t    *testing.T
	path string
}

func newSecretFile(t *testing.T, secret string) secretFile {
	f := secretFile{t, filepath.Join(t.TempDir(), "secret")}
	f.set(secret)
	return f
}

func (f secretFile) set(secret string) {
	f.t.Helper()
	equal(f.t, "the write's error", os.WriteFile(f.path+".new", []byte(secret+"\n"), 0o600), nil)
	equal(f.t, "the rename's error", os.Rename(f.path+".new", f.path), nil)
}

func (f secretFile) setting() string { return fmt.Sprintf("password-file: %q", f.path) }

// rotate changes the file, and waits until the proxy has read it.
func (p *nearside) rotate(f secretFile, secret string) {
	p.t.Helper()
	f.set(secret)
	eventually(p.t, "the file is read again", func() bool {
		u := p.Config().Upstream
		return u.Password == secret || u.Sentinel.Password == secret
	})
}

// tokenGate is a relay that knows, as a hosted server does, which token each open
// connection gave last, unless that was refused. Tokens are token-0 to token-9.
type tokenGate struct {
	t      *testing.T
	addr   string
	tokens sync.Map // by connection
}

func startTokenGate(t *testing.T, target string) *tokenGate {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	equal(t, "the listener's error", err, nil)
	t.Cleanup(func() { _ = listener.Close() })
	g := &tokenGate{t: t, addr: listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go g.carry(redistest.Over(t, client), target)
		}
	}()
	return g
}

func (g *tokenGate) carry(client *conn, target string) {
	defer client.Close()
	defer g.tokens.Delete(client)
	server, err := redistest.TryDial(g.t, target)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		defer client.Close()
		for reply, err := server.TryNext(time.Hour); err == nil; reply, err = server.TryNext(time.Hour) {
			if strings.HasPrefix(string(reply), "-WRONGPASS") {
				g.tokens.Delete(client)
			}
			_ = client.TrySend([]byte(reply))
		}
	}()
	for request, err := client.TryNext(time.Hour); err == nil; request, err = client.TryNext(time.Hour) {
		if at := strings.Index(string(request), "token-"); at >= 0 {
			g.tokens.Store(client, string(request)[at:at+len("token-0")])
		}
		_ = server.TrySend([]byte(request))
	}
}

// awaitRenewal waits until no open connection would be closed if a token ran out. The
// pools shrink after five seconds, which must not pass for a renewal.
func (g *tokenGate) awaitRenewal(token string) {
	g.t.Helper()
	soon(g.t, 4, "no connection depends on "+token, func() bool {
		renewed := true
		for _, last := range g.tokens.Range {
			renewed = renewed && last != token
		}
		return renewed
	})
}

// startTokenServer starts a server whose user app has token-1, and returns an administrator.
func startTokenServer(t *testing.T) (*tokenGate, *conn) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t, "requirepass admin")
	outsider := redistest.Dial(t, server.Addr)
	outsider.Run("AUTH admin", "ACL SETUSER app on >token-1 ~* &* +@all", "SET k v")
	return startTokenGate(t, server.Addr), outsider
}

// doesEverything uses a shared, a pooled and a dedicated connection, as a user.
func (p *nearside) doesEverything(c *conn, user string) {
	p.t.Helper()
	p.warm(c, "GET k", "v")
	c.Run("INCR n", "INFO server", "SELECT 0", "CLIENT SETNAME worker", "WATCH n", "MULTI", "INCR n", "EXEC", "RPUSH jobs a", "BLPOP jobs 1")
	c.Want("ACL WHOAMI", user)
}

func TestNoClientNoticesANewTokenInThePasswordFile(t *testing.T) {
	gate, outsider := startTokenServer(t)
	file := newSecretFile(t, "token-1")
	p := startProxy(t, upstreamAt(gate.addr, "username: app", file.setting(), "login-clients: true"), cacheWith())
	c, watcher, subscriber := p.dial(), p.dial("WATCH other"), p.dial("HELLO 3", "SUBSCRIBE news")
	p.doesEverything(c, "app")
	for _, change := range [][2]string{{"token-1", "token-2"}, {"token-2", "token-1"}} {
		outsider.Run("ACL SETUSER app >" + change[1])
		p.rotate(file, change[1])
		gate.awaitRenewal(change[0])
		outsider.Run("ACL SETUSER app <" + change[0])
		p.doesEverything(c, "app")
		p.doesEverything(p.dial(), "app")
	}
	c.Run("PUBLISH news hello")
	subscriber.Expect("[message news hello]")
	subscriber.Want("PING", "PONG")
	watcher.Send("MULTI", "GET k", "EXEC")
	watcher.Expect("OK", "QUEUED", "[v]")
	equal(t, "the refused logins", outsider.Do("ACL", "LOG").String(), "[]")
	equal(t, "a token's being logged", strings.Contains(p.logText(), "token-"), false)

	file.set("")
	eventually(t, "the empty file is named", func() bool { return strings.Contains(p.logText(), "is empty") })
	p.doesEverything(p.dial(), "app")
}

func TestAPasswordFileMayChangeBeforeOrAfterRedis(t *testing.T) {
	gate, outsider := startTokenServer(t)
	file := newSecretFile(t, "token-1")
	p := startProxy(t, upstreamAt(gate.addr, "username: app", file.setting(), "login-clients: true"), cacheWith())
	c := p.dial()
	p.doesEverything(c, "app")

	p.rotate(file, "token-2")
	eventually(t, "Redis has refused it", func() bool { return outsider.Do("ACL", "LOG").String() != "[]" })
	p.doesEverything(c, "app")
	p.doesEverything(p.dial(), "app")
	outsider.Run("ACL SETUSER app resetpass >token-2")
	p.doesEverything(c, "app")
	gate.awaitRenewal("token-1")

	outsider.Run("ACL SETUSER app resetpass >token-3", "ACL LOG RESET")
	eventually(t, "Redis has refused the old one", func() bool {
		p.doesEverything(p.dial(), "app")
		return outsider.Do("ACL", "LOG").String() != "[]"
	})
	p.doesEverything(c, "app")
	p.doesEverything(p.dial(), "app")
	p.rotate(file, "token-3")
	gate.awaitRenewal("token-2")
	outsider.Run("CLIENT KILL USER app")
	eventually(t, "the proxy logs in anew", func() bool { return p.tryCommands("INCR n").Int() > 0 })
	p.doesEverything(c, "app")
}

func TestTheSentinelsPasswordFileIsReadAgain(t *testing.T) {
	t.Parallel()
	first, second, file := redistest.Start(t), redistest.Start(t), newSecretFile(t, "old")
	first.Do("SET", "k", "first")
	second.Do("SET", "k", "second")
	sentinel := redistest.StartSentinel(t, first, "requirepass old")
	p := startProxy(t, fmt.Sprintf("upstream: {sentinel: {name: main, %s, addresses: ['%s']}}", file.setting(), sentinel.Addr), cacheWith())
	c := p.dial()
	p.warm(c, "GET k", "first")
	redistest.Dial(t, sentinel.Addr).Run("AUTH old", "ACL SETUSER default resetpass >new", "CLIENT KILL USER default",
		"SENTINEL REMOVE main", fmt.Sprintf("SENTINEL MONITOR main 127.0.0.1 %d 1", second.Port))
	first.Kill()
	p.rotate(file, "new")
	eventually(t, "the sentinel is heard", func() bool { return p.tryCommands("GET k").String() == "second" })
}

func TestLoginClientsSuppliesThePasswordToThoseWhoGiveNone(t *testing.T) {
	gate, outsider := startTokenServer(t)
	outsider.Run("ACL SETUSER ann on >pw ~mine +@all")
	p := startProxy(t, upstreamAt(gate.addr, "username: app", "password: token-1", "login-clients: true"), cacheWith())
	c := p.dial("HELLO 3", "NEARSIDE INFO")
	p.doesEverything(c, "app")
	c.Send("AUTH ann wrong", "ACL WHOAMI", "AUTH ann pw", "GET k", "RESET")
	c.Expect("-WRONGPASS…", "app", "OK", "-NOPERM…", "RESET")
	p.doesEverything(c, "app")
	c.Send("WATCH k", "RESET", "ACL WHOAMI", "SUBSCRIBE news", "RESET", "ACL WHOAMI")
	c.Expect("OK", "RESET", "app", "[subscribe news 1]", "RESET", "app")
	p.dial("AUTH ann pw").Want("GET k", "-NOPERM…")

	wrong := startProxy(t, upstreamAt(gate.addr, "username: app", "password: token-9", "login-clients: true"))
	contains(t, wrong.dial().Do("GET", "k").String(), "WRONGPASS")
	wrong.dial("AUTH ann pw").Want("GET mine", "nil")
}

func TestLoginClientsSuppliesTheCertificate(t *testing.T) {
	t.Parallel()
	certificate, port := redistest.NewCertificate(t, t.TempDir()), redistest.FreePort()
	user, settings := "default", append(tlsSettings(port, certificate), "user ann on >pw ~* +@all")
	if redistest.AtLeast(9) { // older servers take a certificate for admission alone
		user = certificate.Client.Certificates[0].Leaf.Subject.CommonName
		settings = append(settings, "requirepass secret", "user "+user+" on ~* &* +@all", "tls-auth-clients-user CN")
	}
	redistest.Start(t, settings...)
	p := startProxy(t, fmt.Sprintf("upstream: {url: 'rediss://%s', login-clients: true, %s}", redistest.Loopback(port), tlsSection(certificate, certificate)), cacheWith())
	c := p.dial("SET k v")
	for range 2 {
		p.doesEverything(c, user)
		c.Run("AUTH ann pw")
		p.doesEverything(c, "ann")
		c.Run("RESET")
		p.doesEverything(c, user)
		c.Run("WATCH k", "RESET")
	}
	equal(t, "what is degraded", p.Status().Degraded, "")
}

// unboundProxy starts a proxy that does not listen, and returns its inside.
func unboundProxy(t *testing.T, lines ...string) bridge.Parts {
	t.Helper()
	cfg, err := config.Parse("test.yaml", []byte(strings.Join(lines, "\n")))
	equal(t, "the config's error", err, nil)
	srv := proxy.New(cfg, nil)
	t.Cleanup(func() {
		atOnce, cancel := context.WithCancel(context.Background())
		cancel()
		srv.Shutdown(atOnce)
	})
	return bridge.PartsOf(srv)
}

// remoteClients starts a proxy whose clients count as being on another host.
func remoteClients(t *testing.T, lines ...string) (dial func() *conn) {
	t.Helper()
	parts := unboundProxy(t, lines...)
	remote := func(c wire.Conn, _ wire.Peer) wire.Handler { return parts.Frontend.Accept(c, wire.Peer{}) }
	return func() *conn { return redistest.Over(t, parts.Driver.Pipe(remote)) }
}

func TestProtectedModeGuardsTheLoginThatTheProxySupplies(t *testing.T) {
	gate, _ := startTokenServer(t)
	loggingIn := upstreamAt(gate.addr, "username: app", "password: token-1", "login-clients: true")
	dial := remoteClients(t, loggingIn)
	for _, command := range []string{"GET k", "PING", "HELLO 3", "NEARSIDE INFO", "AUTH wrong", "RESET"} {
		c := dial()
		c.Want(command, "-DENIED Nearside is in protected mode: with login-clients…")
		c.ExpectClosed()
	}
	remoteClients(t, loggingIn, "protected-mode: false")().Want("GET k", "v")
}

func TestAClientOutlivesItsPasswordUntilItsUserIsKilled(t *testing.T) {
	gate, outsider := startTokenServer(t)
	p := startProxy(t, upstreamAt(gate.addr), cacheWith())
	old := p.dial("AUTH app token-1")
	p.doesEverything(old, "app")
	outsider.Run("ACL SETUSER app resetpass >token-2")
	eventually(t, "the old password is refused", func() bool { return p.tryCommands("AUTH app token-1").IsError() })
	p.doesEverything(old, "app")

	fresh := p.dial("AUTH app token-2")
	p.doesEverything(old, "app")
	gate.awaitRenewal("token-1")
	p.doesEverything(fresh, "app")
	for db := range 5 { // more connections than were open
		old.Run(numbered("SELECT ", db+1), "INCR n")
	}
	old.Run("SELECT 0")

	outsider.Run("CLIENT KILL USER app")
	eventually(t, "the new password gets in again", func() bool { return p.tryCommands("AUTH app token-2", "INCR n").Int() > 0 })
	p.doesEverything(p.dial("AUTH app token-2"), "app")
	for _, command := range []string{"GET k", "INCR n", "INFO", "WATCH k"} {
		if got := tryAll(old, []string{command}); got != "" && !got.IsError() {
			t.Fatalf("%s gives %v to the old password", command, got)
		}
	}
}

func TestAPasswordAloneInTheURLIsNeverShown(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	for _, settings := range [][]string{nil, {"cluster-enabled yes"}} {
		server := redistest.Start(t, append(settings, "requirepass "+secret)...)
		outsider := redistest.Dial(t, server.Addr)
		outsider.Run("AUTH " + secret)
		if settings != nil {
			takeAllSlots(t, outsider)
		}
		outsider.Run("SET k v")
		p := startProxy(t, upstreamAt(secret+"@"+server.Addr, "login-clients: true"), cacheWith())
		c := p.dial()
		p.doesEverything(c, "default")

		// It is not tried as a name when it is refused.
		outsider.Run("ACL SETUSER default resetpass >other", "CLIENT KILL USER default")
		for range 3 {
			eventually(t, "it is refused", func() bool { return strings.Contains(p.tryCommands("INCR n").String(), "WRONGPASS") })
		}
		snapshot, _ := json.Marshal(p.Status())
		shown := string(snapshot) + p.logText() + outsider.Do("ACL", "LOG", "128").String()
		outsider.Run("ACL SETUSER default >" + secret)
		eventually(t, "it is a password again", func() bool { return p.tryCommands("INCR n").Int() > 0 })
		for _, command := range []string{"NEARSIDE INFO", "NEARSIDE CONFIG GET *"} {
			shown += p.tryCommands(command).String()
		}
		if strings.Contains(shown, secret) {
			t.Fatalf("the password shows in %s", shown)
		}
	}
}

func TestAWrongPasswordAloneInTheURLIsNotSentAsAName(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret")
	p := startProxy(t, upstreamAt("hunter2@"+server.Addr, "login-clients: true"), cacheWith())
	contains(t, p.tryCommands("INCR n").String(), "WRONGPASS")
	outsider := redistest.Dial(t, server.Addr)
	outsider.Run("AUTH secret")
	if log := outsider.Do("ACL", "LOG").String(); strings.Contains(log, "hunter2") {
		t.Fatalf("the password shows in %s", log)
	}
}

func TestAUserNameInTheURLEndsInAColonOrHasItsPasswordElsewhere(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret", "user open on nopass ~* &* +@all", "user ann on >pw ~* &* +@all")
	redistest.Dial(t, server.Addr).Run("AUTH secret", "SET k v")
	for word, more := range map[string]string{"open:": "", "ann": "password: pw"} {
		user := strings.TrimSuffix(word, ":")
		network := startRelay(t, server.Addr)
		network.Partition(true) // so that clients come before Redis has accepted the login
		p := startProxy(t, upstreamAt(word+"@"+network.Addr, "login-clients: true", more), cacheWith())
		c := p.dial()
		c.Send("ACL WHOAMI")
		eventually(t, "the client waits", func() bool { return network.Dials() >= 3 })
		network.Partition(false)
		c.Expect(user)
		p.doesEverything(c, user)
		p.doesEverything(p.dial(), user)
		equal(t, "what is degraded", p.Status().Degraded, "")
	}
}

func TestAUserWithoutAPasswordKeepsHouse(t *testing.T) {
	t.Parallel()
	for _, settings := range [][]string{nil, {"cluster-enabled yes"}} {
		server := redistest.Start(t, append(settings, "requirepass secret", "user house on nopass +info +acl|getuser +cluster",
			"user app on >pw ~* +@all -info -acl -cluster +cluster|info")...)
		outsider := redistest.Dial(t, server.Addr)
		if outsider.Run("AUTH secret"); settings != nil {
			takeAllSlots(t, outsider)
		}
		for _, upstream := range []string{upstreamAt(server.Addr, "username: house"), upstreamAt("house:@" + server.Addr)} {
			outsider.Run("ACL SETUSER app +get")
			p := startProxy(t, upstream, cacheWith("self-check: 0"))
			c := p.dial("AUTH app pw", "SET k v")
			p.warm(c, "GET k", "v")
			p.dial().Want("GET k", "-NOAUTH…")
			eventually(t, "nothing is degraded", func() bool { return p.Status().Degraded == "" })
			outsider.Run("ACL SETUSER app -get")
			eventually(t, "the change is noticed", func() bool { return c.Do("GET", "k").IsError() })
		}
	}
}

// From Redis 7.2 on, a failed AUTH gets no reply while another reply is pending.
func TestAWrongPasswordIsAnsweredOnAConnectionThatAwaitsAReply(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	c := p.dial("AUTH secret", "INFO server")
	server.Signal(syscall.SIGSTOP)
	eventually(t, "the pooled connections await the reply to a PING", func() bool { return p.Status().Nodes[0].State == status.StateSilent })
	c.Send("AUTH wrong")
	c.ExpectSilence()
	server.Signal(syscall.SIGCONT)
	got, _ := c.TryNext(3 * time.Second) // less than the proxy's own patience
	contains(t, got.String(), "WRONGPASS")
}
