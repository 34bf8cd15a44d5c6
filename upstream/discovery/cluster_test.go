package discovery

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/upstream/topology"
)

func followCluster(ctx context.Context, t *testing.T, seed string, logins func() []Login) *follower[topology.View] {
	f := newFollower[topology.View](t, func(u *config.Upstream) { u.Address.Addr = seed })
	wake := FollowCluster(ctx, f.config.Load, zap.NewNop(), logins, f.report)
	for range 3 {
		wake()
	}
	return f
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
	f := followCluster(t.Context(), t, nodes[0].Addr, anonymous)
	first := f.until("the Cluster is known", whole)
	later := f.until("another round is over", func(v topology.View) bool { return v.Asked > first.Asked && whole(v) })
	if !reflect.DeepEqual(first.Members, later.Members) || !slices.Equal(owner(first, 0).Slots, []topology.SlotRange{{First: 0, Last: 5460}}) {
		t.Fatalf("the members are %+v and then %+v", first.Members, later.Members)
	}
	move := redistest.BeginMigration(7, nodes[0], nodes[1])
	f.until("both ends show the move", func(v topology.View) bool { return owner(v, 7).Migrations != "" && owner(v, 6000).Migrations != "" })
	move.Finish()
	f.until("the slot has moved", func(v topology.View) bool {
		return owner(v, 7).Address == nodes[1].Addr && slices.Equal(owner(v, 0).Slots, []topology.SlotRange{{First: 0, Last: 6}, {First: 8, Last: 5460}})
	})
	nodes[1].Signal(syscall.SIGSTOP)
	f.until("a frozen node is overdue", func(v topology.View) bool { return whole(v) && slices.Equal(v.Overdue, []string{nodes[1].Addr}) })
	nodes[2].Signal(syscall.SIGSTOP)
	f.until("the minority is not believed", func(v topology.View) bool {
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
	f := followCluster(t.Context(), t, nodes[0].Addr, func() []Login { return *logins.Load() })
	v := f.until("it is refused", func(v topology.View) bool { return v.Refused })
	if len(v.Members) != 0 || !strings.HasPrefix(v.Problem, "nothing is served from the cache, because") || !strings.Contains(v.Problem, "+cluster|nodes") {
		t.Errorf("the view is %+v", v)
	}
	logins.Store(&[]Login{{"slots", "wrong"}, {"slots", "pw"}, {"none", "pw"}})
	f.until("CLUSTER SLOTS gives the members", func(v topology.View) bool { return v.Refused && owner(v, 16383).Address == nodes[2].Addr })
	logins.Store(&[]Login{{"none", "pw"}, {User: "nodes"}})
	f.until("a user without a password is let in", func(v topology.View) bool { return whole(v) && !v.Refused })
	f = followCluster(t.Context(), t, nodes[0].Addr, func() []Login { return *logins.Load() })
	f.until("the other grant is noted", func(v topology.View) bool { return whole(v) && strings.Contains(fmt.Sprint(v.MissingGrants), "+cluster|slots") })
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
		ctx, stop := context.WithCancel(t.Context())
		f := followCluster(ctx, t, fmt.Sprint("localhost:", nodes[0].Port), anonymous)
		v := f.until(c.preferred+" gives "+c.want, func(v topology.View) bool { return owner(v, 16383).Address == c.want })
		if m := owner(v, 16383); m.Address != nodes[2].Addr && !slices.Contains(m.Aliases, nodes[2].Addr) {
			t.Errorf("%s: the member is %+v", c.preferred, m)
		}
		redistest.Eventually(t, c.preferred+": a redirect names the member", func() bool {
			m, moved := owner(*f.latest.Load(), 16383), strings.Fields(nodes[0].Do("GET", cluster.Tag(2)).Text())
			return moved[0] == "MOVED" && (moved[2] == m.Address || slices.Contains(m.Aliases, moved[2]))
		})
		stop()
	}
	redistest.Eventually(t, "the connections have gone", func() bool { return nodes[0].Do("INFO", "clients").Info("connected_clients") == "1" })
}

func TestAnOpenConnectionOutlivesAPasswordThatChangesHereFirst(t *testing.T) {
	t.Parallel()
	server, u := redistest.Start(t, "user house on >old +@all"), config.Default().Upstream
	u.Address.Addr = server.Addr
	var l link
	id := func(password string) (string, error) {
		reply, err := l.ask(t.Context(), u.Target(u.Address), []Login{{"house", password}}, "CLIENT", "ID")
		return string(reply), err
	}
	first, _ := id("old")
	if again, err := id("new"); again != first || err != nil {
		t.Fatalf("the connection was %q and is %q (%v)", first, again, err)
	}
	server.Do("ACL", "SETUSER", "house", "resetpass", ">new")
	redistest.Eventually(t, "it logs in again", func() bool { again, _ := id("new"); return again == first && l.login.Password == "new" })
	server.Do("CLIENT", "KILL", "USER", "house")
	if again, err := id("new"); again == first || err != nil {
		t.Fatalf("a closed connection gives %q (%v)", again, err)
	}
}

func TestAClusterThatCannotBeUsedSaysWhy(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{
		redistest.Loopback(redistest.FreePort()):       "connection refused",
		redistest.Start(t, "cluster-enabled yes").Addr: "no slot has a primary",
	} {
		followCluster(t.Context(), t, address, anonymous).until("it says "+want, func(v topology.View) bool {
			return strings.Contains(v.Problem, want) && !v.Refused
		})
	}
}

func TestARefusalQuotesNoSecret(t *testing.T) {
	t.Parallel()
	u := config.Default().Upstream
	for _, setting := range []string{`rename-command AUTH ""`, "user hunter2 on >hunter2"} {
		u.Address.Addr = redistest.Start(t, setting, "requirepass other").Addr
		_, err := new(link).ask(t.Context(), u.Target(u.Address), []Login{{"hunter2", "hunter2"}}, "ROLE")
		if !lasting(err) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error is %v", err)
		}
	}
}
