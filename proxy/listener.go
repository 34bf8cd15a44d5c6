package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
)

// Start binds the listeners and serves them in the background.
func (srv *Server) Start() error {
	cfg := srv.config.Load()
	for _, address := range cfg.Listen {
		listener, err := listen(address)
		if err != nil {
			for _, open := range srv.listeners {
				_ = open.Close()
			}
			return fmt.Errorf("cannot listen on %s: %w", address, err)
		}
		if cfg.TLS != nil && address.Network == "tcp" {
			listener = tls.NewListener(listener, &tls.Config{
				GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return srv.config.Load().TLS, nil },
			})
		}
		srv.listeners = append(srv.listeners, listener)
	}
	for _, listener := range srv.listeners {
		srv.running.Go(func() { srv.accept(listener) })
	}
	return nil
}

// listen replaces a Unix socket that a killed process has left behind.
func listen(address config.Address) (net.Listener, error) {
	if address.Network == "unix" {
		conn, err := net.Dial("unix", address.Addr)
		if err == nil {
			_ = conn.Close()
		} else if info, _ := os.Lstat(address.Addr); info != nil && info.Mode()&os.ModeSocket != 0 && errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(address.Addr)
		}
	}
	return net.Listen(address.Network, address.Addr)
}

// Addrs returns the addresses that Start has bound.
func (srv *Server) Addrs() []net.Addr {
	addrs := make([]net.Addr, len(srv.listeners))
	for i, listener := range srv.listeners {
		addrs[i] = listener.Addr()
	}
	return addrs
}

func (srv *Server) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			srv.log.Warn("cannot accept a client", zap.Error(err))
			time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
		default:
			s := srv.register(conn)
			srv.running.Go(func() { srv.serve(conn, s) })
		}
	}
}

// register returns nil if there are too many clients.
func (srv *Server) register(conn net.Conn) *session {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if len(srv.sessions) >= srv.config.Load().Limits.MaxClients {
		return nil
	}
	srv.lastID++
	s := newSession(srv, conn, firstClientID+srv.lastID)
	srv.sessions[s] = struct{}{}
	return s
}

func (srv *Server) serve(conn net.Conn, s *session) {
	if s == nil {
		srv.counters.rejectedClients.Add(1)
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = conn.Write([]byte("-ERR max number of clients reached\r\n"))
		_ = conn.Close()
		return
	}
	defer func() {
		s.conn.Close()
		srv.mu.Lock()
		defer srv.mu.Unlock()
		delete(srv.sessions, s)
	}()
	if secure, ok := conn.(*tls.Conn); ok {
		_ = secure.SetDeadline(time.Now().Add(handshakeTimeout))
		if err := secure.Handshake(); err != nil {
			srv.log.Debug("a TLS handshake failed", zap.Stringer("client", conn.RemoteAddr()), zap.Error(err))
			return
		}
		_ = secure.SetDeadline(time.Time{})
		s.trusted = s.trusted || len(secure.ConnectionState().VerifiedChains) > 0
	}
	if srv.draining.Load() {
		s.conn.Wake() // Shutdown may have looked before the session was there
	}
	s.serve()
}

const handshakeTimeout = 10 * time.Second

// isLocal reports whether a client is on this host.
func isLocal(addr net.Addr) bool {
	tcp, ok := addr.(*net.TCPAddr)
	return !ok || tcp.IP.IsLoopback()
}
