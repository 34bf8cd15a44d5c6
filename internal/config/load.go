package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
)

const maxFileSize = 1 << 20

// Read reads a config file.
// It also reports whether the file is empty, but for comments.
func Read(path string) (c Config, empty bool, err error) {
	data, err := readAtMost(path, maxFileSize)
	if err != nil {
		return Config{}, false, err
	}
	if c, err = Parse(path, data); err != nil {
		return Config{}, false, err
	}
	if root, err := parseYAML(data); err == nil && isNull(root) {
		empty, c.Warnings = true, append(c.Warnings, path+" is empty, so it changes no default")
	}
	return c, empty, nil
}

func readAtMost(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err == nil && len(data) > limit {
		err = fmt.Errorf("%s: the file may have at most %d KiB", path, limit>>10)
	}
	return data, err
}

// Parse reads the text of a config file. The file's name stands in errors, and
// certificates and password files are looked for beside it.
func Parse(file string, data []byte) (Config, error) {
	c, err := decodeFile(file, data)
	if err != nil {
		return Config{}, blameStray(file, data, err)
	}
	return c, nil
}

func decodeFile(file string, data []byte) (Config, error) {
	root, err := parseYAML(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", file, err)
	}
	c, d := Default(), &decoder{file: file}
	if err := d.mapping(root, "", c.keys(d)); err != nil {
		return Config{}, err
	}
	c.Warnings = append(c.Warnings, d.warnings...)
	return c, nil
}

func (c *Config) keys(d *decoder) []key {
	var listen []string
	return []key{
		d.then(d.list("listen", &listen, func(address string) error { return c.SetListen(address) }), func() error { return c.SetListen(listen...) }),
		d.scalar("unix-socket-mode", fileMode(&c.SocketMode)),
		d.scalar("announce", optionalHostPort(&c.Announce)),
		d.serverTLS(&c.TLS),
		d.scalar("protected-mode", boolean(&c.ProtectedMode)),
		d.scalar("shutdown-timeout", duration(&c.ShutdownTimeout, 0)),
		d.scalar("reload-on-change", boolean(&c.ReloadOnChange)),
		c.upstreamKey(d),
		d.section("cache", c.Cache.keys(d)...),
		d.section("limits",
			d.scalar("max-clients", number(&c.Limits.MaxClients, 1, math.MaxInt32)),
			d.scalar("max-request-size", size(&c.Limits.MaxRequestSize, 1<<10)),
			d.scalar("max-in-flight", number(&c.Limits.MaxInFlight, 1, math.MaxInt32)),
			d.scalar("max-reply-depth", number(&c.Limits.MaxReplyDepth, 8, math.MaxInt32)),
			d.scalar("max-output-buffer", size(&c.Limits.MaxOutputBuffer, 1<<20)),
			d.scalar("max-client-memory", size(&c.Limits.MaxClientMemory, 1<<20)),
		),
		c.Admin.key(d),
		d.section("log",
			d.scalar("level", oneOf(&c.Log.Level, "debug", "info", "warn", "error")),
			d.scalar("format", oneOf(&c.Log.Format, "text", "json")),
		),
	}
}

func (a *Admin) key(d *decoder) key {
	var tokenFile, filed string
	return d.then(d.section("admin",
		d.scalar("listen", value{set: func(s string) error { return optionalHostPort(&a.Listen).set(onLoopback(s)) }}),
		d.scalar("pprof", boolean(&a.Pprof)),
		d.scalar("token", value{set: func(token string) error {
			if a.Token = token; token == "" { // as from a variable that lost its value
				return errors.New("it is empty; leave the key out to ask for no token")
			}
			return nil
		}}),
		d.secretFile("token-file", &tokenFile, &filed),
		d.then(d.list("users", &a.Users, nil), func() error {
			a.Users = append([]string{}, a.Users...) // an empty list names nobody, where nil leaves it to Redis
			return nil
		}),
	), func() error {
		if filed != "" && a.Token != "" {
			return errors.New("token and token-file are both given; keep one")
		}
		a.Token = cmp.Or(filed, a.Token)
		return nil
	})
}
