package proxy

import (
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream"
)

// quietWithin is how long a change of upstream waits for the commands in flight. It
// outlasts a slice of a blocking pop.
const quietWithin = 2 * time.Second

// Reload applies what can change without a restart, and keeps the clients. It returns
// the keys that differ and do need one. If Redis is now elsewhere, the commands in flight
// finish first, and a client that is blocked or holds state on the old server is closed.
//
// If cfg is not valid or the proxy is not running, Reload logs why, changes nothing and
// returns nil. To learn of an invalid config beforehand, call cfg.Validate.
func (srv *Server) Reload(cfg config.Config) (needRestart []string) {
	srv.reloading.Lock()
	defer srv.reloading.Unlock()
	if err := srv.checkReload(cfg); err != nil {
		srv.log.Error("the config was not reloaded, and nothing has changed", zap.Error(err))
		return nil
	}
	srv.warn(&cfg)
	var moves bool
	srv.driver.Do(func() { moves = srv.leadsElsewhere(&cfg.Upstream) })
	for done, end := false, time.Now().Add(quietWithin); !done; time.Sleep(time.Millisecond) {
		srv.driver.Do(func() {
			if done = !moves || srv.frontend.Quiet() || time.Now().After(end); done {
				needRestart = srv.apply(cfg, moves)
			}
		})
	}
	return needRestart
}

// apply is a callback.
func (srv *Server) apply(cfg config.Config, moves bool) (needRestart []string) {
	read, running := cfg.Cache, srv.frontend.Config()
	if kept := cfg.Cache.KeepOverrides(srv.lastRead, running.Cache); kept != nil {
		srv.log.Warn("these settings keep the values from NEARSIDE CONFIG SET, since the file has not changed them", zap.Strings("keys", kept))
	}
	next, needRestart := running.Reloaded(cfg)
	srv.lastRead = read
	if moves {
		srv.log.Info("the upstream has changed, so its connections are closed and the cache starts empty")
		srv.frontend.Router().Close() // or the old server would be sent the new one's password
	}
	srv.frontend.Configure(next)
	if moves {
		srv.frontend.Router().Restart()
		srv.frontend.Resume()
	}
	for _, node := range srv.frontend.Router().Nodes() {
		node.Reprobe() // a grant may have been added that nothing else would show
	}
	if moves || !sameSentinels(&running.Upstream.Sentinel, &next.Upstream.Sentinel) {
		srv.finder.start(srv)
	}
	return needRestart
}

// leadsElsewhere reports whether the connections to Redis must go under new settings.
// Other sentinels may name the same primary, and other seeds the same Cluster. It is a callback.
func (srv *Server) leadsElsewhere(is *config.Upstream) bool {
	was, router := &srv.frontend.Config().Upstream, srv.frontend.Router()
	switch {
	case (was.TLS == nil) != (is.TLS == nil), !maps.Equal(was.AddressMap, is.AddressMap), was.Sentinel.Name != is.Sentinel.Name:
		return true
	case is.Sentinel.Name != "", was.Address == is.Address && slices.Equal(was.Seeds, is.Seeds):
		return false
	case router.Known() && router.Topology().IsCluster():
		return !slices.ContainsFunc(router.Topology().Primaries, func(n *upstream.Node) bool {
			return n.Address == is.Address || slices.Contains(is.Seeds, n.Address.Addr)
		})
	}
	return true
}

func sameSentinels(a, b *config.Sentinel) bool {
	return a.Name == "" || (slices.Equal(a.Addresses, b.Addresses) && a.Username == b.Username && a.Password == b.Password && (a.TLS == nil) == (b.TLS == nil))
}
