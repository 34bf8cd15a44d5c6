// Package monitor has the small state machines that watch one Redis server in the background:
//
//   - Reach: whether it can be reached, and so when an outage begins and ends.
//   - Capacity: whether it takes more connections.
//   - Responsiveness: whether it is silent, busy or loading.
//   - Watchdog: whether a silent connection is dead.
//   - AddressWatch: whether its address has come to lead to another server.
//   - RoleLease: whether it is a primary, while a client depends on that.
//   - Poller: the changes that Redis does not announce, such as SWAPDB and those of the ACL.
//   - Sampler: the same changes, for a user who lacks the Poller's grants.
//   - TrackingTable: how much of Redis's memory the tracked keys take.
//
// No request of theirs changes any data. Each has its own state, and says in a small interface what it
// needs of the server. Choosing connections and logging in are left to package upstream, which also
// calls those that have a Tick, once in each TickInterval.
package monitor

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
)

// The kinds of error for a request that found no way to Redis. It was not sent.
var (
	// ErrNoAnswer means that Redis is silent. The request may be tried again at once.
	ErrNoAnswer = errors.New("no answer has come from Redis yet")
	// ErrNoConnection means that Redis serves the connections that it has, and takes no more.
	ErrNoConnection = errors.New("no new connection can be opened")
	// ErrUndialable means that the request needs a connection which cannot be had, outside an outage.
	ErrUndialable = errors.New("cannot open a connection to Redis")
	// ErrUnreachable means an outage.
	ErrUnreachable = errors.New("cannot reach Redis")
)

// RetryRefusedAfter is how long a refusal is believed that does not come from the ACL.
const RetryRefusedAfter = 10 * time.Second

// Env is what all the monitors of one server share.
type Env struct {
	Host    wire.Host
	Config  func() *config.Config // returns the settings in force
	Log     *zap.Logger
	Address string // of the server, for messages
}

// TickInterval returns how often a server's monitors and connections are looked after.
func TickInterval(settings *config.Config) time.Duration {
	return min(settings.Cache.MaxStaleness/4, 250*time.Millisecond)
}

// pollIsDue reports whether something that is done once in each PollInterval should be done at this
// tick. That is a little early, since the next tick would be late.
func (env *Env) pollIsDue(last, now time.Duration) bool {
	return now-last > PollInterval-TickInterval(env.Config())/2
}
