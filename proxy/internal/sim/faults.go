package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// longestFault is how long one fault can last. It is over the upstream's timeout.
const longestFault = 2 * time.Second

// harm is what a fault may cost clients.
type harm uint8

const (
	harmless    harm = iota // nothing
	disconnects             // their connections, but no job that Redis has popped
	anything                // errors, connections and replies
)

// deployment is where a fault can happen.
type deployment uint8

const (
	anywhere deployment = iota
	outsideACluster
	underSentinel
	onACluster
)

// fault is something that can go wrong. It is given how long it is to last.
type fault struct {
	harm   harm
	where  deployment
	strike func(*saboteur, time.Duration)
}

var faults = map[string]fault{
	"cut":           {anything, anywhere, func(s *saboteur, _ time.Duration) { s.onOne(func(c *world.Conn) { c.Cut(0) }) }},
	"silent-cut":    {anything, anywhere, func(s *saboteur, d time.Duration) { s.onOne(func(c *world.Conn) { c.Cut(d) }) }},
	"slow-requests": {anything, anywhere, func(s *saboteur, d time.Duration) { s.onOne(func(c *world.Conn) { c.Out().Stall(d) }) }},
	"slow-replies":  {anything, anywhere, func(s *saboteur, d time.Duration) { s.onOne(func(c *world.Conn) { c.In().Stall(d) }) }},
	"cut-all":       {anything, anywhere, func(s *saboteur, _ time.Duration) { s.cutOff(s.victim(), 0) }},
	"partition":     {anything, anywhere, func(s *saboteur, d time.Duration) { pick(s.stage, s.nodes).machine.Partition(d) }},
	"frozen-proxy":  {anything, anywhere, func(s *saboteur, d time.Duration) { pick(s.stage, s.nodes).machine.Freeze(d) }},
	"frozen-redis":  {anything, anywhere, func(s *saboteur, d time.Duration) { s.victim().machine.Freeze(d) }},
	"kill":          {anything, anywhere, func(s *saboteur, _ time.Duration) { s.doOn(s.victim(), "CLIENT KILL USER "+pick(s.stage, users)) }},
	"busy":          {anything, anywhere, (*saboteur).busy},
	"restart":       {anything, anywhere, (*saboteur).restart},
	"two-replies":   {anything, anywhere, (*saboteur).answerTwice},
	"stop":          {disconnects, anywhere, func(s *saboteur, d time.Duration) { s.stop(pick(s.stage, s.nodes), d/4) }},
	"upgrade":       {harmless, anywhere, func(s *saboteur, d time.Duration) { s.upgrade(pick(s.stage, s.nodes), d/4) }},
	"user-off":      {anything, outsideACluster, (*saboteur).switchOff},
	"failover":      {anything, outsideACluster, (*saboteur).failover},
	"lone-sentinel": {harmless, underSentinel, (*saboteur).isolateSentinel},
	"new-epochs":    {harmless, underSentinel, (*saboteur).restartEpochs},
	"slot-move":     {harmless, onACluster, (*saboteur).moveSlot},
	"cluster-down":  {anything, onACluster, (*saboteur).clusterDown},
}

func (s setting) has(where deployment) bool {
	switch where {
	case outsideACluster:
		return !s.Cluster
	case underSentinel:
		return s.Sentinel
	case onACluster:
		return s.Cluster
	}
	return true
}

// saboteur brings about a scenario's faults.
type saboteur struct {
	author
	machine *world.Machine
	count   int
	down    bool     // a restart or a failover is under way
	moving  bool     // a slot is
	movable []string // keys whose slots may move
	deposed []*server
	stopped bool
}

func newSaboteur(w *workload) *saboteur {
	s := &saboteur{author: author{workload: w}, machine: w.world.Machine("fault", w.Near)}
	s.movable = slices.Concat(w.keys, w.keys, counters, hashKeys, []string{"lock", "mutex", "q", "jobs"})
	if len(s.scenario.Faults) > 0 {
		s.plan(0)
	}
	return s
}

// plan lets the next fault come once the proxies have had a chance to recover, or not.
func (s *saboteur) plan(recovery time.Duration) {
	s.machine.After(s.world.Between(0, 2*recovery+s.scenario.Calm), func() {
		if s.stopped {
			return
		}
		name, d := pick(s.stage, s.scenario.Faults), s.world.Between(0, longestFault>>s.world.Rand.IntN(10))
		s.note(fmt.Sprintf("FAULT %s, for %v", name, d))
		faults[name].strike(s, d)
		s.count++
		s.plan(d)
	})
}

// victim picks a primary.
func (s *saboteur) victim() *server { return pick(s.stage, s.primaries()) }

// onOne picks a connection from a proxy to Redis, and mostly one that tracks keys.
func (s *saboteur) onOne(harm func(*world.Conn)) {
	var conns []*world.Conn
	lines := !s.oneIn(3)
	srv := s.victim()
	for _, c := range s.world.Conns() {
		if c.Peer().Machine() == srv.machine && c.Machine() != s.direct.clients && (!lines || srv.Tracks(c.Peer())) {
			conns = append(conns, c)
		}
	}
	if len(conns) > 0 {
		c := pick(s.stage, conns)
		s.note(fmt.Sprint("      on #", c.ID))
		harm(c)
	}
}

// cutOff cuts all of a server's connections, each after a silence of up to d.
func (st *stage) cutOff(srv *server, d time.Duration) {
	for _, c := range st.world.Conns() {
		if c.Peer().Machine() == srv.machine {
			c.Cut(st.world.Between(0, d))
		}
	}
}

func (s *saboteur) busy(d time.Duration) {
	if srv := s.victim(); !s.down {
		srv.Busy = true
		s.machine.After(d, func() { srv.Busy = false })
	}
}

// switchOff has Redis refuse a user's logins for a time. Its open connections go on working.
func (s *saboteur) switchOff(d time.Duration) {
	user := pick(s.stage, users[1:])
	s.setUser(user, "off")
	s.machine.After(d, func() { s.setUser(user, "on") })
}

// setUser changes a user on the primary, as soon as that takes commands.
func (s *saboteur) setUser(user, rule string) {
	if s.primary.Busy {
		s.machine.After(time.Millisecond, func() { s.setUser(user, rule) })
		return
	}
	s.do("ACL SETUSER " + user + " " + rule)
}

// succeed puts a new process with a primary's data in its place.
func (s *saboteur) succeed(old *server, address string) *server {
	next := s.boot(old.Successor, address)
	next.Busy = false
	if s.scenario.ActiveExpiry {
		next.ExpireEvery(expireEvery)
	}
	if old == s.primary {
		s.primary = next
	}
	if s.Cluster {
		s.shards[next.Node()] = next
	}
	return next
}

// restart loses the data or not, and the connections hear of it at once or later.
func (s *saboteur) restart(d time.Duration) {
	if s.down {
		return
	}
	old := s.victim()
	old.Stop()
	old.machine.Listen(old.address, nil)
	s.cutOff(old, pick(s.stage, []time.Duration{0, longestFault}))
	s.down = true
	s.machine.After(d, func() {
		s.down = false
		next := s.succeed(old, old.address)
		next.machine.IP = old.machine.IP
		if s.oneIn(2) {
			s.doOn(next, "FLUSHALL")
		}
	})
}

// failover leaves the old primary's connections open, on a replica that is cut off.
// Either its address moves, or the sentinels name a new one within d.
func (s *saboteur) failover(d time.Duration) {
	if s.down {
		return
	}
	old, address := s.primary, s.primary.address
	if s.Sentinel {
		address = s.failOver(d)
	}
	s.truth.NoteFailover(old.Server)
	s.succeed(old, address)
	old.machine.Do(old.Demote)
	if slices.Contains(s.scenario.Faults, "busy") { // which refuses INFO, so that only the address tells servers apart
		s.primary.machine.IP = byte(s.servers)
	}
	s.deposed, s.direct.address = append(s.deposed, old), address
}

// isQuiet reports whether no proxy is being stopped or upgraded.
func (s *saboteur) isQuiet() bool {
	return !slices.ContainsFunc(s.nodes, func(n *node) bool { return n.changing })
}

// retire ends the old primaries.
func (s *saboteur) retire() {
	for _, old := range s.deposed {
		old.Stop()
		if s.cutOff(old, 0); old.address != s.primary.address {
			old.machine.Listen(old.address, nil)
		}
	}
	for _, n := range s.nodes {
		n.judge.LearnedOfFailover()
	}
}
