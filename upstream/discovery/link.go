package discovery

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// retryAfter is how long logins that were refused are left alone.
const retryAfter = time.Second

// Settings returns the configuration in force. It is called for each question, so
// renewed certificates and passwords are used.
type Settings func() *config.Config

// Login is a set of credentials. The zero Login sends no AUTH.
type Login struct{ User, Password string }

// OwnLogin returns the credentials under upstream.
func OwnLogin(u *config.Upstream) Login { return Login{u.Username, u.Password} }

// link is a connection that dials, and logs in, whenever it has to.
type link struct {
	client  *Client // nil while it is closed
	login   Login   // the last that the server accepted on it
	refused map[string]refusedLogins
	denials *denials // nil if every refusal is tried again
}

// denials are the commands that the ACL has refused each user, which are not sent again:
// each refusal is an entry in Redis's ACL LOG. One that used to work is the exception,
// since nothing else would show that it works again.
type denials struct {
	errors map[[2]string]error // by user and command
	worked map[string]bool     // by command
}

func newDenials() *denials { return &denials{errors: map[[2]string]error{}, worked: map[string]bool{}} }

// askUnlessDenied is askAs, or the denial that it has had before.
func (l *link) askUnlessDenied(ctx context.Context, to wire.Target, login Login, args []string) (resp.Reply, error) {
	d, command := l.denials, strings.Join(args, " ")
	if d == nil {
		return l.askAs(ctx, to, login, args)
	}
	question := [2]string{login.User, command}
	if err := d.errors[question]; err != nil {
		return nil, err
	}
	reply, err := l.askAs(ctx, to, login, args)
	switch {
	case err == nil:
		d.worked[command] = true
	case strings.HasPrefix(err.Error(), "NOPERM") && !d.worked[command]:
		d.errors[question] = err
	}
	return reply, err
}

// refusedLogins have all been refused one command.
type refusedLogins struct {
	logins []Login
	until  time.Duration
	err    error
}

// ask sends a command under the first login that may run it, and keeps to that one
// while it is listed. The last resort is the connection as it stands, which outlives
// a password that is changed here before it is changed on the server.
func (l *link) ask(ctx context.Context, to wire.Target, logins []Login, args ...string) (resp.Reply, error) {
	command := strings.Join(args, " ")
	refused := l.refused[command]
	if clock.Now() > refused.until || !slices.Equal(logins, refused.logins) {
		refused = refusedLogins{logins: logins, until: clock.Now() + retryAfter}
		first := 0
		if l.client != nil {
			first = max(0, slices.Index(logins, l.login))
		}
		for _, login := range slices.Concat(logins[first:], logins[:first]) {
			reply, err := l.askUnlessDenied(ctx, to, login, args)
			if !lasting(err) {
				return reply, err
			}
			refused.err = cmp.Or(refused.err, err)
		}
		if l.refused == nil {
			l.refused = map[string]refusedLogins{}
		}
		l.refused[command] = refused
	}
	reply, err := l.askUnlessDenied(ctx, to, l.login, args)
	if lasting(err) {
		err = cmp.Or(refused.err, err)
	}
	return reply, err
}

func (l *link) askAs(ctx context.Context, to wire.Target, login Login, args []string) (reply resp.Reply, err error) {
	if l.client != nil && (l.client.to.Addr != to.Addr || (login != l.login && login == Login{})) {
		l.close()
	}
	reused := l.client != nil
	if !reused {
		if l.client, err = Dial(ctx, to); err != nil {
			return nil, err
		}
	}
	if login != l.login {
		err = l.client.LogIn(login)
	}
	if err == nil {
		l.login = login
		reply, err = l.client.Do(args...)
	}
	if err != nil && !answered(err) {
		if l.close(); reused && !errors.Is(err, os.ErrDeadlineExceeded) {
			return l.askAs(ctx, to, login, args) // the server had closed it meanwhile
		}
	}
	return reply, err
}

func (l *link) close() {
	if l.client != nil {
		l.client.Close()
	}
	l.client, l.login = nil, Login{}
}

// answered reports whether the server replied, be it with an error.
func answered(err error) bool { return err == nil || errors.As(err, new(Refusal)) }

func lasting(err error) bool {
	var refusal Refusal
	return errors.As(err, &refusal) && refusal.Lasting()
}

// sleep waits, and reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
