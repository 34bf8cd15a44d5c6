package proxy

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream/discovery"
	"github.com/nearside/nearside/upstream/topology"
)

// finder joins package discovery's goroutines to the frontend's router.
type finder struct {
	cancel context.CancelFunc
}

// start looks for the primaries where the settings now say, and ends any earlier search.
// It is a callback.
func (f *finder) start(srv *Server) {
	if f.cancel != nil {
		f.cancel()
	}
	var ctx context.Context
	ctx, f.cancel = context.WithCancel(srv.ctx)
	router := srv.frontend.Router()
	tell := func(news func()) {
		srv.driver.Do(func() {
			if ctx.Err() == nil {
				news()
			}
		})
	}
	router.OnCluster = func() (wake func()) {
		logins := func() (logins []discovery.Login) {
			tell(func() { logins = loginsOf(router) })
			return logins
		}
		return discovery.FollowCluster(ctx, srv.config.Load, srv.log, logins, func(v topology.View) { tell(func() { router.Learn(v) }) })
	}
	if srv.config.Load().Upstream.Sentinel.Name != "" {
		discovery.FollowSentinels(ctx, srv.config.Load, srv.log, func(p discovery.Primary) {
			tell(func() {
				if router.Explain(p.Trouble, p.Notes); p.Address != "" {
					router.Follow(p.Address)
				}
			})
		})
	}
}

func loginsOf(router *topology.Router) (logins []discovery.Login) {
	seen := map[discovery.Login]bool{}
	for _, node := range router.Nodes() {
		for _, c := range node.PollCredentials() {
			if login := (discovery.Login{User: c.User, Password: c.Password}); !seen[login] {
				seen[login], logins = true, append(logins, login)
			}
		}
	}
	return logins
}

// secretsEvery is how often password files are read.
const secretsEvery = 500 * time.Millisecond

// watchSecrets puts the content of the password files in force when it changes.
func (srv *Server) watchSecrets() {
	ticker := time.NewTicker(secretsEvery)
	defer ticker.Stop()
	failing := map[string]bool{}
	reread := func(file, old string) string {
		if file == "" {
			return old
		}
		password, err := config.ReadPasswordFile(file)
		if err != nil && !failing[file] {
			srv.log.Warn("a password file cannot be read, so its last content stays in force", zap.Error(err))
		}
		if failing[file] = err != nil; err != nil {
			return old
		}
		return password
	}
	for {
		select {
		case <-ticker.C:
		case <-srv.ctx.Done():
			return
		}
		cfg := srv.config.Load()
		u := &cfg.Upstream
		password, sentinels := reread(u.PasswordFile, u.Password), reread(u.Sentinel.PasswordFile, u.Sentinel.Password)
		if password != u.Password || sentinels != u.Sentinel.Password {
			srv.log.Info("a password file has changed")
			srv.driver.Do(func() {
				if srv.frontend.Config() != cfg { // a reload may have named other files
					return
				}
				next := *cfg
				next.Upstream.Password, next.Upstream.Sentinel.Password = password, sentinels
				srv.frontend.Configure(next)
			})
		}
	}
}
