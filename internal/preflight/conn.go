package preflight

// The checks read best as one request after another. This file lets them wait for the
// proxy's own connections, which never block.

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync/atomic"

	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/discovery"
	"github.com/nearside/nearside/upstream/redisconn"
)

// await runs start as a callback of the driver, and blocks until done has been called, which
// must happen once.
func await[T any](driver *netio.Driver, start func(done func(T, error))) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	finished := make(chan outcome, 1)
	driver.Do(func() {
		start(func(value T, err error) { finished <- outcome{value: value, err: err} })
	})
	result := <-finished
	return result.value, result.err
}

// conn is a connection whose methods block. An error reply comes as a discovery.Refusal.
// After any other error the connection is closed.
type conn struct {
	driver *netio.Driver
	target wire.Target
	redis  *redisconn.Conn // used only in the driver's callbacks

	tlsVersion atomic.Uint32 // 0 until a TLS handshake has got as far as the server's certificate
}

// dial starts to connect. A failure to do so is the error of the first request.
func dial(driver *netio.Driver, target wire.Target) *conn {
	c := &conn{driver: driver, target: target}
	if target.TLS != nil {
		target.TLS = c.recordingVersion(target.TLS)
	}
	driver.Do(func() { c.redis = discovery.Dial(driver, target) })
	return c
}

// recordingVersion returns settings that verify as the given ones do, and fill in tlsVersion.
func (c *conn) recordingVersion(settings *tls.Config) *tls.Config {
	recording := settings.Clone()
	recording.VerifyConnection = func(state tls.ConnectionState) error {
		c.tlsVersion.Store(uint32(state.Version))
		if settings.VerifyConnection == nil {
			return nil
		}
		return settings.VerifyConnection(state)
	}
	return recording
}

func (c *conn) do(args ...string) (resp.Reply, error) {
	reply, err := await(c.driver, func(done func(resp.Reply, error)) {
		c.redis.Do(c.target.Timeout, done, args...)
	})
	return reply, discovery.Redact(err)
}

// logIn sends AUTH, unless the login is the zero one.
func (c *conn) logIn(login discovery.Login) error {
	credentials := redisconn.NewCredentials(login.User, login.Password)
	_, err := await(c.driver, func(done func(struct{}, error)) {
		c.redis.LogIn(credentials, c.target.Timeout, func(err error) { done(struct{}{}, err) })
	})
	return discovery.Redact(err)
}

func (c *conn) close() { c.driver.Do(c.redis.Close) }

// isDialFailure reports whether a request has failed because no connection could be opened.
func isDialFailure(err error) bool {
	var failed *net.OpError
	return errors.As(err, &failed) && failed.Op == "dial"
}

// isRefusal reports whether an error is Redis's reply.
func isRefusal(err error) bool { return err != nil && discovery.Answered(err) }

// hasCode reports whether an error is a reply that starts with one of these words.
func hasCode(err error, codes ...string) bool {
	return slices.Contains(codes, discovery.RefusalCode(err))
}
