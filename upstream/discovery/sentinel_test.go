package discovery

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
)

func followSentinels(t *testing.T, set func(*config.Upstream), addresses ...string) *follower[Primary] {
	f := newFollower[Primary](t, func(u *config.Upstream) { u.Sentinel = config.Sentinel{Name: "main", Addresses: addresses} })
	if set != nil {
		f.change(set)
	}
	FollowSentinels(t.Context(), f.config.Load, zap.NewNop(), f.report)
	return f
}

func at(server *redistest.Server) func(Primary) bool {
	return func(p Primary) bool { return p.Address == server.Addr && p.Trouble == "" }
}

// mute keeps a sentinel from gossiping, so that mute sentinels can disagree for good.
const mute = "sentinel rename-command main PUBLISH unheard"

// slowToDoubt keeps a sentinel on a busy machine from taking a live server for dead.
const slowToDoubt = "sentinel down-after-milliseconds main 60000"

// startLoner starts a mute sentinel.
func startLoner(t *testing.T, primary *redistest.Server, settings ...string) *redistest.Server {
	t.Helper()
	return redistest.StartSentinel(t, primary, append(settings, mute, slowToDoubt)...)
}

// failOver has one sentinel promote the replica, and leaves both servers primaries.
func failOver(t *testing.T, leader, primary, replica *redistest.Server) {
	t.Helper()
	primary.RefuseDemotion()
	leader.Do("SENTINEL", "SET", "main", "failover-timeout", "60000")
	redistest.Eventually(t, "the failover starts", func() bool { return !leader.Do("SENTINEL", "FAILOVER", "main").IsError() })
	redistest.Eventually(t, "the replica is promoted", func() bool {
		named := leader.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main").Elements()
		return named[1].Int() == replica.Port
	})
	replica.RefuseDemotion()
}

func awaitKnownReplica(t *testing.T, sentinels ...*redistest.Server) {
	t.Helper()
	for _, sentinel := range sentinels {
		redistest.Eventually(t, "the sentinel knows the replica", func() bool {
			return strings.Contains(sentinel.Do("SENTINEL", "MASTER", "main").String(), "num-slaves 1")
		})
	}
}

// awaitDecisions waits until a disputed primary has been chosen anew for several rounds
// of polls. Each choice checks its role.
func awaitDecisions(t *testing.T, chosen *redistest.Server) {
	t.Helper()
	checks := chosen.Calls("role")
	redistest.Eventually(t, "the primary has been chosen again", func() bool { return chosen.Calls("role") >= checks+12 })
}

func TestOneSentinelsFailoverIsFollowedAgainstTwoThatLag(t *testing.T) {
	t.Parallel()
	for name, grants := range map[string]string{
		"with every grant":           "+@all",
		"without +sentinel|replicas": "+sentinel|master +sentinel|get-master-addr-by-name +subscribe +ping",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := redistest.Start(t)
			replica := redistest.StartReplica(t, primary)
			user := "user proxy on >watch &* " + grants
			logIn := func(u *config.Upstream) {
				u.Sentinel.Username = "proxy"
				u.Sentinel.Password = "watch"
			}
			first := startLoner(t, primary, user)
			second := startLoner(t, primary, user)
			leader := startLoner(t, primary, user)
			awaitKnownReplica(t, first, second, leader)
			old := followSentinels(t, logIn, first.Addr, second.Addr, leader.Addr)
			old.until("the primary is known", at(primary))

			failOver(t, leader, primary, replica)
			p := old.until("the failover is followed", at(replica))
			followSentinels(t, logIn, first.Addr, second.Addr, leader.Addr).until("a new proxy agrees", at(replica))
			noted := strings.Contains(fmt.Sprint(p.Notes), "+sentinel|replicas")
			if noted != (grants != "+@all") {
				t.Errorf("the notes are %q", p.Notes)
			}
		})
	}
}

func TestALaggingSentinelThatIsLeftAloneDoesNotUndoAFailover(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	lagging := startLoner(t, primary)
	leader := startLoner(t, primary)
	awaitKnownReplica(t, lagging, leader)
	f := followSentinels(t, nil, redistest.Loopback(redistest.FreePort()), lagging.Addr, leader.Addr)
	failOver(t, leader, primary, replica)
	f.until("the failover is followed", at(replica))

	leader.Kill()
	awaitDecisions(t, replica)
	f.until("the new primary is kept", at(replica))
	replica.Kill()
	f.until("the last sentinel is believed once that is gone", at(primary))
}

func TestAMinorityWithAStaleHighEpochIsOutvoted(t *testing.T) {
	t.Parallel()
	former := redistest.Start(t)
	present := redistest.Start(t)
	var sentinels []*redistest.Server
	var addresses []string
	for range 3 {
		sentinel := startLoner(t, former, "sentinel config-epoch main 5", "sentinel current-epoch 5")
		sentinels = append(sentinels, sentinel)
		addresses = append(addresses, sentinel.Addr)
	}
	old := followSentinels(t, nil, addresses...)
	old.until("the primary is known", at(former))

	sentinels[1].Recreate(present, slowToDoubt)
	sentinels[2].Recreate(present, slowToDoubt)
	old.until("the majority is followed", at(present))
	followSentinels(t, nil, addresses...).until("a new proxy agrees", at(present))
}

func TestOneSentinelIsEnoughWhileTheOthersHangOrKnowNothing(t *testing.T) {
	t.Parallel()
	former := redistest.Start(t)
	present := redistest.Start(t)
	hung := startLoner(t, former, "sentinel config-epoch main 5", "sentinel current-epoch 5")
	ignorant := startLoner(t, former)
	live := startLoner(t, former)
	endless := func(u *config.Upstream) { u.Timeout = time.Hour }
	old := followSentinels(t, endless, hung.Addr, ignorant.Addr, live.Addr)
	old.until("the primary is known", at(former))

	hung.Signal(syscall.SIGSTOP)
	ignorant.Do("SENTINEL", "REMOVE", "main")
	live.Recreate(present, slowToDoubt)
	old.until("the one that answers is followed", at(present))
	followSentinels(t, endless, hung.Addr, ignorant.Addr, live.Addr).until("a new proxy agrees", at(present))
}

func TestAMajorityThatNamesAReplicaIsPassedOver(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	f := followSentinels(t, nil, startLoner(t, replica).Addr, startLoner(t, replica).Addr, startLoner(t, primary).Addr)
	f.until("the primary is known", at(primary))
	awaitDecisions(t, primary)
	f.until("the primary is kept", at(primary))
}

func TestTheTroubleNamesItsCauseAndRemedy(t *testing.T) {
	t.Parallel()
	replica := redistest.StartReplica(t, redistest.Start(t))
	sentinel, dead := redistest.StartSentinel(t, replica, "requirepass watch"), redistest.Loopback(redistest.FreePort())
	for _, c := range []struct{ name, password, address, want string }{
		{"main", "hunter2", sentinel.Addr, "password under upstream.sentinel"},
		{"main", "", sentinel.Addr, "password under upstream.sentinel"},
		{"other", "watch", sentinel.Addr, "upstream.sentinel.name"},
		{"main", "watch", sentinel.Addr, "not a primary"},
		{"main", "watch", dead, "no sentinel answers"},
	} {
		f := followSentinels(t, func(u *config.Upstream) { u.Sentinel.Name, u.Sentinel.Password = c.name, c.password }, dead, c.address)
		p := f.until("it says "+c.want, func(p Primary) bool { return strings.Contains(p.Trouble, c.want) })
		if p.Address != "" || strings.Contains(p.Trouble, "hunter2") {
			t.Errorf("the report is %+v", p)
		}
	}
}

func TestASentinelsNewPasswordIsUsedOnOpenConnections(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	sentinel := redistest.StartSentinel(t, primary, "user first on >a &* +@all", "user second on >b &* +@all")
	f := followSentinels(t, func(u *config.Upstream) { u.Sentinel.Username, u.Sentinel.Password = "first", "a" }, sentinel.Addr)
	connections := func(user string) int { return strings.Count(sentinel.Do("CLIENT", "LIST").Text(), "user="+user) }
	redistest.Eventually(t, "it asks and listens", func() bool { return connections("first") == 2 })
	f.change(func(u *config.Upstream) { u.Sentinel.Username, u.Sentinel.Password = "second", "b" })
	redistest.Eventually(t, "both log in again", func() bool { return connections("first") == 0 && connections("second") == 2 })
	f.until("the primary is known", at(primary))
}

func TestAPasswordThatTheSentinelDoesNotNeedDoesNoHarm(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	f := followSentinels(t, func(u *config.Upstream) { u.Sentinel.Password = "spare" }, redistest.StartSentinel(t, primary).Addr)
	f.until("the primary is known", at(primary))
}

func TestAMissingRoleGrantIsNotedAndTheSentinelsBelieved(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "user house on nopass +ping")
	f := followSentinels(t, func(u *config.Upstream) { u.Username = "house" }, redistest.StartSentinel(t, primary).Addr)
	if p := f.until("the primary is known", at(primary)); !strings.Contains(fmt.Sprint(p.Notes), "+role") {
		t.Errorf("the notes are %q", p.Notes)
	}
}

func TestThePrimaryIsCheckedAtItsMappedAddress(t *testing.T) {
	t.Parallel()
	announced, reachable := redistest.Start(t), redistest.Start(t)
	f := followSentinels(t, func(u *config.Upstream) { u.AddressMap = map[string]string{announced.Addr: reachable.Addr} },
		redistest.StartSentinel(t, announced).Addr)
	if f.until("the announced address is reported", at(announced)); reachable.Calls("role") != 1 || announced.Calls("role") != 0 {
		t.Error("the map was not applied")
	}
}
