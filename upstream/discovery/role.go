package discovery

import (
	"os"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
)

// roleChecker asks a server that the sentinels name whether it is a primary. It makes one
// check at a time, each on a new connection.
type roleChecker struct {
	env Env

	client   *client // of the latest check; nil before the first
	deadline timer
	// refusedUnder is the configuration under which the latest reply was a refusal of ROLE, or nil.
	refusedUnder *config.Config
}

// noDeadline leaves a check to the upstream's timeout alone.
const noDeadline time.Duration = 0

// check calls done later, unless stop comes first: with errNotPrimary for a replica, with the
// cause if there is no reply, and otherwise with nil. So the sentinels are believed about a
// server that will not tell its role to the credentials under upstream.
func (r *roleChecker) check(address string, within time.Duration, done func(error)) {
	r.client = newClient(r.env.Host)
	if within != noDeadline {
		r.deadline.set(r.env.Host, within, func() {
			r.stop()
			done(os.ErrDeadlineExceeded)
		})
	}
	settings := &r.env.Config().Upstream
	r.client.ask(settings.Target(config.TCP(address)), []Login{OwnLogin(settings)}, func(role resp.Reply, err error) {
		r.stop()
		done(r.takeRole(role, err))
	}, "ROLE")
}

func (r *roleChecker) takeRole(role resp.Reply, err error) error {
	if !Answered(err) {
		return err
	}
	if isLasting(err) {
		r.refusedUnder = r.env.Config()
		return nil
	}
	r.refusedUnder = nil
	if err == nil && string(role.At(0).Text()) != "master" {
		return errNotPrimary
	}
	return nil
}

func (r *roleChecker) lacksGrant() bool { return r.refusedUnder != nil }

// isRetryDue reports whether to see if a refused ROLE has been granted. That waits for a
// reload, since each refusal is an entry in Redis's ACL LOG.
func (r *roleChecker) isRetryDue() bool {
	return r.lacksGrant() && r.refusedUnder != r.env.Config()
}

// stop cancels any check, and closes its connection.
func (r *roleChecker) stop() {
	r.deadline.stop()
	if r.client != nil {
		r.client.close()
	}
}
