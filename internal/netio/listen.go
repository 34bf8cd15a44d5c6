package netio

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/wire"
)

const (
	acceptPause = 100 * time.Millisecond // after a failure: out of descriptors, most likely
	// hiddenSuffix is added to the path of a Unix socket while it refuses clients.
	hiddenSuffix = ".refusing"
)

// port is a listener that the driver serves. It can refuse connections and keep its address:
// a TCP socket stops listening and stays bound, and a Unix socket's file is moved aside.
// Where neither works, as for TCP outside Linux, it goes on accepting, and the acceptor
// closes the clients.
type port struct {
	d        *Driver
	listener net.Listener
	secure   func() *tls.Config
	accept   wire.Acceptor

	// Under Driver.mu.
	refusing      bool
	stopAccepting func() // nil while nothing accepts from it
}

// Serve accepts clients from l, over TLS unless secure is nil; it is asked for each
// client. stop closes l and keeps the clients. Neither may be called from a callback.
func (d *Driver) Serve(l net.Listener, secure func() *tls.Config, accept wire.Acceptor) (stop func()) {
	p := &port{d: d, listener: l, secure: secure, accept: accept}
	stopped := make(chan struct{})
	stop = sync.OnceFunc(func() {
		d.Do(p.leave)
		_ = l.Close()
		close(stopped)
	})
	d.Do(func() {
		d.ports = append(d.ports, p)
		p.follow()
	})
	watching := d.spawn(func(*turn) {
		select {
		case <-d.ctx.Done():
			stop()
		case <-stopped:
		}
	})
	if !watching {
		stop()
	}
	return stop
}

// SetAccepting implements wire.Host.
func (d *Driver) SetAccepting(on bool) {
	d.refusing.Store(!on)
	for _, p := range d.ports {
		p.follow()
	}
}

// Accepting reports what SetAccepting last said. It is safe from any goroutine.
func (d *Driver) Accepting() bool { return !d.refusing.Load() }

// follow has the port do as the driver says.
func (p *port) follow() {
	if p.d.Accepting() {
		p.admit()
	} else {
		p.refuse()
	}
}

func (p *port) refuse() {
	if p.refusing {
		return
	}
	isTCP := p.listener.Addr().Network() == "tcp"
	if isTCP {
		p.halt() // to accept from a socket that does not listen is an error
	}
	err := setReachable(p.listener, false)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		p.d.log.Warn("a listener cannot refuse connections, so they are accepted and closed", zap.Stringer("listen", p.listener.Addr()), zap.Error(err))
	}
	p.refusing = err == nil
	if !p.refusing || !isTCP {
		p.start()
	}
}

func (p *port) admit() {
	if err := p.reopen(); err != nil {
		p.d.log.Error("cannot listen again", zap.Stringer("listen", p.listener.Addr()), zap.Error(err))
		p.d.After(time.Second, func() {
			if slices.Contains(p.d.ports, p) {
				p.follow()
			}
		})
		return
	}
	p.start()
}

func (p *port) reopen() error {
	if !p.refusing {
		return nil
	}
	err := setReachable(p.listener, true)
	p.refusing = err != nil
	return err
}

// leave puts the socket back as it was found, since an upgrade's new process may have it too.
func (p *port) leave() {
	p.d.ports = slices.DeleteFunc(p.d.ports, func(other *port) bool { return other == p })
	p.halt()
	_ = p.reopen() // it is being given up
}

func (p *port) start() {
	if p.stopAccepting != nil {
		return
	}
	if p.secure == nil {
		if stop, looped := p.d.loops.serve(p.listener, p.accept); looped {
			p.stopAccepting = stop
			return
		}
	}
	var halted atomic.Bool
	p.stopAccepting = func() { halted.Store(true) }
	p.d.spawn(func(*turn) { p.acceptUntil(&halted) })
}

func (p *port) halt() {
	if p.stopAccepting != nil {
		p.stopAccepting()
		p.stopAccepting = nil
	}
}

func (p *port) acceptUntil(halted *atomic.Bool) {
	d := p.d
	for d.ctx.Err() == nil && !halted.Load() {
		socket, err := p.listener.Accept()
		switch {
		case err == nil:
			if !d.spawn(func(t *turn) { d.welcome(t, socket, p.secure, p.accept) }) {
				_ = socket.Close()
			}
		case errors.Is(err, net.ErrClosed) || halted.Load():
			return
		default:
			d.log.Warn("cannot accept a client", zap.Error(err))
			time.Sleep(acceptPause)
		}
	}
}

// setReachable makes a listener take connections, or refuse them.
func setReachable(l net.Listener, on bool) error {
	switch addr := l.Addr().(type) {
	case *net.TCPAddr:
		return setListening(l, on)
	case *net.UnixAddr:
		if strings.HasPrefix(addr.Name, "@") { // it has no file
			return errors.ErrUnsupported
		}
		from, to := addr.Name, addr.Name+hiddenSuffix
		if on {
			from, to = to, from
		}
		if err := os.Rename(from, to); !errors.Is(err, fs.ErrNotExist) { // or another process has done it
			return err
		}
		return nil
	}
	return errors.ErrUnsupported
}
