// Package admin serves the proxy's read-only HTTP routes: metrics, probes and
// the status page.
//
// No route changes anything, and none shows a cached value or a password. Key
// names appear only in the status page's data, which another site cannot read
// through the operator's browser. With admin.token, only the probes answer
// without it. With no token, names and profiles are for a caller on loopback while
// a client with no login is an admin, and everyone else sees key patterns.
//
// The texts in a status.Snapshot go to every caller, so they must quote no key.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

// Source is the proxy that the routes report on. It must be safe for
// concurrent use.
type Source interface {
	Status() status.Snapshot
	Config() config.Config
	HotKeys(n int) []advice.HotKey
	Advice() advice.Report
	// HotPatterns and AdviceInPatterns are the two above, with no key's name in them.
	HotPatterns(n int) []advice.HotKey
	AdviceInPatterns() advice.Report
	// DialContext connects a client that has no login.
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Server is a running admin listener.
type Server struct {
	listener net.Listener
	http     *http.Server
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Start listens on cfg.Listen and serves until Close.
func Start(cfg config.Admin, source Source, version string, log *zap.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("admin.listen: %w", err)
	}
	return Serve(listener, cfg, source, version, log), nil
}

// Serve is [Start] on a listener that is already open. Close closes it.
func Serve(listener net.Listener, cfg config.Admin, source Source, version string, log *zap.Logger) *Server {
	ctx, stop := context.WithCancel(context.Background())
	page := &statusPage{source: source, version: version}
	page.history.add(source.Status())
	s := &Server{listener: listener, stop: stop, http: &http.Server{
		Handler:        routes(cfg, page),
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second, // pprof extends it by the length of a profile
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       zap.NewStdLog(log),
	}}
	s.running.Go(func() { page.history.follow(ctx, source) })
	s.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin server stopped", zap.Error(err))
		}
	})
	return s
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close stops listening and ends the requests in progress.
func (s *Server) Close() {
	s.stop()
	_ = s.http.Close()
	s.running.Wait()
}

func whyNotReady(s status.Snapshot) string {
	if s.Trouble != "" {
		return s.Trouble
	}
	for _, node := range s.Nodes {
		if node.Up {
			return "the proxy is shutting down"
		}
	}
	for _, node := range s.Nodes {
		if node.Error != "" {
			return node.Error
		}
	}
	return "Redis has not answered yet"
}

func routes(cfg config.Admin, page *statusPage) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s := page.source.Status(); !s.Ready {
			http.Error(w, "not ready: "+whyNotReady(s), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.Handle("GET /metrics", requireToken(cfg.Token, metricsHandler(page.source, page.version)))

	guarded := func(path string, h http.HandlerFunc) {
		mux.Handle("GET "+path, guard(cfg.Listen, requireToken(cfg.Token, h)))
	}
	guarded("/{$}", serveAsset("index.html", "text/html"))
	guarded("/page.css", serveAsset("page.css", "text/css"))
	for _, script := range []string{"page.js", "health.js", "traffic.js", "advice.js", "chart.js", "dom.js", "format.js"} {
		guarded("/"+script, serveAsset(script, "text/javascript"))
	}
	guarded("/icon.svg", serveAsset("icon.svg", "image/svg+xml"))
	gate := &gate{source: page.source, hasToken: cfg.Token != "", now: time.Now}
	guarded("/status.json", func(w http.ResponseWriter, r *http.Request) { page.serveData(w, gate.accessOf(r)) })
	if cfg.Pprof {
		// No pprof.Cmdline: --upstream may hold a password.
		guarded("/debug/pprof/", gate.requireNames(pprof.Index))
		guarded("/debug/pprof/profile", gate.requireNames(pprof.Profile))
		guarded("/debug/pprof/symbol", gate.requireNames(pprof.Symbol))
		guarded("/debug/pprof/trace", gate.requireNames(pprof.Trace))
	}
	return withBrowserPolicy(mux)
}
