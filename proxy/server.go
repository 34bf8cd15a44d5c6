// Package proxy serves Redis clients. For each command it makes one choice: a
// hit from the near-cache, the shared line, or the client's private connection.
//
// It guarantees that each client's replies come in request order, that a hit is
// decided at its place in the line's wire order, and that a client whose write or
// state was lost is disconnected. Connections to Redis are left to package
// upstream, and storage to localcache. Its API takes internal types: it serves
// this module's command only.
package proxy

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

const (
	maintainEvery  = 100 * time.Millisecond
	maintainBudget = maintainEvery / 4
)

// Server is one proxy.
type Server struct {
	config   atomic.Pointer[config.Config] // replaced whole, under changing
	log      *zap.Logger
	cache    *localcache.Cache
	advisor  *advice.Advisor
	upstream *upstream.Upstream
	started  time.Duration

	counters  counters
	churn     churn
	keySpecs  sync.Map    // a Cluster's key positions for commands that the table lacks
	draining  atomic.Bool // it is shutting down
	guarded   atomic.Bool // Redis wanted a password when last asked
	listeners []net.Listener
	running   sync.WaitGroup // the accept loops and the sessions
	stop      chan struct{}
	stopped   sync.Once

	changing sync.Mutex
	lastRead config.Cache // as the file had it; under changing

	mu       sync.Mutex
	sessions map[*session]struct{}
	lastID   int64
}

// New returns a proxy that has started looking for Redis, and does not listen yet.
func New(cfg config.Config, log *zap.Logger) *Server {
	srv := &Server{
		log: log, cache: localcache.New(cacheConfig(cfg.Cache)), advisor: advice.New(cfg.Cache),
		started: clock.Now(), stop: make(chan struct{}), sessions: map[*session]struct{}{}, lastRead: cfg.Cache,
	}
	srv.config.Store(&cfg)
	srv.guarded.Store(cfg.Upstream.Password != "")
	srv.upstream = upstream.New(&srv.config, srv.newMirror, log)
	go srv.maintain()
	return srv
}

func cacheConfig(c config.Cache) localcache.Config {
	return localcache.Config{MaxMemory: c.MaxMemory, Policy: c.Policy}
}

// maintain gives the cache its background work in short slices.
func (srv *Server) maintain() {
	ticker := time.NewTicker(maintainEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-srv.stop:
			return
		}
		for start, spent := clock.Now(), time.Duration(0); spent < maintainBudget; {
			now := clock.Now()
			if !srv.cache.Maintain(now) || now-start > maintainEvery {
				break
			}
			spent += clock.Now() - now
			// Yielding is not enough on one core: only a sleep lets the scheduler look
			// at the sockets.
			time.Sleep(time.Microsecond)
		}
	}
}

// Config returns the configuration in force.
func (srv *Server) Config() config.Config { return *srv.config.Load() }

// Reload applies what can change without a restart, and keeps every client. It
// returns the keys that differ and do need one.
func (srv *Server) Reload(cfg config.Config) (needRestart []string) {
	_ = srv.change(func(next *config.Config) error { // this edit cannot fail
		read := cfg.Cache
		if kept := cfg.Cache.KeepOverrides(srv.lastRead, next.Cache); kept != nil {
			srv.log.Warn("these settings keep the values from NEARSIDE CONFIG SET, since the file has not changed them", zap.Strings("keys", kept))
		}
		srv.lastRead = read
		*next, needRestart = next.Reloaded(cfg)
		return nil
	})
	return needRestart
}

// change puts an edited copy of the configuration in force, unless the edit fails.
func (srv *Server) change(edit func(*config.Config) error) error {
	srv.changing.Lock()
	defer srv.changing.Unlock()
	old := srv.config.Load()
	next := *old
	if err := edit(&next); err != nil {
		return err
	}
	srv.config.Store(&next)
	srv.cache.Configure(cacheConfig(next.Cache))
	srv.advisor.Configure(next.Cache)
	bypassed := next.Cache.Mode == config.ModeBypass && old.Cache.Mode != config.ModeBypass
	if bypassed || next.Cache.MaxAge < old.Cache.MaxAge || !slices.Equal(next.Cache.Rules, old.Cache.Rules) {
		srv.upstream.Clear(status.CauseConfig)
	}
	if next.Cache.Mode != old.Cache.Mode {
		srv.upstream.Retune()
	}
	return nil
}

// Shutdown fails readiness, stops accepting, lets the commands in flight finish
// until ctx ends, and closes everything.
func (srv *Server) Shutdown(ctx context.Context) {
	srv.draining.Store(true)
	for _, listener := range srv.listeners {
		_ = listener.Close()
	}
	for _, s := range srv.allSessions() {
		s.conn.Wake()
	}
	finished := make(chan struct{})
	go func() {
		srv.running.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-ctx.Done():
		for _, s := range srv.allSessions() {
			s.kill()
		}
	}
	srv.upstream.Close()
	<-finished
	srv.stopped.Do(func() {
		close(srv.stop)
		srv.cache.Close()
	})
}

func (srv *Server) allSessions() []*session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	sessions := make([]*session, 0, len(srv.sessions))
	for s := range srv.sessions {
		sessions = append(sessions, s)
	}
	return sessions
}
