package topology

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// primaryWait is how long a client waits for the sentinels to name a first primary.
const primaryWait = 500 * time.Millisecond

// Router is all of the Redis servers behind the proxy.
type Router struct {
	// OnCluster is called once a node has said that it is part of a Cluster. It starts
	// whatever calls Learn, and returns the way to ask for a View soon.
	OnCluster func() (wake func())

	env      *upstream.Env
	nodes    []*upstream.Node
	topology *Topology   // nil until it is known
	guesses  []*Topology // until then, one for each configured address
	cluster  *cluster
	trouble  string
	notes    []string
	waiters  []func(error)
}

// NewRouter starts looking for Redis, which need not be up.
func NewRouter(env *upstream.Env) *Router {
	r := &Router{env: env}
	env.OnIdentified = r.met
	r.Restart()
	return r
}

// Restart closes every connection, and looks for Redis where the settings now say.
func (r *Router) Restart() {
	r.env.SeenRedirect = false
	r.start()
}

// TakeForCluster starts again after a MOVED from what was taken for a single server, as it is
// if no user may ask it or try it. It reports whether commands will now follow redirects.
func (r *Router) TakeForCluster() bool {
	if r.env.Config.Upstream.Sentinel.Name != "" {
		return false
	}
	if !r.env.SeenRedirect {
		r.env.SeenRedirect = true
		r.env.Host.After(0, r.start)
	}
	return true
}

func (r *Router) start() {
	r.Close()
	r.env.Reached = false
	*r = Router{OnCluster: r.OnCluster, env: r.env, waiters: r.waiters}
	if settings := &r.env.Config.Upstream; settings.Sentinel.Name == "" {
		r.guesses = append(r.guesses, single(r.node(settings.Address)))
		for _, seed := range settings.Seeds {
			r.guesses = append(r.guesses, single(r.node(tcp(seed))))
		}
		r.tell(nil)
	}
}

// Close closes every connection.
func (r *Router) Close() {
	for len(r.nodes) > 0 {
		r.forget(r.nodes[0])
	}
}

func single(n *upstream.Node) *Topology { return &Topology{Primaries: []*upstream.Node{n}} }

func tcp(addr string) config.Address { return config.Address{Network: "tcp", Addr: addr} }

// Topology returns where commands go, or nil if that has to be awaited. Until a server
// has said what it is, which it does before it accepts a login, the first that is
// configured and not down stands for all. It changes nothing.
func (r *Router) Topology() *Topology {
	if len(r.guesses) == 0 {
		return r.topology
	}
	return r.guesses[max(0, slices.IndexFunc(r.guesses, func(t *Topology) bool { return !t.Primaries[0].Down() }))]
}

// Known reports whether Topology is more than a guess.
func (r *Router) Known() bool { return r.topology != nil }

// Await calls done when there is a topology, or after a while with why there is none.
func (r *Router) Await(done func(error)) {
	patience := primaryWait
	if r.cluster != nil {
		patience = r.env.Config.Upstream.Timeout
	}
	if r.waiters = append(r.waiters, done); len(r.waiters) == 1 {
		r.env.Host.After(patience, r.giveUp)
	}
}

func (r *Router) giveUp() {
	if c := r.cluster; c != nil && (c.seed.Down() || c.seed.Silent(r.env.Host.Now()) > 0) {
		r.tell(upstream.ErrNoAnswer) // Redis has been reached, so its loss is no error
		return
	}
	r.tell(errors.New("no primary is known: " + r.whyNone()))
}

func (r *Router) whyNone() string {
	if r.cluster != nil {
		return cmp.Or(r.trouble, "no node has described the Cluster yet")
	}
	return cmp.Or(r.trouble, "no sentinel has answered yet")
}

func (r *Router) tell(err error) {
	waiters := r.waiters
	r.waiters = nil
	for _, done := range waiters {
		done(err)
	}
}

func (r *Router) set(t *Topology) {
	r.topology, r.guesses = t, nil
	for _, n := range t.Primaries {
		n.Share = len(t.Primaries)
	}
	r.tell(nil)
}

func (r *Router) met(n *upstream.Node) {
	if n.IsSentinel() {
		r.env.WarnOnce(upstream.SentinelInURL)
	}
	switch {
	case len(r.guesses) == 0:
	case n.InCluster():
		for _, other := range r.nodes {
			// safeguard: first-node
			other.Coherence.ConfirmSlots(0)
		}
		r.guesses, r.cluster = nil, &cluster{router: r, seed: n}
		r.cluster.wake = r.OnCluster()
	default:
		r.set(single(n))
	}
}

// Follow makes the server that the sentinels name the primary, and closes every
// connection to the old one.
func (r *Router) Follow(address string) {
	old := r.topology
	if old != nil && old.Primaries[0].Address.Addr == address {
		return
	}
	if r.set(single(r.node(tcp(address)))); old != nil {
		r.forget(old.Primaries[0])
	}
	r.env.Log.Info("following the primary that the sentinels name", zap.String("node", address))
}

// Explain takes what the search for the primaries has to say: why it finds none, and
// which grants it lacks.
func (r *Router) Explain(trouble string, notes []string) { r.trouble, r.notes = trouble, notes }

// node returns the node at an address, which it makes on first use.
func (r *Router) node(address config.Address) *upstream.Node {
	i := slices.IndexFunc(r.nodes, func(n *upstream.Node) bool { return n.Address == address })
	if i < 0 {
		i, r.nodes = len(r.nodes), append(r.nodes, upstream.NewNode(r.env, address, r.cluster != nil))
	}
	return r.nodes[i]
}

// forget closes a node for good. Its address may get a new one.
func (r *Router) forget(n *upstream.Node) {
	r.nodes = slices.DeleteFunc(slices.Clone(r.nodes), func(other *upstream.Node) bool { return other == n })
	n.Close()
}

// Nodes returns every node, primary or not.
func (r *Router) Nodes() []*upstream.Node { return r.nodes }

// Primaries returns the nodes that commands go to, or until that is known all of them.
func (r *Router) Primaries() []*upstream.Node {
	if r.topology == nil {
		return r.nodes
	}
	return r.topology.Primaries
}

// Report fills in the upstream's share of a snapshot. A Cluster is ready while
// any of its primaries is.
func (r *Router) Report(s *status.Snapshot) {
	s.Latency = r.env.Latency.Histogram()
	nodes, notes := r.Primaries(), slices.Clone(r.notes)
	if r.Topology() == nil {
		s.Trouble = r.whyNone()
	}
	switch {
	case r.env.Config.Upstream.Sentinel.Name != "":
		s.Topology = "sentinel"
	case r.topology == nil:
		s.Topology = "unknown"
	case r.topology.IsCluster():
		s.Topology, notes = "cluster", append(notes, r.trouble)
	default:
		s.Topology = "standalone"
	}
	for _, n := range nodes {
		report, degraded := n.Report()
		s.Nodes, s.Ready = append(s.Nodes, report), s.Ready || report.Up
		for _, note := range degraded {
			if !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
		}
	}
	s.Degraded = strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
	slices.SortFunc(s.Nodes, func(a, b status.Node) int { return cmp.Compare(a.Address, b.Address) })
}
