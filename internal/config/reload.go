package config

import (
	"slices"
)

// Reloaded returns the configuration with what can change while the proxy runs
// taken from next, and the keys in which next differs that need a restart.
func (c Config) Reloaded(next Config) (merged Config, needRestart []string) {
	fixed := func(name string, same bool) {
		if !same {
			needRestart = append(needRestart, name)
		}
	}
	fixed("listen", slices.Equal(c.Listen, next.Listen))
	fixed("unix-socket-mode", c.SocketMode == next.SocketMode)
	// Certificates can change, but not whether clients speak TLS.
	if fixed("tls", (c.TLS == nil) == (next.TLS == nil)); c.TLS != nil && next.TLS != nil {
		c.TLS = next.TLS
	}
	fixed("reload-on-change", c.ReloadOnChange == next.ReloadOnChange)
	fixed("upstream.login-clients", c.Upstream.LoginClients == next.Upstream.LoginClients)
	next.Upstream.LoginClients = c.Upstream.LoginClients
	c.Upstream = next.Upstream
	c.tlsFromURL = next.tlsFromURL
	c.passwordIsWord = next.passwordIsWord
	fixed("admin.listen", c.Admin.Listen == next.Admin.Listen)
	fixed("admin.pprof", c.Admin.Pprof == next.Admin.Pprof)
	fixed("admin.token", c.Admin.Token == next.Admin.Token)
	fixed("log.format", c.Log.Format == next.Log.Format)
	c.Cache, c.Limits, c.Admin.Users = next.Cache, next.Limits, next.Admin.Users
	c.Announce, c.Warnings = next.Announce, next.Warnings
	c.ProtectedMode, c.ShutdownTimeout, c.Log.Level = next.ProtectedMode, next.ShutdownTimeout, next.Log.Level
	return c, needRestart
}

// KeepOverrides gives c, which was just read, the running value of each setting
// that the file has not changed since it was last read. It returns the names of
// those that differ from the file's. A reload for a new certificate must not undo
// NEARSIDE CONFIG SET mode bypass.
func (c *Cache) KeepOverrides(lastRead, running Cache) (kept []string) {
	before, inForce := lastRead.Settings(), running.Settings()
	for i, s := range c.Settings() {
		if s == before[i] && s != inForce[i] && c.Set(s.Name, inForce[i].Value) == nil {
			kept = append(kept, s.Name)
		}
	}
	return kept
}
