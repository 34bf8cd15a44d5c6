package proxy

import (
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
)

// secretsEvery is how often the password files are read.
const secretsEvery = 500 * time.Millisecond

// passwords are those that the settings may take from files.
type passwords struct{ redis, sentinel string }

func passwordsIn(cfg *config.Config) passwords {
	return passwords{redis: cfg.Upstream.Password, sentinel: cfg.Upstream.Sentinel.Password}
}

// watchSecrets puts the content of the password files in force whenever it changes, until
// Shutdown. It is a goroutine, since a callback must not wait for a file.
func (srv *Server) watchSecrets() {
	ticker := time.NewTicker(secretsEvery)
	defer ticker.Stop()
	files := passwordFiles{log: srv.log, failing: map[string]bool{}}
	for {
		select {
		case <-ticker.C:
		case <-srv.ctx.Done():
			return
		}
		cfg := srv.config.Load()
		current := files.readAll(cfg)
		if current != passwordsIn(cfg) {
			srv.log.Info("a password file has changed")
			srv.driver.Do(func() { srv.usePasswords(current, cfg) })
		}
	}
}

// usePasswords puts in force passwords that were read from the files that cfg names. It is a callback.
func (srv *Server) usePasswords(current passwords, cfg *config.Config) {
	if srv.frontend.Config() != cfg {
		return // a reload may have named other files meanwhile, and the next tick reads those
	}
	next := *cfg
	next.Upstream.Password = current.redis
	next.Upstream.Sentinel.Password = current.sentinel
	srv.frontend.Configure(next)
}

// passwordFiles reads password files, and warns once each time that one becomes unreadable.
type passwordFiles struct {
	log     *zap.Logger
	failing map[string]bool // by path
}

func (f passwordFiles) readAll(cfg *config.Config) passwords {
	last := passwordsIn(cfg)
	return passwords{
		redis:    f.read(cfg.Upstream.PasswordFile, last.redis),
		sentinel: f.read(cfg.Upstream.Sentinel.PasswordFile, last.sentinel),
	}
}

// read returns the last password if there is no path, or if the file cannot be read.
func (f passwordFiles) read(path, last string) string {
	if path == "" {
		return last
	}
	password, err := config.ReadPasswordFile(path)
	if err == nil {
		delete(f.failing, path)
		return password
	}
	if !f.failing[path] {
		f.failing[path] = true
		f.log.Warn("a password file cannot be read, so its last content stays in force", zap.Error(err))
	}
	return last
}
