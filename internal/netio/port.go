package netio

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/wire"
)

const (
	// acceptPause is how long accepting stops after a failure, most likely for lack of descriptors.
	acceptPause = 100 * time.Millisecond
	// listenRetry is how long a port that could not listen again waits for its next try.
	listenRetry = time.Second
)

// Serve accepts clients from listener. They speak TLS unless tlsConfig is nil, which is called for
// each of them. stop closes the listener and keeps the clients. Neither Serve nor stop may be
// called from a callback.
func (d *Driver) Serve(listener net.Listener, tlsConfig func() *tls.Config, accept wire.Acceptor) (stop func()) {
	p := &port{driver: d, listener: listener, tlsConfig: tlsConfig, accept: accept}
	stopped := make(chan struct{})
	stop = sync.OnceFunc(func() {
		d.Do(p.leave)
		_ = listener.Close()
		close(stopped)
	})
	d.Do(func() {
		d.ports = append(d.ports, p)
		p.followDriver()
	})
	stopsWithDriver := d.spawn(func(*worker) {
		select {
		case <-d.ctx.Done():
			stop()
		case <-stopped:
		}
	})
	if !stopsWithDriver {
		stop()
	}
	return stop
}

// SetAccepting implements wire.Host.
func (d *Driver) SetAccepting(on bool) {
	d.refusing.Store(!on)
	for _, p := range d.ports {
		p.followDriver()
	}
}

// Accepting reports what SetAccepting last said. It is safe from any goroutine.
func (d *Driver) Accepting() bool { return !d.refusing.Load() }

// port is a listener that the driver serves. It can refuse connections and keep its address.
// Where that does not work, as for TCP outside Linux, it goes on accepting, and the acceptor
// closes the clients. Every method but acceptUntil is called in a callback.
type port struct {
	driver    *Driver
	listener  net.Listener
	tlsConfig func() *tls.Config // nil for plain text
	accept    wire.Acceptor

	// These are under Driver.mu. A Unix socket goes on accepting while it is unreachable, for
	// the clients that had already connected.
	unreachable  bool
	cancelAccept func() // nil while nothing accepts from the listener
}

// followDriver has the port do what SetAccepting last said.
func (p *port) followDriver() {
	if p.driver.Accepting() {
		p.open()
	} else {
		p.refuse()
	}
}

// open has the port take connections. If it cannot listen again, it goes on trying.
func (p *port) open() {
	d := p.driver
	err := p.restore()
	if err == nil {
		p.startAccepting()
		return
	}
	d.log.Error("cannot listen again", zap.Stringer("listen", p.listener.Addr()), zap.Error(err))
	d.After(listenRetry, func() {
		if slices.Contains(d.ports, p) {
			p.followDriver()
		}
	})
}

// refuse makes the port unreachable, if that can be done.
func (p *port) refuse() {
	if p.unreachable {
		return
	}
	isTCP := p.listener.Addr().Network() == "tcp"
	if isTCP {
		p.stopAccepting() // to accept from a socket that does not listen is an error
	}
	err := makeUnreachable(p.listener)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		p.driver.log.Warn("a listener cannot refuse connections, so they are accepted and closed",
			zap.Stringer("listen", p.listener.Addr()), zap.Error(err))
	}
	p.unreachable = err == nil
	if !p.unreachable || !isTCP {
		p.startAccepting()
	}
}

// restore makes the port reachable, unless it is.
func (p *port) restore() error {
	if !p.unreachable {
		return nil
	}
	err := makeReachable(p.listener)
	p.unreachable = err != nil
	return err
}

// leave puts the socket back as it was found, since an upgrade's new process may have it too.
func (p *port) leave() {
	d := p.driver
	d.ports = slices.DeleteFunc(d.ports, func(other *port) bool { return other == p })
	p.stopAccepting()
	_ = p.restore() // nothing is left to do about a failure
}

// startAccepting has an epoll loop accept from the listener, or else a goroutine.
func (p *port) startAccepting() {
	if p.cancelAccept != nil {
		return
	}
	d := p.driver
	if d.epoll != nil && p.tlsConfig == nil {
		stop, err := d.epoll.serve(p.listener, p.accept)
		if err == nil {
			p.cancelAccept = stop
			return
		}
	}
	var cancelled atomic.Bool
	p.cancelAccept = func() { cancelled.Store(true) }
	d.spawn(func(*worker) { p.acceptUntil(&cancelled) })
}

func (p *port) stopAccepting() {
	if p.cancelAccept != nil {
		p.cancelAccept()
		p.cancelAccept = nil
	}
}

// acceptUntil is the goroutine that accepts when no epoll loop does. It gives each client a
// goroutine, since a TLS handshake waits for the peer.
func (p *port) acceptUntil(cancelled *atomic.Bool) {
	d := p.driver
	for d.ctx.Err() == nil && !cancelled.Load() {
		socket, err := p.listener.Accept()
		switch {
		case err == nil:
			started := d.spawn(func(w *worker) { d.admitSocket(w, socket, p.tlsConfig, p.accept) })
			if !started {
				_ = socket.Close()
			}
		case errors.Is(err, net.ErrClosed) || cancelled.Load():
			return
		default:
			d.log.Warn("cannot accept a client", zap.Error(err))
			time.Sleep(acceptPause)
		}
	}
}
