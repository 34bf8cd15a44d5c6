// Package upstream keeps the connections to Redis, as state machines over package
// wire. A Node is one server. It has an Account for each user, and that has a Line
// for each database and a pool of connections to lend as Privates.
//
// It guarantees that a line's replies and invalidations are applied in wire order,
// and only once the line is known to be in step; that all of a node's connections
// reach one process; and that no client's request is sent twice. What to send where
// is left to package session, and what may hit to package coherence.
package upstream

import (
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/localcache"
)

// Env is what all nodes share.
type Env struct {
	Host    wire.Host
	Config  *config.Config // replaced whole, never changed
	Log     *zap.Logger
	Store   *coherence.Store
	Latency status.Recorder

	// OnIdentified is called when a node has first said what it is.
	OnIdentified func(*Node)
	// OnRefused is called when a node refuses credentials that it used to accept.
	OnRefused func(Credentials)
	// OnRefillable is called when an invalidation has dropped an entry that is worth reading again.
	OnRefillable func(l *SharedConn, key localcache.Key, entry localcache.Info)

	// OnReach is called when a node has come up or gone down.
	OnReach func()
	// OnLoading is called when the only server is back, and is still loading its data.
	OnLoading func()
	// Reached says that a node has answered since the settings last named another Redis.
	Reached bool
	// SeenRedirect says that it has answered MOVED since then, and so is a Cluster whatever it says.
	SeenRedirect bool

	warned       map[string]bool
	unlikelyName string // for scopeProbes; it stays the same, so that the ACL LOG counts their refusals together
}

// OwnCredentials returns the credentials under upstream.
func (env *Env) OwnCredentials() Credentials {
	u := &env.Config.Upstream
	own := Credentials{Auth: u.Username+u.Password != "", Named: u.Username != "", User: u.Username, Password: u.Password}
	own.Certificate = !own.Auth && u.LoginClients && env.hasCertificate()
	return own
}

func (env *Env) hasCertificate() bool {
	secure := env.Config.Upstream.TLS
	return secure != nil && len(secure.Certificates) > 0
}

// WarnOnce logs a warning, unless it has been given before.
func (env *Env) WarnOnce(message string) {
	if env.warned == nil {
		env.warned = map[string]bool{}
	}
	if !env.warned[message] {
		env.warned[message] = true
		env.Log.Warn(message)
	}
}

// tick is how often a node looks after its connections.
func (env *Env) tick() time.Duration {
	return min(env.Config.Cache.MaxStaleness/4, 250*time.Millisecond)
}

// wordLife is how long Redis's word on a login or a handshake is taken without asking again.
func (env *Env) wordLife() time.Duration { return min(env.Config.Cache.MaxStaleness, time.Second) }
