package monitor

import (
	"errors"
	"iter"
	"time"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/capability"
	"github.com/nearside/nearside/upstream/redisconn"
)

const (
	// maxGrace is how long a connection may stay silent after Redis has answered the probe.
	maxGrace = 500 * time.Millisecond
	// longestPause is how many times upstream.timeout a pause is waited out, where Redis does not say
	// whether it is paused.
	longestPause = 6
)

var errSilent = errors.New("it stayed silent while Redis answered another connection")

// Watched is what a Watchdog needs of its server.
type Watched interface {
	// Conns yields each open connection, and whether it has been through its first handshake.
	Conns() iter.Seq2[*redisconn.Conn, bool]
	// Probe sends a batch on a new connection.
	Probe(batch redisconn.Batch, done func(redisconn.Answer))
}

// Watchdog tells a dead connection from a server that is holding it up. When a connection has been
// silent for nearly upstream.timeout, it puts to a new one what a slow script or either kind of CLIENT
// PAUSE would hold up too. If that is answered, the silent connections are closed.
type Watchdog struct {
	env    *Env
	server Watched
	reach  *Reach

	probing   bool
	lastProbe time.Duration // when the latest probe ended
}

// NewWatchdog returns the watchdog of a server.
func NewWatchdog(env *Env, server Watched, reach *Reach) *Watchdog {
	return &Watchdog{env: env, server: server, reach: reach}
}

// silence is one that is being probed.
type silence struct {
	since  time.Duration // when the connection that has been silent longest fell silent
	probed time.Duration // when the probe started
}

// Tick starts a probe if one is due.
func (w *Watchdog) Tick(now time.Duration) {
	settings := w.env.Config()
	timeout := settings.Upstream.Timeout
	grace := min(maxGrace, timeout/2)
	s := silence{since: w.oldestSilence(now), probed: now}
	lasted := now - s.since
	switch {
	case w.probing, now-w.lastProbe < timeout/2:
		return
	case lasted < timeout/2, lasted < timeout-grace-2*TickInterval(settings):
		return // a later tick still leaves time for the probe and the grace
	}

	// PFCOUNT changes nothing here, but counts as a write for CLIENT PAUSE.
	batch := redisconn.Command("PING")
	batch.Add("PFCOUNT", capability.ProbeKey)
	batch.Add("INFO", "clients")
	w.probing = true
	w.server.Probe(batch, func(answer redisconn.Answer) {
		w.probing = false
		w.lastProbe = w.env.Host.Now()
		switch {
		case errors.Is(answer.Err, ErrNoAnswer), errors.Is(answer.Err, ErrNoConnection):
			// Redis is frozen, paused, full or in a script.
		case answer.Err != nil && redisconn.Refused(answer.Err) == nil:
			w.closeSilent(s, answer.Err)
			w.reach.Recheck()
		case !mayBeHeldUp(answer.Replies, lasted, timeout):
			w.env.Host.After(grace, func() { w.closeSilent(s, errSilent) })
		}
	})
}

// oldestSilence returns since when the connection that has been silent longest has been, or now. A new
// connection has a timeout of its own, and a lent one may be blocked for any time.
func (w *Watchdog) oldestSilence(now time.Duration) time.Duration {
	since := now
	for conn, established := range w.server.Conns() {
		if established && conn.WaitingSince() != 0 && conn.Status() != redisconn.Lent {
			since = min(since, conn.WaitingSince())
		}
	}
	return since
}

// mayBeHeldUp reports whether a probe's replies leave room for a live connection that Redis is making
// wait. If the write was turned down before a pause could hold it, newer servers say outright whether
// they are paused. For the others, a long pause is waited out.
func mayBeHeldUp(replies []resp.Reply, silentFor, timeout time.Duration) bool {
	mayStillBePaused := silentFor < longestPause*timeout
	if len(replies) == 0 {
		return mayStillBePaused // the login was refused
	}
	ping := replies[0]
	write := replies[1]
	paused := dialect.InfoOf(replies[2]).Text("paused_actions")
	switch {
	case ping.HasCode("BUSY") || write.HasCode("BUSY"):
		return true
	case !write.IsError():
		return false
	case paused != "":
		return paused != "none"
	}
	return mayStillBePaused
}

// closeSilent closes every connection that has not been heard since one fell silent, if that one still
// is silent. What a NAT has forgotten, it has forgotten all at once.
func (w *Watchdog) closeSilent(s silence, cause error) {
	var suspects []*redisconn.Conn
	stillSilent := false
	for conn, established := range w.server.Conns() {
		stillSilent = stillSilent || conn.WaitingSince() == s.since
		if established {
			suspects = append(suspects, conn)
		}
	}
	if !stillSilent {
		return
	}
	for _, conn := range suspects {
		if s.covers(conn) {
			conn.Abort(cause)
		}
	}
}

// covers reports whether the silence shows a connection to be dead.
func (s silence) covers(conn *redisconn.Conn) bool {
	switch {
	case conn.LastHeard() > s.since:
		return false
	case conn.Status() != redisconn.Lent:
		return true
	}
	// A lent connection that expects nothing, or a reply that may block, is left to its client.
	return conn.WaitingSince() != 0 && conn.WaitingSince() <= s.probed
}
