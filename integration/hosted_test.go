package integration

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// Certificates and addresses are as hosted servers have them.

// takeAllSlots makes a node a Cluster by itself.
func takeAllSlots(t *testing.T, node *conn) {
	t.Helper()
	args := []string{"CLUSTER", "ADDSLOTS"}
	for slot := range hashslot.Count {
		args = append(args, strconv.Itoa(slot))
	}
	node.Do(args...)
	eventually(t, "the Cluster is up", func() bool { return node.Do("CLUSTER", "INFO").Info("cluster_state") == "ok" })
}

func tlsUpstream(addr string, settings ...string) string {
	return fmt.Sprintf("upstream: {url: 'rediss://%s', tls: {%s}}", addr, strings.Join(settings, ", "))
}

func trusting(c redistest.Certificate) string { return fmt.Sprintf("ca-file: %q", c.CertFile) }

func presenting(c redistest.Certificate) string {
	return fmt.Sprintf("cert-file: %q, key-file: %q", c.CertFile, c.KeyFile)
}

func TestVerifySaysHowMuchOfACertificateCounts(t *testing.T) {
	t.Parallel()
	certificate := redistest.NewCertificate(t, t.TempDir(), "cache.example")
	addr := startTLSServer(t, certificate)
	for _, settings := range []string{"verify: none", "verify: ca, " + trusting(certificate), "server-name: cache.example, " + trusting(certificate)} {
		p := startProxy(t, tlsUpstream(addr, presenting(certificate), settings), cacheWith())
		p.doesEverything(p.dial("SET k v"), "default")
		equal(t, "the warning for "+settings, strings.Contains(p.logText(), "not verified"), settings == "verify: none")
	}
}

// startHangingUp starts a port that closes each connection once it has been sent something.
func startHangingUp(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	equal(t, "the listener's error", err, nil)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			_, _ = io.CopyN(io.Discard, c, 1)
			_ = c.Close()
		}
	}()
	return listener.Addr().String()
}

func TestEachTLSFailureNamesItsSetting(t *testing.T) {
	t.Parallel()
	named, other := redistest.NewCertificate(t, t.TempDir(), "cache.example"), redistest.NewCertificate(t, t.TempDir())
	addr, plain, gone := startTLSServer(t, named), redistest.Start(t), redistest.Start(t)
	silent := startRelay(t, plain.Addr)
	silent.Partition(true)
	gone.Kill()
	for name, c := range map[string]struct{ upstream, remedy string }{
		"another name":          {tlsUpstream(addr, presenting(named), trusting(named)), "set server-name"},
		"another CA":            {tlsUpstream(addr, presenting(named), trusting(other), "server-name: cache.example"), "in ca-file"},
		"another CA, any name":  {tlsUpstream(addr, presenting(named), trusting(other), "verify: ca"), "in ca-file"},
		"no client certificate": {tlsUpstream(addr, "verify: none"), "cert-file and key-file"},
		"a refused one":         {tlsUpstream(addr, presenting(other), "verify: none"), "cert-file and key-file"},
		"a plain port":          {"upstream: {timeout: 300ms, url: 'rediss://" + plain.Addr + "'}", "use redis://"},
		"a silent port":         {"upstream: {timeout: 300ms, url: 'rediss://" + silent.Addr + "'}", "use redis://"},
		"a port that hangs up":  {tlsUpstream(startHangingUp(t)), "use redis://"},
		"no TLS to a TLS port":  {upstreamAt(addr), "rediss://"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startProxy(t, c.upstream)
			eventually(t, "a client is told "+c.remedy, func() bool { return strings.Contains(p.tryCommands("GET k").String(), c.remedy) })
			contains(t, p.logText(), c.remedy)
		})
	}
	if got := startProxy(t, tlsUpstream(gone.Addr)).tryCommands("GET k"); !got.IsError() || strings.Contains(got.String(), "TLS") {
		t.Errorf("a server that is down gives %v", got)
	}
}

func TestAClustersCertificateNeedNameOnlyItsHost(t *testing.T) {
	t.Parallel()
	certificate, port := redistest.NewCertificate(t, t.TempDir(), "localhost"), redistest.FreePort()
	node := redistest.Start(t, append(tlsSettings(port, certificate), "cluster-enabled yes", "tls-cluster yes", "cluster-announce-ip 127.0.0.1")...)
	takeAllSlots(t, redistest.Dial(t, node.Addr))
	p := startProxy(t, tlsUpstream(numbered("localhost:", port), presenting(certificate), trusting(certificate)), cacheWith())
	p.doesEverything(p.dial("SET k v"), "default")
	equal(t, "the node's address", p.Status().Nodes[0].Address, redistest.Loopback(port))
}

// servesEveryPrimary writes and hits on each, also after a slot has moved.
func (p *nearside) servesEveryPrimary(cluster *redistest.Cluster) {
	p.t.Helper()
	c := p.dial()
	for i := range cluster.Primaries {
		c.Run("SET "+cluster.Tag(i)+" v", "WATCH "+cluster.Tag(i), "UNWATCH")
		p.warm(c, "GET "+cluster.Tag(i), "v")
	}
	key, from, to := cluster.Tag(1), cluster.Primaries[1], cluster.Primaries[2]
	move := redistest.BeginMigration(from.Do("CLUSTER", "KEYSLOT", key).Int(), from, to)
	move.MoveKey()
	c.Want("APPEND "+key+" w", "2") // by ASK
	move.Finish()
	c.Want("APPEND "+key+" x", "3")
	p.warm(c, "GET "+key, "vwx")
}

func TestNodesWithoutAnEndpointAreDialledAtTheHostThatWasAsked(t *testing.T) {
	t.Parallel()
	cluster, host := redistest.StartCluster(t, false), "127.0.0.1"
	if redistest.AtLeast(7) { // older servers always give an IP address
		host = "localhost"
		for _, node := range cluster.Primaries {
			redistest.Dial(t, node.Addr).Run("CONFIG SET cluster-preferred-endpoint-type unknown-endpoint")
		}
	}
	p := startProxy(t, upstreamAt(numbered("localhost:", cluster.Primaries[0].Port)), cacheWith())
	p.servesEveryPrimary(cluster)
	for _, node := range p.Status().Nodes {
		contains(t, node.Address, host+":")
	}
}

func TestAClusterBehindNATIsReachedByTheAddressMap(t *testing.T) {
	t.Parallel()
	var inside []*relay.Relay
	var entries []string
	cluster := redistest.StartClusterBehind(t, func(addr string) string {
		announced := startRelay(t, addr)
		announced.Partition(true)
		inside, entries = append(inside, announced), append(entries, fmt.Sprintf("%q: %q", announced.Addr, addr))
		return announced.Addr
	})
	p := startProxy(t, "announce: cache.example:7000", upstreamAt(cluster.Primaries[0].Addr, "address-map: {"+strings.Join(entries, ", ")+"}"), cacheWith())
	p.servesEveryPrimary(cluster)
	for _, announced := range inside {
		equal(t, "the dials of an announced address", announced.Dials(), 0)
	}
	contains(t, p.tryCommands("CLUSTER SLOTS").String(), "[[0 16383 [cache.example 7000 ")
	contains(t, p.tryCommands("CLUSTER NODES").String(), " cache.example:7000@")
	if redistest.AtLeast(7) {
		contains(t, p.tryCommands("CLUSTER SHARDS").String(), "port 7000", "endpoint cache.example")
	}
}

func TestASentinelsPrimaryIsReachedByTheAddressMap(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	sentinel, tunnel := redistest.StartSentinel(t, primary), startRelay(t, primary.Addr)
	p := startProxy(t, fmt.Sprintf("upstream: {sentinel: {name: main, addresses: ['%s']}, address-map: {%q: %q}}", sentinel.Addr, primary.Addr, tunnel.Addr), cacheWith())
	p.doesEverything(p.dial("SET k v"), "default")
	sharedConnOf(t, tunnel)
	equal(t, "the node's address", p.Status().Nodes[0].Address, primary.Addr)
}

func TestKeyspaceNotificationsComeOnceFromEveryPrimary(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	writer := p.dial("CONFIG SET notify-keyspace-events KEA")
	for _, protocol := range []string{"2", "3"} {
		c := p.dial("HELLO " + protocol)
		// hears expects one message about each primary's key.
		hears := func(format string) {
			t.Helper()
			var got, want []string
			for i := range cluster.Primaries {
				writer.Run("SET " + cluster.Tag(i) + " v")
				got, want = append(got, c.Next().String()), append(want, fmt.Sprintf(format, cluster.Tag(i)))
			}
			equal(t, "the messages", fmt.Sprint(got), fmt.Sprint(want))
		}
		c.Send("SUBSCRIBE news __keyevent@0__:set")
		c.Expect("[subscribe news 1]", "[subscribe __keyevent@0__:set 2]")
		hears("[message __keyevent@0__:set %s]")
		c.Send("UNSUBSCRIBE __keyevent@0__:set", "PSUBSCRIBE __keyspace@*__:*")
		c.Expect("[unsubscribe __keyevent@0__:set 1]", "[psubscribe __keyspace@*__:* 2]")
		hears("[pmessage __keyspace@*__:* __keyspace@0__:%s set]")
		c.Send("PUNSUBSCRIBE", "UNSUBSCRIBE", "PSUBSCRIBE *")
		c.Expect("[punsubscribe __keyspace@*__:* 1]", "[unsubscribe news 0]", "[psubscribe * 1]")
		for _, channel := range []string{"news", "__keyboards"} {
			writer.Run("PUBLISH " + channel + " once")
			c.Expect("[pmessage * " + channel + " once]")
			c.ExpectSilence()
		}
		c.Want("PUNSUBSCRIBE *", "[punsubscribe * 0]")
		p.warm(c, "GET "+cluster.Tag(2), "v")
		c.Send("SUBSCRIBE __keyevent@0__:set", "RESET", "PING")
		c.Expect("[subscribe __keyevent@0__:set 1]", "RESET", "PONG")
		eventually(t, "no subscription is left", func() bool {
			return !slices.ContainsFunc(cluster.Primaries, func(node *redistest.Server) bool {
				return node.Do("PUBSUB", "NUMPAT").Int() > 0 || node.Do("PUBSUB", "NUMSUB", "__keyevent@0__:set").Elements()[1].Int() > 0
			})
		})
	}
}

func TestTheKeysOfASlotAreThoseOfTheClientsDatabase(t *testing.T) {
	t.Parallel()
	settings, databases := []string{"cluster-enabled yes"}, 1
	if redistest.AtLeast(9) {
		settings, databases = append(settings, "cluster-databases 3"), 3
	}
	node := redistest.Start(t, settings...)
	takeAllSlots(t, redistest.Dial(t, node.Addr))
	p, slot := startProxy(t, upstreamAt(node.Addr), cacheWith()), node.Do("CLUSTER", "KEYSLOT", "k").Text()
	var clients []*conn
	for db := range databases {
		clients = append(clients, p.dial(numbered("SELECT ", db)))
		for i := range db + 1 {
			clients[db].Run(fmt.Sprintf("SET {k}%d:%d v", db, i))
		}
	}
	for db, c := range clients {
		c.Want("CLUSTER COUNTKEYSINSLOT "+slot, strconv.Itoa(db+1))
		c.Want("CLUSTER GETKEYSINSLOT "+slot+" 9", fmt.Sprintf("[{k}%d:…", db))
	}
}

func TestConnectionsAreKeptWithoutRESET(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings []string
		login    string
	}{
		"unknown":             {[]string{`rename-command RESET ""`}, "PING"},
		"unknown, with users": {[]string{`rename-command RESET ""`, "requirepass secret"}, "AUTH secret"},
		"not granted":         {[]string{"user default on nopass ~* &* +@all -reset"}, "PING"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			network := startRelay(t, redistest.Start(t, c.settings...).Addr)
			p := startProxy(t, upstreamAt(network.Addr), cacheWith("answer-locally: []"))
			began := time.Now()
			for range 50 {
				client := p.dial(c.login, "HELLO 3", "SELECT 1", "CLIENT SETNAME worker", "INFO server", "WATCH k", "UNWATCH", "INCR n")
				client.Close()
			}
			atMost(t, "the number of dials", network.Dials(), 12+int(3*time.Since(began).Seconds()))
		})
	}
}

func TestTheUnixSocketHasTheModeThatIsSet(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, mode := range []fs.FileMode{0o600, 0o666} {
		path := socketPath(t)
		p := startProxy(t, "listen: unix://"+path, fmt.Sprintf("unix-socket-mode: %o", mode), upstreamAt(server.Addr))
		info, err := os.Stat(path)
		equal(t, "the error", err, nil)
		equal(t, "the mode", info.Mode().Perm(), mode)
		p.dial().Want("PING", "PONG")
	}
}
