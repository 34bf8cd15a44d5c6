package integration

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/status"
)

// Promise 11: faults look as they do on Redis.

// refuses reports whether a dial fails as it does when no server is there.
func refuses(t *testing.T, addr string) bool {
	c, err := redistest.TryDial(t, addr)
	if err == nil {
		c.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT)
}

// redial connects as soon as the proxy takes clients again.
func (p *nearside) redial(commands ...string) *conn {
	p.t.Helper()
	eventually(p.t, "the proxy is ready", func() bool { return p.Status().Ready && !refuses(p.t, p.addr) })
	return p.dial(commands...)
}

func TestALostRedisClosesTheClientsAndRefusesNewOnes(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := startProxy(t, fmt.Sprintf("listen: ['127.0.0.1:0', '%s', 'unix://%s']", redistest.Loopback(redistest.FreePort()), socketPath(t)),
		upstreamAt(server.Addr), cacheWith())
	for range 2 {
		idle, reader, subscriber, worker := p.redial("PING"), p.dial("SET k v"), p.dial("SUBSCRIBE news"), p.dial()
		p.warm(reader, "GET k", "v")
		worker.Send("BRPOP jobs 0")
		awaitBlocked(t, server, "1")
		server.Kill()
		for _, c := range []*conn{idle, reader, subscriber, worker} {
			c.ExpectClosed()
		}
		for _, addr := range p.Addrs() {
			equal(t, "whether "+addr.String()+" refuses", refuses(t, addr.String()), true)
		}
		if _, err := p.DialContext(t.Context(), "", ""); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a dial within the process gives %v", err)
		}
		if taken, err := net.Listen("tcp", p.Addrs()[1].String()); err == nil {
			_ = taken.Close()
			t.Error("another program could take the port")
		}
		server.Restart()
		p.redial()
		for _, addr := range p.Addrs() {
			redistest.Dial(t, addr.String()).Want("GET k", "nil")
		}
	}
}

func TestAnOutageNamesItsCauseAndOutlastsAnUpgrade(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	d := startUpgradable(t, upstreamAt(server.Addr), cacheWith())
	c := d.dial("PING")
	server.Kill()
	c.ExpectClosed()
	d.await("clients are closed and refused", 1)
	d.upgrade()
	code, body := (&daemon{t: t, adminAddr: d.adminAddr}).get("/readyz")
	equal(t, "the status of /readyz", code, http.StatusServiceUnavailable)
	contains(t, body, "cannot reach Redis at "+server.Addr, "connection refused")
	equal(t, "whether both listeners refuse", refuses(t, d.addr) && refuses(t, d.path("s")), true)
	server.Restart()
	for _, addr := range []string{d.addr, d.path("s")} {
		eventually(t, "it listens again", func() bool { return !refuses(t, addr) })
		redistest.Dial(t, addr).Want("PING", "PONG")
	}
}

func TestASubscriberThatReconnectsDuringAnOutageHearsMessagesAgain(t *testing.T) {
	for _, setting := range []string{"stale-if-error: 0s", staleForLong} {
		t.Run(setting, func(t *testing.T) {
			server, p := setUp(t, setting)
			client := redis.NewClient(&redis.Options{Addr: p.addr})
			defer func() { _ = client.Close() }()
			subscription := client.Subscribe(t.Context(), "news")
			defer func() { _ = subscription.Close() }()
			messages := subscription.Channel()
			for range 2 {
				eventually(t, "it is subscribed", func() bool { return server.Do("PUBLISH", "news", "hello").Int() == 1 })
				equal(t, "the message", (<-messages).Payload, "hello")
				server.Kill()
				p.finds(status.StateUnreachable)
				time.Sleep(700 * time.Millisecond) // in which it tries again
				server.Restart()
			}
		})
	}
}

func TestHoldKeepsClientsAndTheirUnsentCommands(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := startProxy(t, upstreamAt(server.Addr, "hold: 1m"), cacheWith())
	old := p.dial("SELECT 2", "SET k v")
	server.Kill()
	p.finds(status.StateUnreachable)
	newcomer, subscriber := p.dial(), p.dial()
	old.Send("INCR n", "MULTI", "INCR n", "EXEC")
	newcomer.Send("HELLO 3", "SELECT 1", "INCR n")
	subscriber.Send("SUBSCRIBE news")
	time.Sleep(700 * time.Millisecond) // past the wait of one attempt
	server.Restart()
	old.Expect("1", "OK", "QUEUED", "[2]")
	newcomer.Expect("[server…", "OK", "1")
	subscriber.Expect("[subscribe news 1]")

	cfg := p.Config()
	cfg.Upstream.Hold = 300 * time.Millisecond
	p.Reload(cfg)
	server.Kill()
	p.finds(status.StateUnreachable)
	old.ExpectClosed()
	equal(t, "whether it refuses", refuses(t, p.addr), true)
}

// Libraries such as ioredis wait for the end of LOADING only when they connect.
func TestHeldClientsNeverSeeRedisLoading(t *testing.T) {
	for _, hold := range []string{"1m", "700ms"} {
		t.Run(hold, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "requirepass secret", "key-load-delay 500", "rdbcompression no")
			redistest.Dial(t, server.Addr).Run("AUTH secret", "DEBUG POPULATE 4000 key 10000", "SAVE") // it answers after each 2 MB
			p := startProxy(t, upstreamAt(server.Addr, "hold: "+hold), cacheWith())
			c := p.dial("AUTH secret", "PING")
			server.Kill()
			p.finds(status.StateUnreachable)
			c.Send("INCR n")
			server.Restart()
			if hold == "1m" {
				c.Expect("1")
			} else {
				c.ExpectClosed()
			}
			p.redial("AUTH secret", "GET n")
		})
	}
}

func TestAClusterNodesOutageGivesCLUSTERDOWNAndThatOfAllRefuses(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false, "cluster-node-timeout 60000")
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr, "timeout: 1s"), cacheWith())
	lost, kept := cluster.Tag(0), cluster.Tag(2)
	c, subscriber := p.dial("MSET "+lost+" a "+kept+" b"), p.dial("PING")
	cluster.Primaries[0].Kill()
	eventually(t, "the proxy misses the node", func() bool { return p.logs.FilterMessage("Redis is unreachable").Len() > 0 })
	c.Send("INCR "+lost+"n", "GET "+lost, "GET "+kept, "PING")
	c.Expect("-CLUSTERDOWN…", "-CLUSTERDOWN…", "b", "PONG")
	if redistest.AtLeast(7) {
		subscriber.Send("SSUBSCRIBE " + lost)
		subscriber.ExpectClosed()
	}
	cluster.Primaries[1].Kill()
	cluster.Primaries[2].Kill()
	c.ExpectClosed()
	equal(t, "whether it refuses", refuses(t, p.addr), true)
	cluster.Primaries[2].Restart()
	p.redial().Want("ECHO back", "back")
}

func TestConnectionsThatStillServeAreNoOutage(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c, subscriber := p.dial("SET k v"), p.dial("SUBSCRIBE news")
	network.Point(redistest.Loopback(redistest.FreePort()))
	closed := false
	for range 10 { // more than the pool holds
		other := p.dial()
		got, err := other.TryDo("SUBSCRIBE", "other")
		if closed = err != nil; closed {
			break
		}
		equal(t, "the reply", got.String(), "[subscribe other 1]")
	}
	equal(t, "whether a subscriber without a connection was closed", closed, true)
	c.Want("INCR n", "1")
	server.Do("PUBLISH", "news", "hello")
	subscriber.Expect("[message news hello]")
	network.Point(server.Addr)
	p.finds(status.StateServing)
	p.dial("SUBSCRIBE other")
}

// These take upstream.timeout down, so that a short silence outlasts every wait of the proxy's.

func TestANewClientWaitsOutAPause(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := startProxy(t, upstreamAt(server.Addr, "timeout: 200ms"), cacheWith())
	old := p.dial("SET k v")
	server.Do("CLIENT", "PAUSE", "2500", "ALL")
	var clients []*conn
	for i := range 6 {
		clients = append(clients, p.dial())
		clients[i].Send("HELLO 3 SETNAME app", numbered("SELECT ", i), "INCR n", "SUBSCRIBE news")
	}
	old.Send("INCR m")
	for _, c := range clients {
		c.Expect("[server…", "OK", "1", "[subscribe news 1]")
	}
	old.Expect("1")
	equal(t, "the number of outages", p.logs.FilterMessageSnippet("unreachable").Len(), 0)
}

func TestWorkersWaitOutAStallThatFillsRedisBacklog(t *testing.T) {
	const workers = 60
	t.Parallel()
	server := redistest.Start(t, "tcp-backlog 8")
	p := startProxy(t, upstreamAt(server.Addr, "timeout: 500ms"), cacheWith())
	p.dial("RPUSH jobs "+repeated(workers+1, "job", " "), "BRPOP jobs 0")
	server.Signal(syscall.SIGSTOP)
	var clients []*conn
	for i := range workers {
		clients = append(clients, p.dial())
		clients[i].Send("BRPOP jobs 0")
	}
	time.Sleep(2500 * time.Millisecond)
	server.Signal(syscall.SIGCONT)
	for _, c := range clients {
		c.Expect("[jobs job]")
	}
	equal(t, "the number of outages", p.logs.FilterMessageSnippet("unreachable").Len(), 0)
}

// startSecured starts a server, and returns the setting that reaches it over TLS.
func startSecured(t *testing.T, more ...string) (server *redistest.Server, upstream string) {
	t.Helper()
	port, certificate := redistest.FreePort(), redistest.NewCertificate(t, t.TempDir())
	server = redistest.Start(t, tlsSettings(port, certificate)...)
	return server, upstreamAt(redistest.Loopback(port), append(more, tlsSection(certificate, certificate))...)
}

func TestAWriteWaitsOutALongCommandOverTLS(t *testing.T) {
	t.Parallel()
	server, upstream := startSecured(t, "timeout: 500ms")
	p := startProxy(t, upstream, cacheWith())
	c := p.dial("INCR n")
	server.Signal(syscall.SIGSTOP)
	c.Send("INCR n")
	time.Sleep(2500 * time.Millisecond)
	server.Signal(syscall.SIGCONT)
	c.Expect("2")
}

func TestAScriptsREADONLYSaysNothingOfTheRole(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user default on nopass ~* &* +@all -info")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	c, subscriber := p.dial("SET k v"), p.dial("SUBSCRIBE news")
	p.warm(c, "GET k", "v")
	for range 30 {
		for _, text := range []string{"READONLY shop is closed", "READONLY You can't write against a read only replica."} {
			contains(t, c.Do("EVAL", "return redis.error_reply(ARGV[1])", "0", text).String(), "-"+text)
		}
		time.Sleep(20 * time.Millisecond) // so that the rounds span two trial dials
	}
	p.warm(c, "GET k", "v")
	equal(t, "the flushes", p.Status().Flushes[status.CauseDisconnect], 0)
	c.Want("PUBLISH news hello", "1")
	subscriber.Expect("[message news hello]")
}

func TestSubscribersStayWhenANameRotatesAmongReplicas(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replicas := []*redistest.Server{redistest.StartReplica(t, primary), redistest.Start(t, fmt.Sprintf("replicaof 127.0.0.1 %d", primary.Port))}
	eventually(t, "both replicas follow", func() bool { return redistest.Dial(t, primary.Addr).Do("WAIT", "2", "20").Int() == 2 })
	network := startRelay(t, replicas[0].Addr)
	p := startProxy(t, upstreamAt(network.Addr), cacheWith())
	c, subscribers := p.dial(), []*conn{p.dial("SUBSCRIBE news")}
	for round := 1; round <= 2; round++ {
		network.Point(replicas[round%2].Addr)
		eventually(t, "the proxy has moved", func() bool {
			subscribers = append(subscribers, p.dial("SUBSCRIBE news")) // which soon needs a dial
			return p.logs.FilterMessageSnippet("leads to another server").Len() == round
		})
		primary.Do("SET", "k", numbered("v", round))
		becomes(t, c, "GET k", numbered("v", round))
		p.warm(c, "GET k", numbered("v", round))
		primary.Do("PUBLISH", "news", "hello")
		for _, subscriber := range subscribers {
			subscriber.Expect("[message news hello]")
		}
	}
}

// startDaemonWithin starts the proxy with a limit on its file descriptors.
func startDaemonWithin(t *testing.T, descriptors int, lines ...string) *daemon {
	t.Helper()
	program, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	d := &daemon{
		t: t, file: filepath.Join(t.TempDir(), "nearside.yaml"),
		addr: redistest.Loopback(redistest.FreePort()), adminAddr: redistest.Loopback(redistest.FreePort()),
	}
	d.configure(lines...)
	script := fmt.Sprintf(`ulimit -n %d && GOMAXPROCS=2 exec "$@"`, descriptors) // each core's loop takes some
	d.Process = redistest.Spawn(t, "sh", "-c", script, "sh", program, "--config", d.file, "--listen", d.addr)
	equal(t, "having started", d.Prints(t, "ready for clients"), true)
	return d
}

func TestClientsPastTheDescriptorsAreTurnedAwayAndRedisIsReachedAgain(t *testing.T) {
	for _, hold := range []string{"0s", "1m"} {
		t.Run("hold: "+hold, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			d := startDaemonWithin(t, 100, upstreamAt(server.Addr, "hold: "+hold), cacheWith())
			crowd := func() (served []*conn) {
				for range 150 {
					c := d.dial()
					_ = c.TrySend(redistest.Requests("INCR n")) // it may have been closed already
					if got := c.Next(); got.IsError() {
						equal(t, "the error", got.String(), "-ERR max number of clients reached")
					} else {
						served = append(served, c)
					}
				}
				if len(served) < 40 || len(served) > 75 {
					t.Fatalf("%d clients were served", len(served))
				}
				return served
			}
			served := crowd()
			server.Kill()
			d.Prints(t, "Redis is unreachable")
			if hold == "0s" {
				for _, c := range served {
					c.ExpectClosed() // and it keeps its socket, as a pool does
				}
			}
			server.Restart()
			if hold == "0s" {
				eventually(t, "it listens again", func() bool { return !refuses(t, d.addr) })
				served = crowd()
			}
			for _, c := range served {
				c.Run("INCR n")
			}
			equal(t, "whether descriptors ran out", strings.Contains(d.Output(), "too many open files"), false)
		})
	}
}

func TestTheOldProcessCarriesOnIfTheNewOneDiesInTheHandOver(t *testing.T) {
	t.Parallel()
	d := startUpgradable(t, upstreamAt(redistest.Start(t).Addr), cacheWith(), "shutdown-timeout: 1m")
	old, staying := d.latest(), d.dial("WATCH k")
	t.Cleanup(func() { _ = syscall.Kill(old, syscall.SIGKILL) })
	d.beginUpgrade()
	d.signal(syscall.SIGKILL, "this process carries on")
	equal(t, "the notification", d.notification(), fmt.Sprint("MAINPID=", old))
	equal(t, "whether it logged a success", strings.Contains(d.log(), "has taken over"), false)
	staying.Run("MULTI", "SET k v", "EXEC")
	awaitHit(t, d.dial(), "GET k", "v")
	redistest.Dial(t, d.path("s")).Want("GET k", "v")
	code, _ := (&daemon{t: t, adminAddr: d.adminAddr}).get("/readyz")
	equal(t, "the status of /readyz", code, http.StatusOK)
}

func TestTheOldProcessDoesNotOutliveANewOneThatIsStopped(t *testing.T) {
	t.Parallel()
	d := startUpgradable(t, upstreamAt(redistest.Start(t).Addr), cacheWith(), "shutdown-timeout: 1m")
	staying := d.dial("WATCH k")
	d.beginUpgrade()
	d.signal(syscall.SIGTERM, "shutting down")
	eventually(t, "nothing listens", func() bool { return refuses(t, d.addr) })
	_, _ = staying.TryDo("UNWATCH")
	staying.ExpectClosed()
	equal(t, "whether it carried on", strings.Contains(d.log(), "carries on"), false)
}
