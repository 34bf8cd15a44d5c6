package proxy

import (
	"github.com/nearside/nearside/upstream/discovery"
	"github.com/nearside/nearside/upstream/topology"
)

// finder tells the frontend's router where package discovery finds the primaries. Its
// methods are called from the driver's callbacks, and its watchers end with the driver.
type finder struct {
	// At most one of these is set.
	sentinels *discovery.SentinelWatcher
	cluster   *discovery.ClusterWatcher
}

// start ends any earlier search, and looks for the primaries where the settings in force say.
func (f *finder) start(srv *Server) {
	f.stop()
	env := discovery.Env{Host: srv.driver, Log: srv.log, Config: srv.frontend.Config}
	router := srv.frontend.Router()

	router.OnCluster = func() (pollSoon func()) {
		f.stop()
		logins := func() []discovery.Login { return pollLogins(router) }
		f.cluster = discovery.WatchCluster(env, logins, router.Learn)
		return f.cluster.PollSoon
	}
	if env.Config().Upstream.Sentinel.Name == "" {
		return
	}
	f.sentinels = discovery.WatchSentinels(env, func(primary discovery.Primary) {
		router.Explain(primary.Problem, primary.MissingGrants)
		if primary.Address != "" {
			router.Follow(primary.Address)
		}
	})
}

func (f *finder) stop() {
	if f.sentinels != nil {
		f.sentinels.Stop()
	}
	if f.cluster != nil {
		f.cluster.Stop()
	}
	*f = finder{}
}

// pollLogins returns the credentials with which a Cluster may be polled, best first.
func pollLogins(router *topology.Router) []discovery.Login {
	var logins []discovery.Login
	listed := map[discovery.Login]bool{}
	for _, node := range router.Nodes() {
		for _, credentials := range node.PollCredentials() {
			login := discovery.Login{User: credentials.User, Password: credentials.Password}
			if !listed[login] {
				listed[login] = true
				logins = append(logins, login)
			}
		}
	}
	return logins
}
