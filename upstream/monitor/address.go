package monitor

import (
	"bytes"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/identity"
)

// How long after one trial dial the next may follow.
const (
	trialInterval      = 5 * time.Second
	restingTrial       = 10 * time.Second
	urgentTrial        = time.Second // with no connection open, or a primary that has been demoted
	trialAfterReadOnly = 250 * time.Millisecond
)

// Addressed is what an AddressWatch needs of its server.
type Addressed interface {
	// HasAnyConn reports whether any connection is open or being opened.
	HasAnyConn() bool
	// Resting reports whether no client has used the server lately.
	Resting() bool
	// TrialDial opens a connection, whose handshake shows which process it has reached, and then calls done.
	TrialDial(done func())
	// AskRole sends HELLO, on a connection that is open already if it can.
	AskRole(done func([]resp.Reply, error))
}

// AddressWatch dials a server's address now and then, and soon after a READONLY. That shows when the
// address has come to lead to another process while the old connections stay open, as when hosted Redis
// fails over.
type AddressWatch struct {
	// Primary ends with each sign of such a failover.
	Primary RoleLease

	env    *Env
	target Addressed
	server *identity.Server
	reach  *Reach

	dialling   bool          // a trial dial has yet to end
	lastTrial  time.Duration // when the latest started, or the server was met
	askingRole bool          // AskRole has yet to end
}

// NewAddressWatch returns the watch over a server's address.
func NewAddressWatch(env *Env, target Addressed, server *identity.Server, reach *Reach) *AddressWatch {
	return &AddressWatch{
		Primary: RoleLease{env: env, target: target},
		env:     env,
		target:  target,
		server:  server,
		reach:   reach,
	}
}

// Met starts afresh, for a process that has just been met.
func (w *AddressWatch) Met(now time.Duration) {
	w.lastTrial = now
	w.askingRole = false
	w.Primary.End()
}

// Tick makes a trial dial if one is due. A Cluster announces its own changes.
func (w *AddressWatch) Tick(now time.Duration) {
	switch {
	case !w.target.HasAnyConn() || w.server.Role() == identity.Demoted:
		w.dialIfDue(urgentTrial, now) // which also shows whether the server is up
	case w.server.InCluster():
	case w.target.Resting():
		w.dialIfDue(restingTrial, now)
	default:
		// safeguard: trial
		w.dialIfDue(trialInterval, now)
	}
}

func (w *AddressWatch) dialIfDue(interval, now time.Duration) {
	if w.dialling || now-w.lastTrial < interval || w.reach.State() != Reachable {
		return
	}
	w.dialling = true
	w.lastTrial = now
	w.target.TrialDial(func() { w.dialling = false })
}

// NoteError takes note of an error that the server has given a client. READONLY is only a reason to ask
// for the role, since a script can return any error.
func (w *AddressWatch) NoteError(reply resp.Reply) {
	if !saysReadOnly(reply) {
		return
	}
	w.Primary.End()
	switch {
	case w.server.Role() == identity.Demoted:
		w.dialIfDue(trialAfterReadOnly, w.env.Host.Now())
	case w.server.Role() == identity.Primary && !w.askingRole:
		w.askRole()
	}
}

// saysReadOnly reports whether an error is READONLY, a script's error that quotes it, or the REDIRECT that
// Valkey gives in its place after CLIENT CAPA.
func saysReadOnly(reply resp.Reply) bool {
	const searched = 256 // bytes
	if reply.HasCode("READONLY") || reply.HasCode("REDIRECT") {
		return true
	}
	return bytes.Contains(reply[:min(len(reply), searched)], []byte("READONLY You"))
}

func (w *AddressWatch) askRole() {
	generation := w.server.Generation()
	w.askingRole = true
	w.target.AskRole(func(replies []resp.Reply, err error) {
		w.askingRole = false
		if err != nil || w.server.Generation() != generation {
			return
		}
		if string(replies[0].Field("role").Text()) != "replica" {
			return
		}
		w.env.Log.Warn("the primary has become a replica, so its address is being tried anew",
			zap.Duration("every", trialAfterReadOnly))
		w.server.Demote()
		// safeguard: trial-after-readonly
		w.dialIfDue(trialAfterReadOnly, w.env.Host.Now())
	})
}
