package discovery

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/upstream/topology"
)

func watchCluster(t *testing.T, seed string, logins func() []Login) *watch[topology.View] {
	w := newWatch[topology.View](t, func(u *config.Upstream) { u.Address.Addr = seed })
	w.driver.Do(func() {
		watcher := WatchCluster(w.env(), logins, w.report)
		w.watcher = watcher
		for range 3 {
			watcher.PollSoon()
		}
	})
	return w
}

func anonymous() []Login { return nil }

func owner(v topology.View, slot int) topology.Member {
	for _, m := range v.Members {
		if slices.ContainsFunc(m.Slots, func(r topology.SlotRange) bool { return r.First <= slot && slot <= r.Last }) {
			return m
		}
	}
	return topology.Member{}
}

func whole(v topology.View) bool { return len(v.Members) == 3 && v.Problem == "" }

func TestSlotsAreFollowedThroughAMoveAndAPartition(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, false).Primaries
	w := watchCluster(t, nodes[0].Addr, anonymous)
	first := w.until("the Cluster is known", whole)
	later := w.until("another round is over", func(v topology.View) bool { return v.Asked > first.Asked && whole(v) })
	if !reflect.DeepEqual(first.Members, later.Members) || !slices.Equal(owner(first, 0).Slots, []topology.SlotRange{{First: 0, Last: 5460}}) {
		t.Fatalf("the members are %+v and then %+v", first.Members, later.Members)
	}
	move := redistest.BeginMigration(7, nodes[0], nodes[1])
	w.until("both ends show the move", func(v topology.View) bool { return owner(v, 7).Migrations != "" && owner(v, 6000).Migrations != "" })
	move.Finish()
	w.until("the slot has moved", func(v topology.View) bool {
		return owner(v, 7).Address == nodes[1].Addr && slices.Equal(owner(v, 0).Slots, []topology.SlotRange{{First: 0, Last: 6}, {First: 8, Last: 5460}})
	})
	nodes[1].Signal(syscall.SIGSTOP)
	w.until("a frozen node is overdue", func(v topology.View) bool { return whole(v) && slices.Equal(v.Overdue, []string{nodes[1].Addr}) })
	nodes[2].Signal(syscall.SIGSTOP)
	w.until("the minority is not believed", func(v topology.View) bool {
		return len(v.Members) == 0 && strings.Contains(v.Problem, "most of the Cluster's primaries")
	})
}

func TestLoginsAreTriedInTurnAndSlotsStandInForNodes(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, false).Primaries
	for _, node := range nodes {
		redistest.Dial(t, node.Addr).Run("ACL SETUSER none on >pw +ping", "ACL SETUSER slots on >pw +cluster|slots", "ACL SETUSER nodes on nopass +cluster|nodes")
	}
	var logins atomic.Pointer[[]Login]
	logins.Store(&[]Login{{"none", "pw"}})
	w := watchCluster(t, nodes[0].Addr, func() []Login { return *logins.Load() })
	v := w.until("it is refused", func(v topology.View) bool { return v.Refused })
	if len(v.Members) != 0 || !strings.HasPrefix(v.Problem, "nothing is served from the cache, because") || !strings.Contains(v.Problem, "+cluster|nodes") {
		t.Errorf("the view is %+v", v)
	}
	logins.Store(&[]Login{{"slots", "wrong"}, {"slots", "pw"}, {"none", "pw"}})
	w.until("CLUSTER SLOTS gives the members", func(v topology.View) bool { return v.Refused && owner(v, 16383).Address == nodes[2].Addr })
	logins.Store(&[]Login{{"none", "pw"}, {User: "nodes"}})
	w.until("a user without a password is let in", func(v topology.View) bool { return whole(v) && !v.Refused })
	w = watchCluster(t, nodes[0].Addr, func() []Login { return *logins.Load() })
	w.until("the other grant is noted", func(v topology.View) bool {
		return whole(v) && strings.Contains(fmt.Sprint(v.MissingGrants), "+cluster|slots")
	})
}

func TestNodesAreDialledAsTheClusterPrefers(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	nodes := cluster.Primaries
	byName := fmt.Sprint("localhost:", nodes[2].Port)
	for _, c := range []struct{ preferred, hostname, want string }{
		{"ip", "localhost", nodes[2].Addr}, {"hostname", "localhost", byName}, {"unknown-endpoint", "", byName},
	} {
		for _, n := range nodes {
			if n.Do("CONFIG", "SET", "cluster-announce-hostname", c.hostname, "cluster-preferred-endpoint-type", c.preferred).IsError() {
				c.want = nodes[2].Addr // before Redis 7.0
			}
		}
		w := watchCluster(t, fmt.Sprint("localhost:", nodes[0].Port), anonymous)
		v := w.until(c.preferred+" gives "+c.want, func(v topology.View) bool { return owner(v, 16383).Address == c.want })
		if m := owner(v, 16383); m.Address != nodes[2].Addr && !slices.Contains(m.Aliases, nodes[2].Addr) {
			t.Errorf("%s: the member is %+v", c.preferred, m)
		}
		redistest.Eventually(t, c.preferred+": a redirect names the member", func() bool {
			m, moved := owner(*w.latest.Load(), 16383), strings.Fields(nodes[0].Do("GET", cluster.Tag(2)).Text())
			return moved[0] == "MOVED" && (moved[2] == m.Address || slices.Contains(m.Aliases, moved[2]))
		})
		w.stop()
	}
	redistest.Eventually(t, "the connections have gone", func() bool { return nodes[0].Do("INFO", "clients").Info("connected_clients") == "1" })
}

func TestAClusterThatCannotBeUsedSaysWhy(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{
		redistest.Loopback(redistest.FreePort()):       "connection refused",
		redistest.Start(t, "cluster-enabled yes").Addr: "no slot has a primary",
	} {
		watchCluster(t, address, anonymous).until("it says "+want, func(v topology.View) bool {
			return strings.Contains(v.Problem, want) && !v.Refused
		})
	}
}

func TestAWaitForTheLoginsTakesNoTimeFromTheRound(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := newWatch[topology.View](t, func(u *config.Upstream) { u.Address.Addr = server.Addr })
	host := &timerLog{Host: w.driver}
	env := w.env()
	env.Host = host
	var timersSet []int // at each call of logins
	logins := func() []Login {
		timersSet = append(timersSet, len(host.delays))
		return []Login{{}}
	}
	w.driver.Do(func() { w.watcher = WatchCluster(env, logins, w.report) })
	w.until("a round is over", func(topology.View) bool { return true })
	w.stop()
	if timersSet[0] != 1 { // the one that begins the first round
		t.Errorf("%d timers were set before the logins were known", timersSet[0])
	}
}
