package integration

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// binary builds the command once, without the race detector, whose memory would count.
var binary func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "nearside")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = sync.OnceValues(func() (string, error) {
		path := filepath.Join(dir, "nearside")
		build := exec.Command("go", "build", "-o", path, "../cmd/nearside")
		build.Env = append(os.Environ(), "CGO_ENABLED=0") // as it is released
		if out, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, out)
		}
		return path, nil
	})
	m.Run()
}

func spawn(t *testing.T, args ...string) *redistest.Process {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	return redistest.Spawn(t, path, args...)
}

// daemon is the proxy in a process of its own.
type daemon struct {
	*redistest.Process
	t                     *testing.T
	file, addr, adminAddr string
}

func startDaemon(t *testing.T, lines ...string) *daemon {
	t.Helper()
	d := &daemon{
		t: t, file: filepath.Join(t.TempDir(), "nearside.yaml"),
		addr: redistest.Loopback(redistest.FreePort()), adminAddr: redistest.Loopback(redistest.FreePort()),
	}
	d.configure(lines...)
	if d.Process = spawn(t, "--config", d.file, "--listen", d.addr); !d.Prints(t, "ready for clients") {
		t.Fatal(d.Output())
	}
	return d
}

func (d *daemon) configure(lines ...string) {
	text := strings.Join(append(lines, "admin: {listen: '"+d.adminAddr+"'}"), "\n")
	if err := os.WriteFile(d.file, []byte(text), 0o600); err != nil {
		d.t.Fatal(err)
	}
}

func (d *daemon) reload(logged string, lines ...string) {
	d.t.Helper()
	before := strings.Count(d.Output(), logged)
	d.configure(lines...)
	d.Signal(syscall.SIGHUP)
	eventually(d.t, "the log says "+logged, func() bool { return strings.Count(d.Output(), logged) > before })
}

func (d *daemon) dial(commands ...string) *conn {
	d.t.Helper()
	c := redistest.Dial(d.t, d.addr)
	c.Run(commands...)
	return c
}

func (d *daemon) get(path string) (code int, body string) {
	d.t.Helper()
	response, err := http.Get("http://" + d.adminAddr + path)
	if err != nil {
		d.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func TestSIGHUPReloadsAndKeepsClients(t *testing.T) {
	t.Parallel()
	upstream := upstreamAt(redistest.Start(t).Addr)
	d := startDaemon(t, upstream, cacheWith())
	c := d.dial("SET k v", "GET k", "GET k")
	_, metrics := d.get("/metrics")
	contains(t, metrics, "\nnearside_hits_total 1\n")
	c.Run("SET k changed")
	c.Want("GET k", "changed")
	_, metrics = d.get("/metrics")
	contains(t, metrics, "\nnearside_invalidations_total 1\n")
	c.Run("SET k v")

	c.Run("NEARSIDE CONFIG SET mode shadow")
	d.reload("was reloaded", upstream, cacheWith("max-age: 1m"))
	c.Want("NEARSIDE CONFIG GET mode", "[mode shadow]")
	c.Want("NEARSIDE CONFIG GET max-age", "[max-age 1m0s]")

	d.reload("was reloaded", upstream, cacheWith("mode: bypass"), "limits: {max-clients: 1}", "log: {format: json}")
	contains(t, d.Output(), "until a restart", "log.format")
	c.Want("NEARSIDE CONFIG GET mode", "[mode bypass]")
	c.Want("GET k", "v")
	d.dial().Expect("-ERR max number of clients reached")

	d.reload("nothing has changed", upstream, cacheWith("mode: shadow", "maxmemory: lots"))
	contains(t, d.Output(), "nearside.yaml:2: cache.maxmemory")
	c.Want("NEARSIDE CONFIG GET mode", "[mode bypass]")

	d.configure(upstream, "log: {level: error}")
	d.Signal(syscall.SIGHUP)
	becomes(t, c, "NEARSIDE CONFIG GET mode", "[mode cache]")
	d.Signal(syscall.SIGTERM)
	equal(t, "the exit code", d.Wait(), 0)
	equal(t, "whether info is still logged", strings.Contains(d.Output(), "shutting down"), false)
}

func TestSIGHUPRenewsCertificates(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	old := redistest.NewCertificate(t, dir)
	lines := []string{upstreamAt(redistest.Start(t).Addr), tlsSection(old, old)}
	d := startDaemon(t, lines...)
	c, err := dialTLS(t, d.addr, old.Client)
	equal(t, "the error with the old certificate", err, nil)
	renewed := redistest.NewCertificate(t, dir)
	d.reload("was reloaded", lines...)
	_, err = dialTLS(t, d.addr, renewed.Client)
	equal(t, "the error with the new certificate", err, nil)
	c.Want("PING", "PONG")
}

func TestSIGTERMFinishesTheCommandsInFlight(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	network := startRelay(t, server.Addr)
	d := startDaemon(t, upstreamAt(network.Addr), cacheWith(), "shutdown-timeout: 2s")
	idle, busy, blocked := d.dial("PING"), d.dial("PING"), d.dial()
	code, _ := d.get("/readyz")
	equal(t, "readiness", code, http.StatusOK)
	blocked.Send("BLPOP jobs 0")
	awaitBlocked(t, server, "1")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	busy.Send("INCR n")
	awaitHeld(t, shared.Replies, ":1\r\n")
	d.Signal(syscall.SIGTERM)
	idle.ExpectClosed()
	for _, addr := range []string{d.addr, d.adminAddr} {
		listener, err := net.Listen("tcp", addr)
		equal(t, "the error in binding "+addr, err, nil)
		_ = listener.Close()
	}
	shared.Release()
	busy.Expect("1")
	busy.ExpectClosed()
	blocked.ExpectClosed()
	equal(t, "the exit code", d.Wait(), 0)
}

func TestAFrozenProxyServesNoHitWhenItWakes(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	d := startDaemon(t, upstreamAt(server.Addr), cacheWith("max-staleness: 100ms"))
	c := d.dial("SET k 0")
	for i := range 5 {
		before := c.Do("NEARSIDE", "INFO").Info("hits")
		eventually(t, "there is a hit", func() bool { c.Run("GET k"); return c.Do("NEARSIDE", "INFO").Info("hits") != before })
		d.Signal(syscall.SIGSTOP)
		want := server.Do("INCR", "k").String()
		time.Sleep(120 * time.Millisecond)
		c.Send("GET k")
		d.Signal(syscall.SIGCONT)
		equal(t, numbered("read ", i), c.Next().String(), want)
	}
}

func TestTheCommandNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "bad.yaml")
	if err := os.WriteFile(file, []byte("cache:\n  maxmemory-policy: newest\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	embedded := filepath.Join(t.TempDir(), "embedded.yaml")
	equal(t, "the error in writing", os.WriteFile(embedded, []byte("listen: []"), 0o600), nil)
	server, certificate := redistest.Start(t, "requirepass hunter2"), redistest.NewCertificate(t, t.TempDir())
	redistest.Dial(t, server.Addr).Run("AUTH hunter2", "ACL SETUSER weak on >hunter2 ~* +@all -pttl")
	connect := func(url string) []string { return []string{"check", "--connect", "--upstream", url} }
	for _, c := range []struct {
		args []string
		code int
		says []string
	}{
		{[]string{"--version"}, 0, []string{"nearside "}},
		{[]string{"--help"}, 0, []string{"Usage"}},
		{[]string{"--lisen"}, 2, []string{"-lisen", "Usage"}},
		{[]string{"--config", file}, 1, []string{"bad.yaml:2: cache.maxmemory-policy", "allkeys-lru"}},
		{[]string{"check", "--config", file}, 1, []string{"bad.yaml:2: cache.maxmemory-policy", "allkeys-lru"}},
		{[]string{"check", "--config", "../configs/minimal.yaml"}, 0, []string{"is valid"}},
		{[]string{"--upstream", "redis://:hunter2@host:x"}, 1, []string{"--upstream: not a Redis URL"}},
		{[]string{"--upstream", "redis://" + server.Addr, "--listen", server.Addr}, 1, []string{"cannot listen on " + server.Addr}},
		{connect("redis://:hunter2@" + server.Addr), 0, []string{"ok    grant +client|tracking", "round trip"}},
		{append(connect("redis://:hunter2@"+server.Addr), "--user", "weak:hunter2"), 1, []string{"ACL SETUSER weak +pttl"}},
		{append(connect("redis://"+server.Addr), "--user", "hunter2"), 2, []string{"--user takes NAME:PASSWORD"}},
		{[]string{"check", "--upstream", "redis://h?colour=red"}, 0, []string{"warn  config", "colour"}},
		{[]string{"check", "--config", os.DevNull}, 0, []string{"warn  config", "is empty"}},
		{[]string{"--config", embedded}, 1, []string{"listen is empty"}},
		{connect("redis://" + server.Addr), 1, []string{"FAIL  credentials", "to mend"}},
		{connect("redis://weak:hunter2@" + server.Addr), 1, []string{"FAIL  grant +pttl", "ACL SETUSER weak +pttl"}},
		{connect("redis://" + redistest.Loopback(redistest.FreePort())), 1, []string{"FAIL  reachability", "to mend"}},
		{connect("rediss://" + startTLSServer(t, certificate)), 1, []string{"FAIL  TLS", "ca-file"}},
		{connect("redis://" + redistest.Start(t, `rename-command HELLO ""`).Addr), 1, []string{"FAIL  version"}},
	} {
		process := spawn(t, c.args...)
		equal(t, fmt.Sprint("the exit code for ", c.args), process.Wait(), c.code)
		contains(t, process.Output(), c.says...)
		equal(t, "whether the password was printed", strings.Contains(process.Output(), "hunter2"), false)
	}
}
