// Package upstream keeps the connections to Redis: the shared lines with their
// leases and barriers, private and spare connections, and the search for
// primaries under Sentinel and Cluster.
//
// It guarantees that a line's replies and invalidations reach their handlers in
// wire order, on one goroutine, and that it sends no line's or private
// connection's request twice. What to send where, and what to cache, is left to
// the proxy. Its API takes internal types: it serves this module only.
package upstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

var errClosed = errors.New("the connection was closed by the proxy")

// Upstream is all of the Redis servers behind the proxy.
type Upstream struct {
	config    *atomic.Pointer[config.Config]
	newMirror func(*Line) Mirror
	log       *zap.Logger

	ctx      context.Context // ends the background work
	cancel   context.CancelFunc
	topology atomic.Pointer[Topology] // nil until it is known
	cluster  atomic.Pointer[cluster]
	sentinel *sentinel
	latency  status.Recorder
	warned   sync.Map // of the warnings that are given only once

	mu    sync.Mutex
	nodes map[string]*Node // by address
}

// New starts looking for Redis, which need not be up. It reads the settings in
// force from cfg, and calls newMirror for each line that it opens.
func New(cfg *atomic.Pointer[config.Config], newMirror func(*Line) Mirror, log *zap.Logger) *Upstream {
	u := &Upstream{config: cfg, newMirror: newMirror, log: log, nodes: map[string]*Node{}}
	u.ctx, u.cancel = context.WithCancel(context.Background())
	if settings := cfg.Load().Upstream; settings.Sentinel.Name != "" {
		u.sentinel = watchSentinels(u)
	} else {
		u.node(settings.Address)
		go u.detectEarly()
	}
	return u
}

// Close closes every connection.
func (u *Upstream) Close() {
	u.cancel()
	for _, n := range u.allNodes() {
		u.forget(n)
	}
}

// Known returns the topology, or nil if nobody has found it out yet.
func (u *Upstream) Known() *Topology { return u.topology.Load() }

// Topology returns where commands go. The first caller whose login Redis accepts
// finds that out; until then, the one server that is configured stands for all.
func (u *Upstream) Topology(login Login) (*Topology, error) {
	if t := u.topology.Load(); t != nil {
		return t, nil
	}
	if u.sentinel != nil {
		return u.sentinel.await()
	}
	return u.detect(login)
}

// detect asks the configured server, or failing that a seed, whether it is part
// of a Cluster.
func (u *Upstream) detect(login Login) (*Topology, error) {
	settings := u.config.Load().Upstream
	addresses := []config.Address{settings.Address}
	for _, seed := range settings.Seeds {
		addresses = append(addresses, tcp(seed))
	}
	var firstErr error
	for _, address := range addresses {
		n := u.node(address)
		hello, err := n.Ask(login.credentials(), resp.Command("HELLO", "2"), true)
		single := &Topology{Primaries: []*Node{n}}
		switch {
		case Denied(err) || (err == nil && hello.HasCode("NOAUTH")):
			return single, nil
		case err != nil:
			if firstErr == nil {
				firstErr = err
			}
		case string(hello.Field("mode").Text()) == "cluster":
			return u.joinCluster(n, login)
		default:
			u.topology.CompareAndSwap(nil, single)
			return u.topology.Load(), nil
		}
	}
	return nil, firstErr
}

// detectEarly tries the housekeeping credentials until some server answers, so
// that the first client need not wait.
func (u *Upstream) detectEarly() {
	for {
		if _, err := u.Topology(u.housekeeper()); err == nil || !sleep(u.ctx, auditEvery) {
			return
		}
	}
}

func (u *Upstream) housekeeper() Login {
	settings := u.config.Load().Upstream
	return Login{Credentials: Credentials{
		Auth: settings.Username+settings.Password != "", Named: settings.Username != "", User: settings.Username, Password: settings.Password,
	}}
}

func tcp(addr string) config.Address { return config.Address{Network: "tcp", Addr: addr} }

// node returns the node at an address, which it makes on first use.
func (u *Upstream) node(address config.Address) *Node {
	u.mu.Lock()
	defer u.mu.Unlock()
	n := u.nodes[address.Addr]
	if n == nil {
		n = newNode(u, address)
		u.nodes[address.Addr] = n
	}
	return n
}

// forget closes a node for good. Its address may get a new one.
func (u *Upstream) forget(n *Node) {
	u.mu.Lock()
	if u.nodes[n.address.Addr] == n {
		delete(u.nodes, n.address.Addr)
	}
	u.mu.Unlock()
	n.close()
}

func (u *Upstream) allNodes() []*Node {
	u.mu.Lock()
	defer u.mu.Unlock()
	nodes := make([]*Node, 0, len(u.nodes))
	for _, n := range u.nodes {
		nodes = append(nodes, n)
	}
	return nodes
}

// Clear empties every line's mirror.
func (u *Upstream) Clear(cause status.Cause) {
	for _, n := range u.allNodes() {
		n.clear(cause)
	}
}

func (u *Upstream) warnOnce(message string) {
	if _, given := u.warned.LoadOrStore(message, true); !given {
		u.log.Warn(message)
	}
}
