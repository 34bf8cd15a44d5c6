package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"
)

const maxFileSize = 1 << 20

// Load reads a config file.
func Load(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return Config{}, err
	}
	if len(data) > maxFileSize {
		return Config{}, fmt.Errorf("%s: a config file may have at most 1 MiB", path)
	}
	return Parse(path, data)
}

// Parse reads the text of a config file. The file's name stands in errors, and
// certificates are looked for beside it.
func Parse(file string, data []byte) (Config, error) {
	root, err := parseYAML(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", file, err)
	}
	c, d := Default(), &decoder{file: file}
	if err := d.mapping(root, "", c.keys(d)); err != nil {
		return Config{}, err
	}
	return c, nil
}

func (c *Config) keys(d *decoder) []key {
	var listen []string
	return []key{
		d.then(d.list("listen", &listen, nil), func() error { return c.SetListen(listen...) }),
		d.serverTLS(&c.TLS),
		d.scalar("protected-mode", boolean(&c.ProtectedMode)),
		d.scalar("shutdown-timeout", duration(&c.ShutdownTimeout, 0)),
		c.upstreamKey(d),
		d.section("cache", c.Cache.keys(d)...),
		d.section("limits",
			d.scalar("max-clients", number(&c.Limits.MaxClients, 1, math.MaxInt32)),
			d.scalar("max-request-size", size(&c.Limits.MaxRequestSize, 1<<10)),
			d.scalar("max-in-flight", number(&c.Limits.MaxInFlight, 1, math.MaxInt32)),
			d.scalar("max-reply-depth", number(&c.Limits.MaxReplyDepth, 8, math.MaxInt32)),
			d.scalar("max-output-buffer", size(&c.Limits.MaxOutputBuffer, 1<<20)),
		),
		d.section("admin",
			d.then(d.scalar("listen", text(&c.Admin.Listen)), func() error {
				if c.Admin.Listen == "" {
					return nil
				}
				return checkHostPort(c.Admin.Listen)
			}),
			d.scalar("pprof", boolean(&c.Admin.Pprof)),
			d.list("users", &c.Admin.Users, nil),
		),
		d.section("log",
			d.scalar("level", oneOf(&c.Log.Level, "debug", "info", "warn", "error")),
			d.scalar("format", oneOf(&c.Log.Format, "text", "json")),
		),
	}
}

func (c *Config) upstreamKey(d *decoder) key {
	u, s := &c.Upstream, &c.Upstream.Sentinel
	var username, password string // which win over the URL's, in whichever order they stand
	sentinel := d.section("sentinel",
		d.scalar("name", text(&s.Name)),
		d.list("addresses", &s.Addresses, checkHostPort),
		d.scalar("username", text(&s.Username)),
		d.scalar("password", text(&s.Password)),
		d.clientTLS(&s.TLS),
	)
	return d.then(d.section("upstream",
		d.scalar("url", value{set: c.SetUpstream}),
		d.scalar("username", text(&username)),
		d.scalar("password", text(&password)),
		d.clientTLS(&u.TLS),
		d.list("seeds", &u.Seeds, checkHostPort),
		d.scalar("timeout", duration(&u.Timeout, 100*time.Millisecond)),
		d.then(sentinel, func() error {
			if s.Name == "" || len(s.Addresses) == 0 {
				return errors.New("it needs a name and addresses")
			}
			return nil
		}),
	), func() error {
		u.Username, u.Password = cmp.Or(username, u.Username), cmp.Or(password, u.Password)
		if s.Name != "" && len(u.Seeds) > 0 {
			return errors.New("seeds are for a Cluster, and cannot be combined with sentinel")
		}
		return nil
	})
}
