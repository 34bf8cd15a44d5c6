package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// String returns the address as a config file has it.
func (a Address) String() string {
	if a.Network == "unix" {
		return "unix://" + a.Addr
	}
	return a.Addr
}

// SetListen replaces the addresses to listen on.
func (c *Config) SetListen(addresses ...string) error {
	var listen []Address
	for _, address := range addresses {
		if scheme, path, _ := strings.Cut(address, "://"); strings.EqualFold(scheme, "unix") && path != "" {
			listen = append(listen, Address{"unix", path})
		} else if checkHostPort(address) == nil {
			listen = append(listen, Address{"tcp", address})
		} else {
			return notAllowed(address, "host:port or unix:///path")
		}
	}
	if len(listen) == 0 {
		return errors.New("it needs at least one address")
	}
	c.Listen = listen
	return nil
}

// SetUpstream applies a Redis URL. Its errors never quote the URL, which may hold
// a password.
func (c *Config) SetUpstream(url string) error {
	options, err := redis.ParseURL(strings.TrimSpace(url))
	switch {
	case err != nil || strings.ContainsAny(url, "?#"):
		return errors.New("not a Redis URL; use redis://[user:password@]host[:port], rediss://… or unix:///path, " +
			"without options, and percent-encode a password or put it in upstream.password")
	case options.DB != 0:
		return fmt.Errorf("the URL names database %d; leave that out, since each client selects its own", options.DB)
	case options.Network == "tcp" && checkHostPort(options.Addr) != nil:
		return errors.New("the URL's port must be from 0 to 65535")
	}
	u := &c.Upstream
	if u.Address = (Address{options.Network, options.Addr}); options.Username+options.Password != "" {
		u.Username, u.Password = options.Username, options.Password
	}
	if options.TLSConfig != nil && u.TLS == nil {
		u.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	return nil
}
