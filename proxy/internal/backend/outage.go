package backend

import (
	"errors"
	"slices"
	"time"

	"github.com/nearside/nearside/upstream"
)

// Promise 11: faults look as they do on Redis. Client libraries retry a lost connection,
// and take an error reply as final. So the proxy makes up no error for a Redis that it has
// lost: it closes its clients, and refuses new ones until Redis is back. Accepting and then
// closing would fail the calls that node-redis has queued, and silence would hang a PHP
// request that could have fallen back at once.

// Availability is what clients can expect of the proxy.
//
//	Available ── every primary is down ──▶ Holding ── upstream.hold passes ──▶ ServingStale or Refusing
//	any other ── a primary is up ──▶ Available
type Availability uint8

// The kinds of availability.
const (
	Available    Availability = iota // some primary is up, or none has ever been
	Holding                          // requests wait for Redis to come back
	ServingStale                     // under stale-if-error: what the cache cannot serve gets an error
	Refusing                         // the proxy has no clients, and takes none
)

// outage is the availability as FollowOutage last found it.
type outage struct {
	state Availability
	since time.Duration // when it was last Available
}

// Availability returns what FollowOutage last found.
func (b *Backend) Availability() Availability { return b.outage.state }

// FollowOutage brings the availability up to date, and has the listeners take or refuse
// connections to match. Closing the present clients is left to the caller.
func (b *Backend) FollowOutage() {
	was := b.outage.state
	if was == Available {
		b.outage.since = b.Host.Now()
	}
	is := b.CurrentAvailability()
	b.outage.state = is

	switch {
	case is == Refusing && was != Refusing:
		b.Host.SetAccepting(false)
		b.Log.Warn("clients are closed and refused until Redis is back")
	case is != Refusing && was == Refusing:
		b.Host.SetAccepting(true)
	}
}

// CurrentAvailability returns what FollowOutage would find at this moment.
func (b *Backend) CurrentAvailability() Availability {
	nodes := b.Router.Primaries()
	someNotDown := slices.ContainsFunc(nodes, func(node *upstream.Node) bool { return !node.Down() })
	switch {
	case !b.Reached:
		return Available // the likely cause is the config, which an error can name
	case slices.ContainsFunc(nodes, (*upstream.Node).Up):
		return Available
	case someNotDown && b.outage.state == Available:
		return Available // a failover neither starts an outage nor ends one by itself
	case b.outageAge() < b.Config.Upstream.Hold:
		return Holding
	// safeguard: refusing
	case b.AnyStale:
		return ServingStale
	}
	return Refusing
}

func (b *Backend) outageAge() time.Duration {
	if b.outage.state == Available {
		return 0 // it has only just begun
	}
	return b.Host.Now() - b.outage.since
}

// ShouldRetry reports whether a request that has found no way to a node is to go on trying,
// where the alternative is an error for its client.
func (b *Backend) ShouldRetry(node *upstream.Node, err error) bool {
	settings := &b.Config.Upstream
	switch {
	case errors.Is(err, upstream.ErrNoAnswer):
		return true // Redis is silent, and the client would wait for it directly too
	case !errors.Is(err, upstream.ErrUnreachable) || !b.Reached:
		return false
	case !node.Down():
		return true // it has come back since
	case b.CurrentAvailability() == Available:
		// It is one node of a Cluster, whose replica may take over.
		return b.Host.Now()-node.DownSince() < max(settings.Timeout, settings.Hold)
	}
	return b.CurrentAvailability() != ServingStale
}
