package proxy

import (
	"sync"
	"sync/atomic"

	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/upstream/discovery"
	"github.com/nearside/nearside/upstream/topology"
)

// finder tells the frontend's router where package discovery finds the primaries. Unless they
// say otherwise, its methods are called from the proxy's callbacks.
//
// Discovery runs on a driver of its own. No hit is served during one of the proxy's callbacks,
// and to read what each node of a large Cluster says of all the others takes many milliseconds.
// Discovery's callbacks wait for the proxy's, so the proxy's reach it only through a goroutine.
type finder struct {
	search *search // the present one, or nil
	closed bool
	// goroutines is those that call into discovery's drivers, or close them.
	goroutines sync.WaitGroup
}

// search is one watcher of package discovery, on its driver.
type search struct {
	driver  *netio.Driver
	env     discovery.Env
	stopped bool // belongs to the proxy's callbacks
	// resting is set by the proxy's callbacks, and read by discovery's.
	resting atomic.Bool

	proxy      *netio.Driver
	goroutines *sync.WaitGroup
}

// inProxy runs a function as one of the proxy's callbacks and waits for it, unless the search
// has been stopped. It is called from discovery's callbacks.
func (s *search) inProxy(callback func()) {
	s.proxy.Do(func() {
		if !s.stopped {
			callback()
		}
	})
}

// inDiscovery has a function run soon as one of discovery's callbacks.
func (s *search) inDiscovery(callback func()) {
	if !s.stopped {
		s.goroutines.Go(func() { s.driver.Do(callback) })
	}
}

// start ends any earlier search, and looks for the primaries where the settings in force say.
func (f *finder) start(srv *Server) {
	if f.closed {
		return // a reload has run into Shutdown
	}
	f.stop()
	router := srv.frontend.Router()
	router.OnCluster = func() (pollSoon func()) { return f.newSearch(srv).watchCluster(router) }
	if srv.frontend.Config().Upstream.Sentinel.Name != "" {
		f.newSearch(srv).watchSentinels(router)
	}
}

func (f *finder) newSearch(srv *Server) *search {
	f.stop()
	driver := netio.NewSmall(srv.log)
	f.search = &search{
		driver:     driver,
		env:        discovery.Env{Host: driver, Log: srv.log, Config: srv.config.Load},
		proxy:      srv.driver,
		goroutines: &f.goroutines,
	}
	f.search.env.Resting = f.search.resting.Load
	return f.search
}

func (f *finder) stop() {
	if f.search != nil {
		f.search.stopped = true
		f.goroutines.Go(f.search.driver.Close)
		f.search = nil
	}
}

// close ends the search for good.
func (f *finder) close() {
	f.stop()
	f.closed = true
}

// wait follows close, and returns when discovery has let go of everything. It must not be
// called from a callback.
func (f *finder) wait() { f.goroutines.Wait() }

func (s *search) watchSentinels(router *topology.Router) {
	report := func(primary discovery.Primary) {
		s.inProxy(func() {
			router.Explain(primary.Problem, primary.MissingGrants)
			if primary.Address != "" {
				router.Follow(primary.Address)
			}
		})
	}
	var watcher *discovery.SentinelWatcher // belongs to discovery's callbacks
	s.inDiscovery(func() { watcher = discovery.WatchSentinels(s.env, report) })
	s.followRest(router, func() {
		if watcher != nil {
			watcher.Wake()
		}
	})
}

// followRest lets discovery rest while the router's nodes do. wake runs as one of discovery's callbacks.
func (s *search) followRest(router *topology.Router, wake func()) {
	router.OnRest = func(resting bool) {
		s.resting.Store(resting)
		if !resting {
			s.inDiscovery(wake)
		}
	}
}

func (s *search) watchCluster(router *topology.Router) (pollSoon func()) {
	logins := func() (logins []discovery.Login) {
		s.inProxy(func() { logins = pollLogins(router) })
		return logins
	}
	report := func(view topology.View) {
		s.inProxy(func() { router.Learn(view) })
	}

	var watcher *discovery.ClusterWatcher // belongs to discovery's callbacks
	s.inDiscovery(func() { watcher = discovery.WatchCluster(s.env, logins, report) })
	s.followRest(router, func() {
		if watcher != nil {
			watcher.Wake()
		}
	})
	return func() {
		s.inDiscovery(func() {
			if watcher != nil { // or else its first round has yet to begin
				watcher.PollSoon()
			}
		})
	}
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
