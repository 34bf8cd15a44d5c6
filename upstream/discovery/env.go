package discovery

import (
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
)

// Env is what a watcher runs on.
type Env struct {
	Host wire.Host
	Log  *zap.Logger
	// Config returns the configuration in force. It is called for each poll, so that renewed
	// certificates and passwords are used. A configuration is replaced whole and never
	// changed, so a new pointer shows a reload.
	Config func() *config.Config
	// Resting reports whether no client uses the primaries, so that fewer polls will do. The watcher must
	// be woken when that ends. If it is nil, the watcher never rests.
	Resting func() bool
}

func (env *Env) isResting() bool { return env.Resting != nil && env.Resting() }

// Login is a user's name and password, of which either may be empty. The zero Login sends no AUTH.
type Login struct{ User, Password string }

// OwnLogin returns the credentials under upstream.
func OwnLogin(settings *config.Upstream) Login {
	return Login{User: settings.Username, Password: settings.Password}
}

// timer is a wire.Timer that can be set again and again. The zero timer is stopped.
type timer struct{ pending wire.Timer }

// set cancels any call that is pending, and arranges another.
func (t *timer) set(host wire.Host, delay time.Duration, call func()) {
	t.stop()
	t.pending = host.After(delay, call)
}

func (t *timer) stop() {
	if t.pending != nil {
		t.pending.Stop()
	}
}
