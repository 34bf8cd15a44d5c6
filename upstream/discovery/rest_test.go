package discovery

import (
	"testing"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
)

func TestAFailoverThatIsNotAnnouncedIsFollowedDuringARest(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	const withoutSubscribe = "user proxy on >watch +@all -subscribe"
	lagging := startLoner(t, primary, withoutSubscribe)
	leader := startLoner(t, primary, withoutSubscribe)
	awaitKnownReplica(t, lagging, leader)
	w := newWatch[Primary](t, func(u *config.Upstream) {
		u.Sentinel = config.Sentinel{Name: "main", Addresses: []string{lagging.Addr, leader.Addr}}
	})
	w.change(logInAs("proxy", "watch"))
	env := w.env()
	env.Resting = func() bool { return true }
	w.driver.Do(func() { w.watcher = WatchSentinels(env, w.report) })
	w.until("the primary is known", at(primary))

	failOver(t, leader, primary, replica)
	w.until("the failover is followed", at(replica))
}
