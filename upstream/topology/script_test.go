package topology

// A test of the Router is a script: a list of events, with what must hold between them. The
// Router runs on a host whose clock the script moves, and on which no dial ever completes.

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/internal/scripted"
)

// script is a Router with what it has told its callers.
type script struct {
	t      *testing.T
	host   *scriptedHost
	env    *upstream.Env
	router *Router

	seen      map[string]*upstream.Node // the latest node at each address, even if it has been closed
	waits     map[string]string         // how each named call of Await stands
	target    Target                    // what Redirected last returned
	earlyPoll bool                      // a View has been asked for since the last one
	before    *Topology                 // the Topology before the latest event
}

// step is an event or an expectation.
type step func(*script)

func run(t *testing.T, settings func(*config.Upstream), steps ...step) {
	t.Helper()
	s := &script{
		t:     t,
		host:  &scriptedHost{Host: scripted.NewHost(), refusing: map[string]bool{}},
		seen:  map[string]*upstream.Node{},
		waits: map[string]string{},
	}
	s.env = &upstream.Env{Host: s.host, Log: zap.NewNop(), Store: new(coherence.Store), OnReach: func() {}}
	s.configure(settings)
	s.router = NewRouter(s.env)
	s.router.OnCluster = func() func() { return func() { s.earlyPoll = true } }
	for i, step := range steps {
		for _, node := range s.router.Nodes() {
			s.seen[node.Address.Addr] = node
		}
		step(s)
		if t.Failed() {
			t.Fatalf("that was step %d", i+1)
		}
	}
}

func (s *script) configure(settings func(*config.Upstream)) {
	cfg := config.Default()
	cfg.Upstream.Timeout = 5 * time.Second
	settings(&cfg.Upstream)
	s.env.Config = &cfg
}

func servers(first string, seeds ...string) func(*config.Upstream) {
	return func(u *config.Upstream) {
		u.Address = config.TCP(first)
		u.Seeds = seeds
	}
}

func sentinels(u *config.Upstream) { u.Sentinel.Name = "main" }

// Events.

func event(happen func(*script)) step {
	return func(s *script) {
		s.before = s.router.Topology()
		happen(s)
	}
}

func standsAlone(address string) step {
	return event(func(s *script) { s.router.identified(s.seen[address]) })
}

func isInCluster(address string) step {
	return event(func(s *script) { s.router.enterCluster(s.seen[address]) })
}

func learn(view View) step {
	return event(func(s *script) {
		s.earlyPoll = false
		s.router.Learn(view)
	})
}

func view(members ...Member) step { return learn(View{Members: members}) }

func owns(address string, first, last int) Member {
	return Member{Address: address, Slots: []SlotRange{{First: first, Last: last}}}
}

func redirects(from, text string) step {
	return event(func(s *script) {
		redirect, ok := ParseRedirect(resp.AppendError(nil, text), hashslot.None)
		if !ok {
			s.t.Fatalf("%q is no redirect", text)
		}
		s.target = s.router.Redirected(s.seen[from], redirect, Target{Slot: 1})
	})
}

func sentinelsName(address string) step {
	return event(func(s *script) { s.router.Follow(address) })
}

func sentinelsFail(problem string) step {
	return event(func(s *script) { s.router.Explain(problem, nil) })
}

func restart(settings func(*config.Upstream)) step {
	return event(func(s *script) {
		s.configure(settings)
		s.router.Restart()
	})
}

func takeForCluster(want bool) step {
	return event(func(s *script) { expect(s, "TakeForCluster", s.router.TakeForCluster(), want) })
}

// dies has a server refuse connections, and lets the time pass in which its node notices.
func dies(address string) step {
	return event(func(s *script) {
		s.host.refuse(address)
		s.host.Pass(2 * time.Second)
	})
}

func pass(d time.Duration) step { return event(func(s *script) { s.host.Pass(d) }) }

func await(name string) step {
	return event(func(s *script) {
		s.waits[name] = "waiting"
		s.router.Await(func(err error) {
			expect(s, "the wait that has ended", s.waits[name], "waiting")
			s.waits[name] = "released"
			if err != nil {
				s.waits[name] = err.Error()
			}
		})
	})
}

// Expectations.

func expect[T comparable](s *script, what string, got, want T) {
	if got != want {
		s.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func addresses(nodes []*upstream.Node) string {
	var list []string
	for _, node := range nodes {
		list = append(list, node.Address.Addr)
	}
	return strings.Join(list, " ")
}

func wantState(want state) step {
	return func(s *script) { expect(s, "the state", s.router.state, want) }
}

// wantPrimaries takes "" for no Topology.
func wantPrimaries(want string) step {
	return func(s *script) {
		got := ""
		if topology := s.router.Topology(); topology != nil {
			got = addresses(topology.Primaries)
		}
		expect(s, "the primaries", got, want)
	}
}

func wantOwner(slot int, want string) step {
	return func(s *script) {
		expect(s, fmt.Sprint("the owner of slot ", slot), s.router.Topology().Owner(slot).Address.Addr, want)
	}
}

// wantNodes also checks that every other node that there has been is closed.
func wantNodes(want string) step {
	return func(s *script) {
		expect(s, "the nodes", addresses(s.router.Nodes()), want)
		for address, node := range s.seen {
			expect(s, address+" is closed", node.Closed(), !slices.Contains(s.router.Nodes(), node))
		}
	}
}

// wantTarget takes "" for the slot's owner.
func wantTarget(slot int, address string) step {
	return func(s *script) { expect(s, "the target", s.target, Target{Slot: slot, Node: s.seen[address]}) }
}

func wantSameTopology(s *script) {
	expect(s, "the Topology is the one before the event", s.router.Topology() == s.before, true)
}

func wantEarlyPoll(want bool) step {
	return func(s *script) { expect(s, "a View has been asked for", s.earlyPoll, want) }
}

func wantWait(name, want string) step {
	return func(s *script) { expect(s, "the wait of "+name, s.waits[name], want) }
}

func wantReport(kind, problem, degraded string) step {
	return func(s *script) {
		var snapshot status.Snapshot
		s.router.Report(&snapshot)
		expect(s, "the kind of upstream", snapshot.Topology, kind)
		expect(s, "the problem", snapshot.Trouble, problem)
		expect(s, "what is degraded", snapshot.Degraded, degraded)
	}
}

// scriptedHost is a wire.Host on which a dial hangs, or fails if its address refuses.
type scriptedHost struct {
	*scripted.Host

	dials    []*hangingConn
	refusing map[string]bool
}

func (h *scriptedHost) Dial(to wire.Target, handler wire.Handler) wire.Conn {
	conn := &hangingConn{address: to.Addr, handler: handler}
	h.dials = append(h.dials, conn)
	if h.refusing[to.Addr] {
		h.Soon(conn.fail)
	}
	return conn
}

func (h *scriptedHost) refuse(address string) {
	h.refusing[address] = true
	for _, conn := range h.dials {
		if conn.address == address {
			h.Soon(conn.fail)
		}
	}
}

// hangingConn is a dial that has not completed.
type hangingConn struct {
	wire.Conn // nil, as in scriptedHost

	address string
	handler wire.Handler
	closed  bool
}

func (c *hangingConn) Write([]byte)         {}
func (c *hangingConn) Close()               { c.closed = true }
func (c *hangingConn) Abort()               { c.closed = true }
func (c *hangingConn) Acknowledged() bool   { return false }
func (c *hangingConn) RemoteAddr() net.Addr { return nil }

func (c *hangingConn) fail() {
	if !c.closed {
		c.closed = true
		c.handler.Ended(syscall.ECONNREFUSED)
	}
}
