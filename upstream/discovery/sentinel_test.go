package discovery

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
)

func watchSentinels(t *testing.T, set func(*config.Upstream), addresses ...string) *watch[Primary] {
	w := newWatch[Primary](t, func(u *config.Upstream) { u.Sentinel = config.Sentinel{Name: "main", Addresses: addresses} })
	if set != nil {
		w.change(set)
	}
	w.driver.Do(func() { w.watcher = WatchSentinels(w.env(), w.report) })
	return w
}

func logInAs(user, password string) func(*config.Upstream) {
	return func(u *config.Upstream) {
		u.Sentinel.Username = user
		u.Sentinel.Password = password
	}
}

func connectionsOf(sentinel *redistest.Server, user string) int {
	return strings.Count(sentinel.Do("CLIENT", "LIST").Text(), "user="+user)
}

func at(server *redistest.Server) func(Primary) bool {
	return func(p Primary) bool { return p.Address == server.Addr && p.Problem == "" }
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
			logIn := logInAs("proxy", "watch")
			first := startLoner(t, primary, user)
			second := startLoner(t, primary, user)
			leader := startLoner(t, primary, user)
			awaitKnownReplica(t, first, second, leader)
			old := watchSentinels(t, logIn, first.Addr, second.Addr, leader.Addr)
			old.until("the primary is known", at(primary))

			failOver(t, leader, primary, replica)
			p := old.until("the failover is followed", at(replica))
			watchSentinels(t, logIn, first.Addr, second.Addr, leader.Addr).until("a new proxy agrees", at(replica))
			noted := strings.Contains(fmt.Sprint(p.MissingGrants), "+sentinel|replicas")
			if noted != (grants != "+@all") {
				t.Errorf("the missing grants are %q", p.MissingGrants)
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
	w := watchSentinels(t, nil, redistest.Loopback(redistest.FreePort()), lagging.Addr, leader.Addr)
	failOver(t, leader, primary, replica)
	w.until("the failover is followed", at(replica))

	leader.Kill()
	awaitDecisions(t, replica)
	w.until("the new primary is kept", at(replica))
	replica.Kill()
	w.until("the last sentinel is believed once that is gone", at(primary))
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
	old := watchSentinels(t, nil, addresses...)
	old.until("the primary is known", at(former))

	sentinels[1].Recreate(present, slowToDoubt)
	sentinels[2].Recreate(present, slowToDoubt)
	old.until("the majority is followed", at(present))
	watchSentinels(t, nil, addresses...).until("a new proxy agrees", at(present))
}

func TestOneSentinelIsEnoughWhileTheOthersHangOrKnowNothing(t *testing.T) {
	t.Parallel()
	former := redistest.Start(t)
	present := redistest.Start(t)
	hung := startLoner(t, former, "sentinel config-epoch main 5", "sentinel current-epoch 5")
	ignorant := startLoner(t, former)
	live := startLoner(t, former)
	endless := func(u *config.Upstream) { u.Timeout = time.Hour }
	old := watchSentinels(t, endless, hung.Addr, ignorant.Addr, live.Addr)
	old.until("the primary is known", at(former))

	hung.Signal(syscall.SIGSTOP)
	ignorant.Do("SENTINEL", "REMOVE", "main")
	live.Recreate(present, slowToDoubt)
	old.until("the one that answers is followed", at(present))
	watchSentinels(t, endless, hung.Addr, ignorant.Addr, live.Addr).until("a new proxy agrees", at(present))
}

func TestAMajorityThatNamesAReplicaIsPassedOver(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	w := watchSentinels(t, nil, startLoner(t, replica).Addr, startLoner(t, replica).Addr, startLoner(t, primary).Addr)
	w.until("the primary is known", at(primary))
	awaitDecisions(t, primary)
	w.until("the primary is kept", at(primary))
}

func TestTheProblemNamesItsCauseAndRemedy(t *testing.T) {
	t.Parallel()
	replica := redistest.StartReplica(t, redistest.Start(t))
	sentinel := redistest.StartSentinel(t, replica, "requirepass watch")
	dead := redistest.Loopback(redistest.FreePort())
	for _, c := range []struct{ name, password, address, want string }{
		{"main", "hunter2", sentinel.Addr, "password under upstream.sentinel"},
		{"main", "", sentinel.Addr, "password under upstream.sentinel"},
		{"other", "watch", sentinel.Addr, "upstream.sentinel.name"},
		{"main", "watch", sentinel.Addr, "not a primary"},
		{"main", "watch", dead, "no sentinel answers"},
	} {
		settings := func(u *config.Upstream) {
			u.Sentinel.Name = c.name
			u.Sentinel.Password = c.password
		}
		w := watchSentinels(t, settings, dead, c.address)
		p := w.until("it says "+c.want, func(p Primary) bool { return strings.Contains(p.Problem, c.want) })
		if p.Address != "" || strings.Contains(p.Problem, "hunter2") {
			t.Errorf("the report is %+v", p)
		}
	}
}

func TestASentinelsNewPasswordIsUsedOnOpenConnections(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	sentinel := redistest.StartSentinel(t, primary, "user first on >a &* +@all", "user second on >b &* +@all")
	w := watchSentinels(t, logInAs("first", "a"), sentinel.Addr)
	redistest.Eventually(t, "it asks and listens", func() bool { return connectionsOf(sentinel, "first") == 2 })
	w.change(logInAs("second", "b"))
	redistest.Eventually(t, "both log in again", func() bool { return connectionsOf(sentinel, "first") == 0 && connectionsOf(sentinel, "second") == 2 })
	w.until("the primary is known", at(primary))
}

func TestAPasswordThatTheSentinelDoesNotNeedDoesNoHarm(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	w := watchSentinels(t, func(u *config.Upstream) { u.Sentinel.Password = "spare" }, redistest.StartSentinel(t, primary).Addr)
	w.until("the primary is known", at(primary))
}

func TestAMissingRoleGrantIsNotedAndTheSentinelsBelieved(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "user house on nopass +ping")
	w := watchSentinels(t, func(u *config.Upstream) { u.Username = "house" }, redistest.StartSentinel(t, primary).Addr)
	p := w.until("the primary is known", at(primary))
	if !strings.Contains(fmt.Sprint(p.MissingGrants), "+role") {
		t.Errorf("the missing grants are %q", p.MissingGrants)
	}
}

func TestThePrimaryIsCheckedAtItsMappedAddress(t *testing.T) {
	t.Parallel()
	announced := redistest.Start(t)
	reachable := redistest.Start(t)
	w := watchSentinels(t, func(u *config.Upstream) { u.AddressMap = map[string]string{announced.Addr: reachable.Addr} },
		redistest.StartSentinel(t, announced).Addr)
	w.until("the announced address is reported", at(announced))
	if reachable.Calls("role") != 1 || announced.Calls("role") != 0 {
		t.Error("the map was not applied")
	}
}

func TestAWatcherThatIsStoppedLeavesNoConnection(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	sentinel := redistest.StartSentinel(t, primary, "user proxy on >watch &* +@all")
	w := watchSentinels(t, logInAs("proxy", "watch"), sentinel.Addr)
	w.until("the primary is known", at(primary))
	redistest.Eventually(t, "it asks and listens", func() bool { return connectionsOf(sentinel, "proxy") == 2 })
	w.stop()
	redistest.Eventually(t, "both have closed", func() bool { return connectionsOf(sentinel, "proxy") == 0 })
}
