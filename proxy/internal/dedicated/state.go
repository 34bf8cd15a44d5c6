package dedicated

import (
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// Conn is a client's use of one borrowed connection. It pairs the replies with the commands,
// and follows the state that they leave. It implements upstream.Borrower.
//
// Its state has four sides, which change independently:
//
//	life      open ── the client leaves while it may block ──▶ halfClosed ── released or closed ──▶ gone
//
//	framing   paired ── MONITOR, CLIENT REPLY OFF, a subscription inside MULTI ──▶ unpaired
//	          unpaired ── the newest command is a RESET, and that is answered ──▶ paired
//	          any ── a command whose reply may not be RESP, such as SYNC ──▶ opaque
//
//	reuse     reusable ── a command that may leave something unseen ──▶ spent
//	          any ── CLIENT ID, or a command that has not been reviewed ──▶ irreplaceable
//
//	redis     what Redis holds for it: a transaction, a WATCH, tracking, subscriptions
//
// It goes back to its pool when it owes no reply, is open and paired, is not irreplaceable,
// and Redis holds nothing for it. That is isDispensable. Until then, scope.go says which of
// its client's commands it has to carry.
type Conn struct {
	set     *Set
	up      *upstream.DedicatedConn
	purpose purpose

	life    life
	framing framing
	reuse   reuse
	redis   redisState // as of the latest reply
	sent    sentState  // as of the latest command
	unblock unblocking

	calls     calls
	used      time.Duration // when it was borrowed, or last sent a request
	roundTrip uint64        // of that request
	paused    bool          // it is not being read, since the client reads too slowly
	// ranScript says that it has run a script on a server whose scripts' errors may read as
	// several replies.
	ranScript bool
	// redirects says that Redis has accepted CLIENT CAPA redirect, which not even RESET ends.
	redirects      bool
	takenOverUntil time.Duration // see Set.TakeOver

	arrived arrivals
	// latest is the last request to have been answered. Messages go after it, and after latestMessage.
	latest        request.Ref
	latestMessage request.Ref
}

// purpose is what a connection was borrowed for.
type purpose uint8

const (
	forClient        purpose = iota
	forOneCommand            // which needs no database, and the connection is not in the client's
	forNotifications         // it only brings the keyspace notifications of one more node of a Cluster
)

type life uint8

const (
	open       life = iota
	halfClosed      // Redis has been told that the client sends no more
	gone
)

// framing is whether replies can be matched with commands.
type framing uint8

const (
	paired   framing = iota // each command gets one reply, in order
	unpaired                // frames are passed on uncounted
	opaque                  // bytes are, for good
)

// reuse is who may have the connection once it is idle. It only moves down this list.
type reuse uint8

const (
	reusable      reuse = iota // any client
	spent                      // nobody, so it is closed and replaced
	irreplaceable              // its client keeps it, since another connection would not do
)

func (c *Conn) limitReuse(to reuse) { c.reuse = max(c.reuse, to) }

// redisState is what Redis holds for a connection. RESET ends all of it.
type redisState struct {
	states        stateSet
	subscriptions subscriptions
	hearsKeyspace bool  // one of its subscriptions, past or present, may bring keyspace notifications
	watch         Watch // if it is watching

	// These describe the open transaction.
	queued    int            // its commands
	miscounts map[int]string // the errors that its WAITs get in place of a wrong count, by their places
	// unapplied is the effects of its commands, or of all commands while replies are not paired.
	unapplied coherence.Effects

	resetsOwed int // the RESETs that have been sent while replies are not paired
}

// stateSet is a set of states that a connection has in Redis.
type stateSet uint8

const (
	inMulti stateSet = 1 << iota
	watching
	tracking // the client's own CLIENT TRACKING
	sticky   // something else that lasts until RESET, or something that the proxy cannot follow
)

// Watch describes a connection's latest WATCH on a Cluster.
type Watch struct {
	Slot   int
	Asking bool // the slot is moving to the connection's node
}

func (r *redisState) has(state stateSet) bool { return r.states&state != 0 }

func (r *redisState) set(state stateSet, on bool) {
	if on {
		r.states |= state
	} else {
		r.states &^= state
	}
}

func (r *redisState) endTransaction() {
	r.set(inMulti|watching, false)
	r.queued = 0
	r.miscounts = nil
	r.unapplied = coherence.Effects{}
}

// sentState is what a connection's commands will have done once Redis has run them all.
type sentState struct {
	last    lastCommand
	inMulti bool // MULTI has been sent, and EXEC has not
	unsure  bool // a command is outstanding whose reply will tell what state it leaves
	// needsTime says that commands whose replies order later reads have been sent since the last TIME.
	needsTime bool

	// These are the effects of the transaction that is being sent. They count from its EXEC.
	attempts    coherence.Effects // all that it writes, for stale-if-error
	unannounced coherence.Effects // what Redis will not announce
}

// lastCommand is what matters of the newest command on a connection.
type lastCommand uint8

const (
	lastOrdinary lastCommand = iota
	lastPrefix               // it applies to the next one, like CLIENT CACHING, or is unknown and so may
	lastReset
	lastQuit // Redis will close the connection
)

// Node returns the connection's server.
func (c *Conn) Node() *upstream.Node { return c.up.Node() }

// Upstream returns the connection that has been borrowed.
func (c *Conn) Upstream() *upstream.DedicatedConn { return c.up }

// IsForNotifications reports whether it only brings a node's keyspace notifications.
func (c *Conn) IsForNotifications() bool { return c.purpose == forNotifications }

// Watch describes the connection's WATCH, if it has one.
func (c *Conn) Watch() Watch { return c.redis.watch }

func (c *Conn) isIdle() bool { return c.calls.Len() == 0 }

func (c *Conn) isBlocked() bool { return c.calls.blocking > 0 }

// holdsState reports whether the client's further commands depend on the connection.
func (c *Conn) holdsState() bool {
	return c.redis.states != 0 || c.redis.subscriptions.any() || c.framing != paired || c.redirects
}

// isNeeded reports whether the client would miss the connection, even when it is idle.
func (c *Conn) isNeeded() bool {
	return c.holdsState() || c.reuse == irreplaceable || c.sent.last == lastPrefix
}

func (c *Conn) isDispensable() bool { return c.isIdle() && !c.isNeeded() && c.life == open }

// isModal reports whether its state changes the reply to any command at all.
func (c *Conn) isModal() bool {
	if c.IsForNotifications() {
		return false
	}
	return c.redis.has(inMulti) || c.framing != paired || c.takesOnlySubscriptions()
}

// takesOnlySubscriptions reports whether it is subscribed in RESP2, where Redis refuses most commands.
func (c *Conn) takesOnlySubscriptions() bool {
	return c.redis.subscriptions.any() && !c.set.login.RESP3
}

// takesOwnCommands reports whether a command of the proxy's own would change nothing for the client.
func (c *Conn) takesOwnCommands() bool {
	switch {
	case c.sent.inMulti || c.sent.unsure:
		return false // it would be queued, or might be
	case c.sent.last == lastPrefix:
		return false // it would use up what is meant for the client's next command
	case c.framing != paired:
		return false // the client would get its reply
	case c.life == halfClosed:
		return false
	}
	return !c.set.login.NeedsPassword() && !c.takesOnlySubscriptions()
}

// ChangesState reports whether a command of that role leaves state that lasts beyond a transaction.
func ChangesState(role command.Role) bool {
	switch role {
	case command.Tracking, command.Capa, command.Sticky, command.ClusterMode:
		return true
	default:
		return IsSubscription(role) || upstream.IsHandshake(role)
	}
}

// stopPairing gives up matching replies with commands. The requests in flight are done, and
// whatever Redis sends is passed on as messages.
func (c *Conn) stopPairing() {
	c.limitReuse(irreplaceable) // the end of this state is told by a frame that a script can return too
	c.framing = max(c.framing, unpaired)
	for !c.isIdle() {
		c.skip(c.calls.pop())
	}
}

// release gives the connection back. It must be dispensable.
func (c *Conn) release() {
	c.set.remove(c)
	// safeguard: spent
	if c.reuse == spent {
		c.up.Replace()
		return
	}
	if c.paused {
		c.up.Conn().SetReading(true)
	}
	c.up.ReleaseFrom(c.set.login.ID)
}
