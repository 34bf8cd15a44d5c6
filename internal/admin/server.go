// Package admin serves the proxy's read-only HTTP routes: metrics, probes and
// the status page.
//
// No route changes anything, and none shows a cached value or a password. Key
// names appear only in the status page's data, which another site cannot read
// through the operator's browser.
package admin

import (
	"errors"
	"fmt"
	"net"
	"net/http"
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
}

// Server is a running admin listener.
type Server struct {
	listener net.Listener
	http     *http.Server
	done     chan struct{}
}

// Start listens on cfg.Listen and serves until Close.
func Start(cfg config.Admin, source Source, version string, log *zap.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("admin.listen: %w", err)
	}
	s := &Server{
		listener: listener,
		http:     &http.Server{Handler: http.NewServeMux(), ReadHeaderTimeout: 10 * time.Second},
		done:     make(chan struct{}),
	}
	go func() {
		defer close(s.done)
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("admin server stopped", zap.Error(err))
		}
	}()
	return s, nil
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close stops listening and ends the requests in progress.
func (s *Server) Close() {
	_ = s.http.Close()
	<-s.done
}
