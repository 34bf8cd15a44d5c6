package netio

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
)

const handshakeTimeout = 10 * time.Second

// Listen binds an address. It replaces a Unix socket that a killed process has left
// behind, and gives the new one mode, unless that is zero.
func Listen(network, addr string, mode fs.FileMode) (net.Listener, error) {
	var settings net.ListenConfig
	if network != "unix" || strings.HasPrefix(addr, "@") {
		settings.SetMultipathTCP(false) // as in Redis; Go's default adds work to each accept
		return settings.Listen(context.Background(), network, addr)
	}
	if conn, err := net.Dial(network, addr); err == nil {
		_ = conn.Close()
	} else if info, _ := os.Lstat(addr); info != nil && info.Mode()&fs.ModeSocket != 0 && errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(addr)
	}
	if mode == 0 {
		return net.Listen(network, addr)
	}
	// Linux creates the file with the socket's mode, so it is never more open than asked.
	settings.Control = func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), uint32(mode.Perm())) })
	}
	l, err := settings.Listen(context.Background(), network, addr)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(addr, mode); err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// welcome takes in a client that has a net.Conn.
func (d *Driver) welcome(t *turn, socket net.Conn, secure func() *tls.Config, accept wire.Acceptor) {
	var text *tls.Conn
	var peer wire.Peer
	if plain, ok := socket.(syscall.Conn); ok {
		_ = withDescriptor(plain, func(fd int) error { // it fails only if the socket is closed
			peer.Room = roomAt(fd)
			return nil
		})
	}
	if secure != nil {
		ctx, cancel := context.WithTimeout(d.ctx, handshakeTimeout)
		defer cancel()
		text = tls.Server(socket, secure())
		if err := text.HandshakeContext(ctx); err != nil {
			d.log.Debug("a TLS handshake failed", zap.Stringer("client", socket.RemoteAddr()), zap.Error(err))
			_ = socket.Close()
			return
		}
		peer.Trusted = len(text.ConnectionState().VerifiedChains) > 0
	}
	c := d.admit(t, socket.LocalAddr(), socket.RemoteAddr(), peer, accept)
	c.attach(t, d.linkFor(c, socket, text))
}

// admit makes a client's conn and its handler. The caller attaches the link.
func (d *Driver) admit(t *turn, local, remote net.Addr, peer wire.Peer, accept wire.Acceptor) *conn {
	tcp, isTCP := remote.(*net.TCPAddr)
	peer.Trusted = peer.Trusted || !isTCP || tcp.IP.IsLoopback()
	c, _ := d.newConn()
	t.call(c, func() {
		if c.local, c.remote = local, remote; c.dead() {
			return
		}
		h := accept(c, peer)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.phase == open {
			c.setHandler(h)
		}
		c.eof = c.eof || h == nil // so that a client which was turned away holds no descriptor
	})
	return c
}

func (d *Driver) linkFor(c *conn, socket net.Conn, secure *tls.Conn) socketLink {
	if secure == nil {
		if l := d.loops.take(c, socket); l != nil {
			return l
		}
	}
	return newStream(c, socket, secure)
}

// Adopt takes in a client that Detach gave up, and has called accept when it returns.
// It closes f, and must not be called from a callback.
func (d *Driver) Adopt(f *os.File, accept wire.Acceptor) error {
	socket, err := net.FileConn(f)
	_ = f.Close()
	if err != nil {
		return fmt.Errorf("cannot adopt a client: %w", err)
	}
	if socket.RemoteAddr() == nil || d.ctx.Err() != nil { // an unknown peer must not pass for a local one
		_ = socket.Close()
		return fmt.Errorf("cannot adopt a client: %w", net.ErrClosed)
	}
	t := turn{d: d}
	t.catchUp() // accept may bring requests that the last process had read
	d.welcome(&t, socket, nil, accept)
	t.finish()
	return nil
}

// Dial implements wire.Host.
func (d *Driver) Dial(to wire.Target, h wire.Handler) wire.Conn {
	c, alive := d.newConn()
	if !alive {
		return c
	}
	ctx, cancel := context.WithTimeout(d.ctx, cmp.Or(to.Timeout, never))
	c.side = serverSide
	if to.Priority {
		c.priority = &priorityReader{c: c, set: &d.priority, fd: noDescriptor}
	}
	c.setHandler(h)
	c.change(func() { c.stopDial = cancel })
	d.spawn(func(t *turn) {
		defer cancel()
		socket, secure, err := dial(ctx, to)
		if err != nil {
			c.fail(t, err)
			return
		}
		l := d.linkFor(c, socket, secure)
		t.call(c, func() {
			c.local = socket.LocalAddr()
			c.remote = socket.RemoteAddr()
			if c.priority != nil {
				c.priority.join(l.number(), transportOf(secure))
			}
		})
		c.attach(t, l)
	})
	return c
}

// dial returns a socket, and the TLS connection over it if the target has TLS.
func dial(ctx context.Context, to wire.Target) (net.Conn, *tls.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, to.Network, to.Addr)
	if err != nil || to.TLS == nil {
		return socket, nil, err
	}
	secure, err := handshake(ctx, socket, to)
	if err != nil {
		_ = socket.Close()
		if config.TLSRemedy(err) == "" {
			err = fmt.Errorf("%w: %w", config.ErrNoHandshake, err)
		}
		return nil, nil, err
	}
	return socket, secure, nil
}

func handshake(ctx context.Context, socket net.Conn, to wire.Target) (*tls.Conn, error) {
	settings := to.TLS
	if settings.ServerName == "" {
		settings = settings.Clone()
		settings.ServerName = hostOf(to.Addr)
	}
	if !to.Priority {
		secure := tls.Client(socket, settings)
		return secure, secure.HandshakeContext(ctx)
	}
	transport := &tlsTransport{Conn: socket}
	transport.secure = tls.Client(transport, settings)
	err := transport.secure.HandshakeContext(ctx)
	transport.buffered = true
	return transport.secure, err
}

// hostOf returns an address without its port, if it has one.
func hostOf(addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return addr
	}
	return host
}
