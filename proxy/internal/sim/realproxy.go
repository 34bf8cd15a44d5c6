package sim

import (
	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/session"
)

// Proxy is what a run tests. That is the real proxy, except in the simulator's tests of its own checker.
type Proxy interface {
	// Accept is a wire.Acceptor.
	Accept(wire.Conn, wire.Peer) wire.Handler
	// Follow names the primary, as a sentinel does.
	Follow(address string)
	// Hits returns how many reads it has answered from its cache.
	Hits() int
	Close()
}

// Start makes a Proxy. It is called in one of the host's callbacks.
type Start func(wire.Host, config.Config) Proxy

// realProxy is the state machines of package proxy, without their sockets and goroutines.
type realProxy struct{ *session.Frontend }

func newRealProxy(host wire.Host, cfg config.Config, log *zap.Logger) realProxy {
	frontend := session.NewFrontend(host, cfg, log)
	router := frontend.Router()
	router.OnCluster = func() (wake func()) { return followCluster(host, &cfg, router.Learn) }
	return realProxy{frontend}
}

func (p realProxy) Follow(address string) { p.Router().Follow(address) }
func (p realProxy) Hits() int             { return int(p.Status().Hits) }
