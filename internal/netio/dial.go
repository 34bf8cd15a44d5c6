package netio

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
)

// Dial implements wire.Host.
func (d *Driver) Dial(to wire.Target, handler wire.Handler) wire.Conn {
	ctx, cancel := context.WithTimeout(d.ctx, cmp.Or(to.Timeout, never))
	c := &conn{driver: d, peer: serverPeer, cancelDial: cancel}
	if to.Priority {
		c.priority = &priorityReader{conn: c, set: &d.priority, fd: noDescriptor}
	}
	c.setHandler(handler)
	d.register(c)
	d.spawn(func(w *worker) {
		defer cancel()
		d.completeDial(ctx, w, c, to)
	})
	return c
}

// completeDial waits for the connection, and gives c its endpoint or its error.
func (d *Driver) completeDial(ctx context.Context, w *worker, c *conn, to wire.Target) {
	socket, secure, err := connect(ctx, to)
	if err != nil {
		w.call(c, func() { c.abortAndTell(err) })
		return
	}
	e := d.endpointFor(c, socket, secure)
	w.call(c, func() {
		c.attach(e, socket.LocalAddr(), socket.RemoteAddr())
		if c.priority != nil && c.state != aborted {
			c.priority.join(e.fd, bufferOf(secure))
		}
	})
}

// connect returns a socket, and the TLS connection over it if the target has TLS.
func connect(ctx context.Context, to wire.Target) (net.Conn, *tls.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, to.Network, to.Addr)
	if err != nil || to.TLS == nil {
		return socket, nil, err
	}
	secure, err := handshake(ctx, socket, to)
	if err != nil {
		_ = socket.Close()
		if config.TLSRemedy(err) == "" { // nothing more exact is known of the cause
			err = fmt.Errorf("%w: %w", config.ErrNoHandshake, err)
		}
		return nil, nil, err
	}
	return socket, secure, nil
}

// handshake starts TLS as a client. A priority connection gets a tlsBuffer beneath it.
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
	buffer := &tlsBuffer{Conn: socket}
	buffer.secure = tls.Client(buffer, settings)
	err := buffer.secure.HandshakeContext(ctx)
	buffer.handshakeDone = true
	return buffer.secure, err
}

// hostOf returns an address without its port, if it has one.
func hostOf(addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return addr
	}
	return host
}
