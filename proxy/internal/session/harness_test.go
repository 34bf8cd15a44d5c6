package session

import (
	"fmt"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/wire"
)

// Most of the proxy's tests are in integration/. These need to reach inside.

// rig is a Frontend under a real driver.
type rig struct {
	t        testing.TB
	driver   *netio.Driver
	frontend *Frontend
}

func at(server *redistest.Server) string { return fmt.Sprintf("url: 'redis://%s'", server.Addr) }

// start takes the keys under upstream, and more lines of a config file.
func start(t testing.TB, upstream, more string) *rig {
	t.Helper()
	cfg, err := config.Parse("test.yaml", fmt.Appendf(nil, "upstream: {%s}\ncache: {max-staleness: 1h, self-check: 0}\n%s", upstream, more))
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t, driver: netio.New(zap.NewNop())}
	r.driver.Do(func() { r.frontend = NewFrontend(r.driver, cfg, zap.NewNop()) })
	t.Cleanup(func() {
		r.driver.Do(r.frontend.Close)
		r.driver.Close()
	})
	return r
}

// connect returns a new client, and its session.
func (r *rig) connect(accept wire.Acceptor, peer wire.Peer) (client *redistest.Conn, s *Session) {
	client = redistest.Over(r.t, r.driver.Pipe(func(conn wire.Conn, _ wire.Peer) wire.Handler {
		s = accept(conn, peer).(*Session)
		return s
	}))
	r.t.Cleanup(client.Close)
	return client, s
}

func (r *rig) dial() (*redistest.Conn, *Session) {
	return r.connect(r.frontend.Accept, wire.Peer{Trusted: true})
}

func (r *rig) hits() (hits uint64) {
	r.driver.Do(func() { hits = r.frontend.Status().Hits })
	return hits
}

// holds waits for a condition, which it tests in callbacks.
func (r *rig) holds(what string, condition func() bool) {
	r.t.Helper()
	redistest.Eventually(r.t, what, func() (met bool) {
		r.driver.Do(func() { met = condition() })
		return met
	})
}

// warm repeats reads until they all hit.
func (r *rig) warm(client *redistest.Conn, reads ...string) {
	r.t.Helper()
	redistest.Eventually(r.t, "all reads hit", func() bool {
		before := r.hits()
		client.Send(reads...)
		for range reads {
			client.Next()
		}
		return r.hits()-before == uint64(len(reads))
	})
}

// keepHot stops AnswerHits from leaving a hit to Receive now and then. It is called in a callback.
func (r *rig) keepHot(s *Session) {
	s.login.JoinedConn(s.queue.DefaultNode()).NoteRead(r.driver.Now() + time.Hour)
}
