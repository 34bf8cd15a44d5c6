// Package proxy is Nearside for a Go program: configure it, start it, dial it, reload it
// and stop it. It changes nothing of the program's own, such as its garbage collector or
// other libraries' logging.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/proxy/internal/session"
)

const (
	maintainEvery  = 100 * time.Millisecond
	maintainBudget = maintainEvery / 4
)

// Config is the settings, as ParseConfig returns them.
type Config = config.Config

// ParseConfig reads the text of a config file. Paths in it are relative to the working directory.
func ParseConfig(yaml []byte) (Config, error) { return config.Parse("config", yaml) }

// Server is one proxy. Its methods are safe for concurrent use.
type Server struct {
	log    *zap.Logger
	config atomic.Pointer[config.Config] // the frontend's, for other goroutines
	driver *netio.Driver
	ctx    context.Context // ends the background work
	cancel context.CancelFunc

	// These belong to the driver's callbacks.
	frontend *session.Frontend
	finder   finder
	lastRead config.Cache // as the file had it

	reloading sync.Mutex // held through Reload

	mu        sync.Mutex
	listeners []net.Listener
	stops     []func()
	stopped   bool
}

// New returns a proxy that has started looking for Redis, and does not listen yet. It
// logs nothing if log is nil.
func New(cfg config.Config, log *zap.Logger) *Server {
	if log == nil {
		log = zap.NewNop()
	}
	srv := &Server{log: log, driver: netio.New(log), lastRead: cfg.Cache}
	srv.ctx, srv.cancel = context.WithCancel(context.Background())
	srv.config.Store(&cfg)
	srv.warn(&cfg)
	srv.driver.Do(func() {
		srv.frontend = session.NewFrontend(srv.driver, cfg, log)
		srv.frontend.OnConfig = srv.config.Store
		srv.config.Store(srv.frontend.Config()) // the frontend has its own copy, and watchSecrets compares the two
		srv.finder.start(srv)
	})
	go srv.maintain()
	go srv.watchSecrets()
	return srv
}

func (srv *Server) warn(cfg *config.Config) {
	for _, warning := range cfg.Warnings {
		srv.log.Warn(warning)
	}
}

// maintain gives the cache its background work in short slices.
func (srv *Server) maintain() {
	ticker := time.NewTicker(maintainEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-srv.ctx.Done():
			return
		}
		for start, spent := clock.Now(), time.Duration(0); spent < maintainBudget; {
			now := clock.Now()
			if !srv.frontend.Cache().Maintain(now) || now-start > maintainEvery {
				break
			}
			spent += clock.Now() - now
			// Yielding is not enough on one core: only a sleep lets the scheduler look
			// at the sockets.
			time.Sleep(time.Microsecond)
		}
	}
}

// Start binds the listeners, if there are any, and serves them in the background.
func (srv *Server) Start() error {
	cfg := srv.config.Load()
	var listeners []net.Listener
	for _, address := range cfg.Listen {
		listener, err := netio.Listen(address.Network, address.Addr, cfg.SocketMode)
		if err != nil {
			for _, open := range listeners {
				_ = open.Close()
			}
			return fmt.Errorf("cannot listen on %s: %w", address, err)
		}
		listeners = append(listeners, listener)
	}
	for _, listener := range listeners {
		srv.serve(listener)
	}
	return nil
}

func (srv *Server) serve(listener net.Listener) {
	var secure func() *tls.Config
	if srv.config.Load().TLS != nil && listener.Addr().Network() == "tcp" {
		secure = func() *tls.Config { return srv.config.Load().TLS }
	}
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.listeners, srv.stops = append(srv.listeners, listener), append(srv.stops, srv.driver.Serve(listener, secure, srv.frontend.Accept))
}

func (srv *Server) stopAccepting() {
	srv.mu.Lock()
	stops := srv.stops
	srv.stops = nil
	srv.listeners = nil
	srv.mu.Unlock()
	for _, stop := range stops {
		stop()
	}
}

// Addrs returns the addresses that Start has bound.
func (srv *Server) Addrs() []net.Addr {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	addrs := make([]net.Addr, len(srv.listeners))
	for i, listener := range srv.listeners {
		addrs[i] = listener.Addr()
	}
	return addrs
}

// DialContext returns a client's connection to the proxy within this process, on which
// a hit only makes the system call that looks for unread invalidations. It ignores the
// network and the address, which are there so that it fits go-redis's Dialer. While Redis
// is lost it fails as a dial to Redis would.
func (srv *Server) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.stopped {
		return nil, errors.New("nearside: the proxy has been shut down")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !srv.driver.Accepting() {
		return nil, &net.OpError{Op: "dial", Net: "pipe", Err: fmt.Errorf("nearside: Redis is unreachable: %w", syscall.ECONNREFUSED)}
	}
	return srv.driver.Pipe(srv.frontend.Accept), nil
}

// Config returns the configuration in force.
func (srv *Server) Config() config.Config { return *srv.config.Load() }

// Status returns the proxy's counters and health.
func (srv *Server) Status() (s status.Snapshot) {
	srv.driver.Do(func() { s = srv.frontend.Status() })
	return s
}

// HotKeys returns the n keys that have lately been read most.
func (srv *Server) HotKeys(n int) []advice.HotKey { return srv.frontend.Advisor().HotKeys(n) }

// Advice returns what the traffic so far says about the gain, the policy and the size.
func (srv *Server) Advice() advice.Report { return srv.frontend.Advisor().ReportWith(srv.Status()) }

// Shutdown fails readiness, stops accepting, lets the commands in flight finish and
// their replies leave until ctx ends, and closes everything. It does not wait for a
// client that is only blocked or subscribed.
func (srv *Server) Shutdown(ctx context.Context) {
	srv.mu.Lock()
	again := srv.stopped
	srv.stopped = true
	srv.mu.Unlock()
	if again {
		<-srv.ctx.Done()
		return
	}
	srv.stopAccepting()
	drained := make(chan struct{})
	srv.driver.Do(func() { srv.frontend.Drain(func() { close(drained) }) })
	select {
	case <-drained:
	case <-ctx.Done():
	}
	srv.driver.Do(srv.frontend.Close)
	srv.driver.Linger(ctx)
	srv.driver.Close()
	srv.cancel()
}
