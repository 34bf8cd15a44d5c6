// Package sim runs proxies, their clients and a model of Redis in one goroutine, on a
// virtual clock and network, and holds every reply to the promises. A Scenario is a
// random workload with faults, which its seed replays exactly. Explore tries every order
// of a few events. README.md says how to run them and what they leave out.
package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/model"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// Proxy is what is being tested.
type Proxy interface {
	// Accept is a wire.Acceptor.
	Accept(wire.Conn, wire.Peer) wire.Handler
	// Follow names the primary, as a sentinel does.
	Follow(address string)
	Hits() int
	Close()
}

// Start makes a Proxy, in one of its host's callbacks.
type Start func(wire.Host, config.Config) Proxy

// setting is where a run takes place.
type setting struct {
	Seed      uint64
	Proxies   int
	Link      world.Link    // to Redis
	Near      world.Link    // from a client to its proxy
	Lag       time.Duration // of the proxies' timers
	Sentinel  bool
	Cluster   bool
	FieldTTLs bool     // the servers have HEXPIRE
	Cache     []string // keys under cache, as "name: value"
}

// stage holds the machines of one run.
type stage struct {
	setting
	world *world.World
	truth *check.Checker
	trace *trace // nil unless the run is being described

	primary   *server     // on a Cluster, its first node
	shards    []*server   // a Cluster's nodes
	owners    map[int]int // the node of each slot that has moved
	sentinels *sentinels
	servers   int // how many have been started
	direct    *entrance

	start     Start
	nodes     []*node
	processes []*process // of all nodes; some have exited
	pastHits  int        // of those that have
}

type server struct {
	*model.Server
	machine *world.Machine
	address string
}

// entrance is a way for clients to reach Redis.
type entrance struct {
	clients *world.Machine
	address string
	judge   *check.Proxy
}

// node is a proxy's place. Its process is the one that takes new clients.
type node struct {
	*process
	entrance
	changing bool // a stop or an upgrade is under way
}

const redisAddress = "redis:6379"

// users are known to every server, and have the password pw.
var users = []string{"default", "alice", "bob"}

func (s setting) config() config.Config {
	cfg := config.Default()
	cfg.Listen, cfg.Upstream.Address.Addr, cfg.Upstream.Timeout = nil, redisAddress, time.Second
	cfg.Cache.Advice = false // which runs goroutines of its own
	if s.Sentinel {
		cfg.Upstream.Sentinel = config.Sentinel{Name: "main", Addresses: []string{"sentinel:26379"}}
	}
	for _, line := range s.Cache {
		name, value, _ := strings.Cut(line, ": ")
		if err := cfg.Cache.Set(name, value); err != nil {
			panic(err)
		}
	}
	return cfg
}

func newStage(s setting, start Start) *stage {
	cfg := s.config()
	st := &stage{setting: s, world: world.New(s.Seed), start: start}
	st.sentinels = &sentinels{stage: st}
	st.install(model.New, redisAddress)
	st.truth = check.New(st.primary.Server, st.world.Now, &cfg.Cache)
	st.direct = &entrance{st.world.Machine("outside", s.Link), redisAddress, st.truth.AddDirect()}
	if s.Cluster {
		st.formCluster()
	}
	for _, srv := range st.primaries() {
		for _, user := range users[1:] {
			st.doOn(srv, "ACL SETUSER "+user+" on >pw ~* &* +@all")
		}
		st.doOn(srv, "ACL SETUSER bob -client|unblock") // so that his pops wait in slices
	}
	for i := range s.Proxies {
		name := fmt.Sprint("proxy", i+1)
		machine := st.world.Machine(name, s.Link)
		machine.Lag = s.Lag
		n := &node{entrance: entrance{st.world.Machine("client", s.Near), name, st.truth.AddProxy()}}
		n.serve(st.launch(n, machine))
		st.nodes = append(st.nodes, n)
	}
	return st
}

// boot starts a server at an address.
func (st *stage) boot(create func(wire.Host) *model.Server, address string) *server {
	st.servers++
	machine := st.world.Machine(fmt.Sprint("redis", st.servers), world.Link{})
	srv := &server{create(machine), machine, address}
	srv.FieldTTLs = st.FieldTTLs
	machine.Listen(address, srv.Accept)
	return srv
}

// install puts a new primary at an address.
func (st *stage) install(create func(wire.Host) *model.Server, address string) {
	st.primary = st.boot(create, address)
}

// primaries returns a Cluster's nodes, or else the one primary.
func (st *stage) primaries() []*server {
	if st.Cluster {
		return st.shards
	}
	return []*server{st.primary}
}

// do runs a command on the primary at once.
func (st *stage) do(command string) { st.doOn(st.primary, command) }

func (st *stage) doOn(srv *server, command string) {
	st.note(srv.machine.Name + " runs " + command)
	srv.machine.Do(func() { st.truth.RunOutside(srv.Server, strings.Fields(command)...) })
}

// peek returns a string of database 0, from whichever primary has it.
func (st *stage) peek(key string) string {
	for _, srv := range st.primaries() {
		v := srv.Peek(key)
		if v.Exists() {
			return string(v.Text)
		}
	}
	return ""
}

func (st *stage) hits() int {
	n := st.pastHits
	for _, p := range st.processes {
		if !p.exited {
			n += p.Hits()
		}
	}
	return n
}

func (st *stage) close() {
	for _, p := range st.processes {
		p.machine.Do(func() { st.exit(p) })
	}
}

// run lets time pass, until that much has, or done says so, or a promise is broken.
func (st *stage) run(d time.Duration, done func() bool) {
	for limit := st.world.Now() + d; st.truth.Violation == nil && !done() && st.world.Step(limit); {
		continue
	}
}
