package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/model"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

const (
	// redisAddress is the address that proxies are configured with.
	redisAddress = "redis:6379"
	// gatewayAddress is where clients reach a Cluster without a proxy.
	gatewayAddress = "gateway"
)

// shardAddresses are those of a Cluster's nodes.
var shardAddresses = []string{redisAddress, "shard2:6379", "shard3:6379"}

// users are known to every server. All but the first need the password pw.
var users = []string{"default", "alice", "bob"}

// setup describes a system.
type setup struct {
	Seed       uint64
	Proxies    int
	RedisLink  world.Link    // from a proxy, or from a direct client, to Redis
	ClientLink world.Link    // from a client to its proxy
	TimerLag   time.Duration // how late the proxies' timers may be
	Sentinel   bool
	Cluster    bool
	FieldTTLs  bool     // the servers have HEXPIRE
	Cache      []string // the proxies' settings under cache, each as "name: value"
}

// config returns the configuration of each proxy.
func (s setup) config() config.Config {
	cfg := config.Default()
	cfg.Listen = nil
	cfg.Upstream.Address.Addr = redisAddress
	cfg.Upstream.Timeout = time.Second
	cfg.Cache.Advice = false // it runs goroutines of its own
	if s.Sentinel {
		cfg.Upstream.Sentinel = config.Sentinel{Name: "main", Addresses: []string{"sentinel:26379"}}
	}
	for _, setting := range s.Cache {
		name, value, _ := strings.Cut(setting, ": ")
		if err := cfg.Cache.Set(name, value); err != nil {
			panic(err)
		}
	}
	return cfg
}

// system is the machines of one run, with the checker that observes them.
type system struct {
	setup
	world   *world.World
	checker *check.Checker
	trace   *trace

	proxies []*instance
	direct  *endpoint // for clients that go around the proxies

	primary        *server // on a Cluster, its first node
	serversStarted int
	sentinels      *sentinelGroup // no proxy asks them unless Sentinel is set
	shards         []*server      // a Cluster's nodes
	slotOwners     map[int]int    // the node of each slot that has moved
}

// server is one Redis process.
type server struct {
	*model.Server
	machine *world.Machine
	address string
}

// newSystem starts Redis and the proxies. No time has passed when it returns.
func newSystem(s setup, start Start) *system {
	cfg := s.config()
	sys := &system{setup: s, world: world.New(s.Seed), sentinels: &sentinelGroup{}}
	sys.replacePrimary(model.New, redisAddress)
	sys.checker = check.New(sys.primary.Server, sys.world.Now, &cfg.Cache)
	sys.trace = &trace{world: sys.world, checker: sys.checker}
	sys.direct = &endpoint{
		clients: sys.world.Machine("outside", s.RedisLink),
		address: redisAddress,
		checker: sys.checker.AddDirect(),
	}
	if s.Cluster {
		sys.formCluster()
	}
	for _, srv := range sys.primaries() {
		for _, user := range users[1:] {
			sys.runCommandOn(srv, "ACL SETUSER "+user+" on >pw ~* &* +@all")
		}
		// Without CLIENT UNBLOCK, a proxy has to send this user's blocking pops a second at a time.
		sys.runCommandOn(srv, "ACL SETUSER bob -client|unblock")
	}
	for range s.Proxies {
		sys.addProxy(start)
	}
	return sys
}

func (sys *system) addProxy(start Start) {
	name := fmt.Sprint("proxy", len(sys.proxies)+1)
	machine := sys.world.Machine(name, sys.RedisLink)
	machine.Lag = sys.TimerLag
	proxy := &instance{
		endpoint: endpoint{
			clients: sys.world.Machine("client", sys.ClientLink),
			address: name,
			checker: sys.checker.AddProxy(),
		},
		setup:     sys.setup,
		start:     start,
		world:     sys.world,
		trace:     sys.trace,
		sentinels: sys.sentinels,
	}
	proxy.serve(proxy.launch(machine))
	sys.proxies = append(sys.proxies, proxy)
}

// startServer starts a server at an address. It is made by model.New, or by another server's Successor.
func (sys *system) startServer(create func(wire.Host) *model.Server, address string) *server {
	sys.serversStarted++
	machine := sys.world.Machine(fmt.Sprint("redis", sys.serversStarted), world.Link{})
	srv := &server{Server: create(machine), machine: machine, address: address}
	srv.FieldTTLs = sys.FieldTTLs
	machine.Listen(address, srv.Accept)
	return srv
}

// replacePrimary starts a server as the primary. Any earlier one keeps its connections.
func (sys *system) replacePrimary(create func(wire.Host) *model.Server, address string) {
	sys.primary = sys.startServer(create, address)
}

// formCluster adds nodes to the first server, and a gateway for direct clients.
func (sys *system) formCluster() {
	sys.shards = []*server{sys.primary}
	for _, address := range shardAddresses[1:] {
		sys.shards = append(sys.shards, sys.startServer(model.New, address))
	}
	var servers []*model.Server
	var members []model.Member
	for i, srv := range sys.shards {
		srv.machine.IP = byte(i)
		servers = append(servers, srv.Server)
		members = append(members, model.Member{ID: nodeID(i), Address: srv.address})
	}
	model.FormCluster(servers, members)
	sys.checker.ObserveCluster(servers)
	sys.slotOwners = map[int]int{}
	sys.direct.address = gatewayAddress
	sys.direct.clients.Listen(gatewayAddress, newGateway(sys.direct.clients).Accept)
}

// nodeID returns the id that a Cluster gives the node with an index.
func nodeID(node int) string { return fmt.Sprintf("%040d", node+1) }

// ownerOf returns the node that has a key's slot, or had it when its move began.
func (sys *system) ownerOf(key string) int {
	slot := hashslot.Of([]byte(key))
	if node, moved := sys.slotOwners[slot]; moved {
		return node
	}
	return model.Home(slot, len(sys.shards))
}

// primaries returns a Cluster's nodes, or else the one primary.
func (sys *system) primaries() []*server {
	if sys.Cluster {
		return sys.shards
	}
	return []*server{sys.primary}
}

// runCommand runs a command on the primary at once, with no connection.
func (sys *system) runCommand(command string) { sys.runCommandOn(sys.primary, command) }

func (sys *system) runCommandOn(srv *server, command string) {
	sys.trace.note(srv.machine.Name + " runs " + command)
	srv.machine.Do(func() { sys.checker.RunOutside(srv.Server, strings.Fields(command)...) })
}

// peek returns a string of database 0, from whichever primary has it.
func (sys *system) peek(key string) string {
	for _, srv := range sys.primaries() {
		value := srv.Peek(key)
		if value.Exists() {
			return string(value.Text)
		}
	}
	return ""
}

// connsTo returns the dialling ends of a server's connections, oldest first.
func (sys *system) connsTo(srv *server) []*world.Conn {
	var conns []*world.Conn
	for _, conn := range sys.world.Conns() {
		if conn.Peer().Machine() == srv.machine {
			conns = append(conns, conn)
		}
	}
	return conns
}

// cutConnections cuts all of a server's connections. Each end notices after a random silence.
func (sys *system) cutConnections(srv *server, longestSilence time.Duration) {
	for _, conn := range sys.connsTo(srv) {
		conn.Cut(sys.world.Between(0, longestSilence))
	}
}

// hits returns how many reads the proxies have answered from their caches.
func (sys *system) hits() int {
	total := 0
	for _, proxy := range sys.proxies {
		total += proxy.totalHits()
	}
	return total
}

// close ends the proxies' processes, which frees their caches.
func (sys *system) close() {
	for _, proxy := range sys.proxies {
		proxy.close()
	}
}

// runUntil lets time pass until done says so, a promise is broken, or the timeout is over.
func (sys *system) runUntil(timeout time.Duration, done func() bool) {
	deadline := sys.world.Now() + timeout
	for sys.checker.Violation == nil && !done() {
		stepped := sys.world.Step(deadline)
		if !stepped {
			return
		}
	}
}

// runFor lets d pass, unless a promise is broken first.
func (sys *system) runFor(d time.Duration) { sys.runUntil(d, func() bool { return false }) }
