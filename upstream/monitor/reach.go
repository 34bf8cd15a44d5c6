package monitor

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
)

// Reachability is whether a server can be reached.
//
// An outage closes every client, so it is declared only on proof: the server's connections are gone,
// and a new dial has failed. A Redis that is frozen, paused or in a long command is merely silent, and
// its clients wait as they would without the proxy.
//
//	Reachable ── the last connection is lost, or a dial fails ──▶ Doubted
//	Doubted ── the next dial fails, and some connections still serve ──▶ Undialable
//	Doubted, Undialable ── a dial fails, and no connection serves ──▶ Unreachable
//	any state ── a new connection is answered ──▶ Reachable
type Reachability uint8

// The states.
const (
	Reachable Reachability = iota
	Doubted
	Undialable
	Unreachable
)

// The pause between two dials is a small share of the outage so far, which is about how much longer the
// outage lasts through the proxy.
const (
	redialShare    = 100
	minRedialPause = 10 * time.Millisecond
	// MaxRedialPause is the longest pause.
	MaxRedialPause = 200 * time.Millisecond
)

const sharingWarning = "no connection can be opened, so those that exist are shared"

var errLoading = errors.New("it is loading its data")

// Reached is what Reach needs of its server.
type Reached interface {
	// HasWatchedConn reports whether a connection is open that the proxy keeps hearing from.
	HasWatchedConn() bool
	// Redial dials once, tells the Reach of the outcome, and then calls done.
	Redial(done func())
	// ReachChanged says that the server has become Reachable, Undialable or Unreachable.
	ReachChanged()
	// BackButLoading says that the server was lost, and counts as back although it is still loading its data.
	BackButLoading()
}

// Reach follows a server's Reachability. Unless the server is Reachable, it has it dialled again and again.
type Reach struct {
	env    *Env
	server Reached

	state        Reachability
	everAnswered bool
	since        time.Duration // when it became Undialable or Unreachable
	cause        error         // of that state, in words for the operator; nil in the others
	lastFailure  error         // of the latest dial that failed

	timer    wire.Timer // starts the next Redial; nil if none is due
	dialling bool       // a Redial has yet to end
	stopped  bool
}

// NewReach returns a Reach that takes the server for Reachable, until a dial shows otherwise.
func NewReach(env *Env, server Reached) *Reach { return &Reach{env: env, server: server} }

// State returns the server's Reachability.
func (r *Reach) State() Reachability { return r.state }

// EverAnswered reports whether the server has answered any connection.
func (r *Reach) EverAnswered() bool { return r.everAnswered }

// Since returns when the server became Undialable or Unreachable, if it is either.
func (r *Reach) Since() time.Duration { return r.since }

// Cause returns why the server is Undialable or Unreachable, if it is either.
func (r *Reach) Cause() error { return r.cause }

// Stop ends the dialling, for good.
func (r *Reach) Stop() { r.stopped = true }

// Doubt has the server dialled at once, to learn whether it is still there.
func (r *Reach) Doubt() {
	if r.state == Reachable {
		r.state = Doubted
	}
	r.redialAfter(0)
}

func (r *Reach) redialAfter(pause time.Duration) {
	if r.dialling {
		return
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.timer = r.env.Host.After(pause, r.redial)
}

func (r *Reach) redial() {
	r.timer = nil
	if r.state == Reachable || r.stopped {
		return
	}
	r.dialling = true
	r.server.Redial(func() {
		r.dialling = false
		lasted := r.env.Host.Now() - r.since
		r.redialAfter(min(max(lasted/redialShare, minRedialPause), MaxRedialPause))
	})
}

// Answered notes that the server has answered a new connection, if only to refuse it.
func (r *Reach) Answered() {
	if r.state == Reachable && r.everAnswered {
		return
	}
	if r.cause != nil {
		r.env.Log.Info("Redis is reachable again")
	}
	r.state = Reachable
	r.everAnswered = true
	r.cause = nil
	r.server.ReachChanged()
}

// AnsweredLoading is Answered for a server that says LOADING.
//
// Libraries such as ioredis wait that out only when they connect. So if the server had been lost, the
// outage goes on for as long as upstream.hold allows, and the clients that have stayed connected then
// have to connect again.
func (r *Reach) AnsweredLoading() {
	wasLost := r.state != Reachable && r.everAnswered && !r.server.HasWatchedConn()
	if !wasLost {
		r.Answered()
		return
	}
	held := time.Duration(0)
	if r.state == Unreachable {
		held = r.env.Host.Now() - r.since
	}
	if held < r.env.Config().Upstream.Hold {
		r.DialFailed(errLoading)
		return
	}
	r.server.BackButLoading()
	r.Answered()
}

// DialFailed takes a failed dial as proof that the server is Undialable or Unreachable.
func (r *Reach) DialFailed(err error) {
	state := Unreachable
	kind := ErrUnreachable
	warning := "Redis is unreachable"
	if r.server.HasWatchedConn() {
		state = Undialable
		kind = ErrUndialable
		warning = sharingWarning
	}
	r.lastFailure = err
	r.cause = fmt.Errorf("%w at %s: %w%s", kind, r.env.Address, err, r.remedy(err))
	if r.state == state {
		return
	}
	r.state = state
	r.since = r.env.Host.Now()
	r.env.Log.Warn(warning, zap.Error(r.cause))
	r.redialAfter(minRedialPause)
	r.server.ReachChanged()
}

// Recheck follows the closing of silent connections after a failed dial. If they were the last, the
// outage starts without a further dial.
func (r *Reach) Recheck() {
	if r.state == Undialable {
		r.DialFailed(r.lastFailure)
	}
}

// remedy returns what to add to the cause of a failed dial, if a setting would mend it.
func (r *Reach) remedy(err error) string {
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case config.TLSRemedy(err) != "":
		return "; " + config.TLSRemedy(err)
	case r.everAnswered || !hungUp:
		return ""
	case r.env.Config().Upstream.TLS == nil:
		return "; if the port speaks TLS, use rediss:// in upstream.url"
	}
	// The server's close can overtake the TLS alert that would say so.
	return "; the server may want a client certificate: " +
		"set cert-file and key-file, from a CA that it trusts, under upstream.tls"
}
