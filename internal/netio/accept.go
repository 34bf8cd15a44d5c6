package netio

// This file takes a client from its accepted socket to its handler.

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/wire"
)

// handshakeTimeout is how long a client's TLS handshake may take.
const handshakeTimeout = 10 * time.Second

// newClient is a client that has an endpoint and a conn, and no handler yet.
type newClient struct {
	endpoint      *endpoint
	local, remote net.Addr
	peer          wire.Peer // Trusted says only that it has shown a verified certificate
}

// admit has accept make a client's handler, and starts to read the client.
func (d *Driver) admit(w *worker, client newClient, accept wire.Acceptor) {
	peer := client.peer
	if isOnThisHost(client.remote) {
		peer.Trusted = true
	}
	c := client.endpoint.conn
	w.call(c, func() {
		c.attach(client.endpoint, client.local, client.remote)
		d.register(c)
		if c.state == aborted {
			return
		}
		handler := accept(c, peer)
		switch {
		case handler == nil:
			c.input = inputEnded // so that a client which was turned away has no descriptor
		case c.state < closing:
			c.setHandler(handler)
		}
	})
}

// isOnThisHost reports whether an address is that of a Unix socket, a pipe or the loopback.
func isOnThisHost(remote net.Addr) bool {
	tcp, isTCP := remote.(*net.TCPAddr)
	return !isTCP || tcp.IP.IsLoopback()
}

// admitSocket admits a client that has a net.Conn. Unless tlsConfig is nil, it first waits for
// the TLS handshake.
func (d *Driver) admitSocket(w *worker, socket net.Conn, tlsConfig func() *tls.Config, accept wire.Acceptor) {
	client := newClient{
		local:  socket.LocalAddr(),
		remote: socket.RemoteAddr(),
		peer:   wire.Peer{Room: roomAt(descriptorOf(socket))},
	}
	var secure *tls.Conn
	if tlsConfig != nil {
		ctx, cancel := context.WithTimeout(d.ctx, handshakeTimeout)
		defer cancel()
		secure = tls.Server(socket, tlsConfig())
		err := secure.HandshakeContext(ctx)
		if err != nil {
			d.log.Debug("a TLS handshake failed", zap.Stringer("client", client.remote), zap.Error(err))
			_ = socket.Close()
			return
		}
		client.peer.Trusted = len(secure.ConnectionState().VerifiedChains) > 0
	}
	client.endpoint = d.endpointFor(&conn{driver: d}, socket, secure)
	d.admit(w, client, accept)
}

// endpointFor takes over a socket, and returns an endpoint for it: on an epoll loop if it can be.
// secure is the TLS connection over the socket, or nil.
func (d *Driver) endpointFor(c *conn, socket net.Conn, secure *tls.Conn) *endpoint {
	if d.epoll != nil && secure == nil {
		e, err := d.epoll.take(c, socket)
		if err == nil {
			return e
		}
	}
	return newNetEndpoint(c, socket, secure)
}
