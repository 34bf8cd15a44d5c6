package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

// urlWarning begins each warning about the URL.
const urlWarning = "upstream.url: "

// SetUpstream applies a Redis URL in place of the file's. Its errors and warnings
// never quote the URL, which may hold a password.
func (c *Config) SetUpstream(url string) error {
	r, err := parseURL(url)
	if err != nil {
		return err
	}
	return c.useURL(r)
}

func (c *Config) useURL(r redisURL) error {
	u := &c.Upstream
	u.Address = r.address
	c.useCredentials(r)
	ignored := ""
	switch {
	case u.TLS != nil && !c.tlsFromURL:
		ignored = "upstream.tls is set"
	case u.TLS == nil && !r.secure:
		ignored = "TLS is off"
	default: // TLS that an earlier URL turned on stays on, without that URL's options
		secure, err := r.tls.config()
		if err != nil {
			return fmt.Errorf("the URL's TLS options: %w", err)
		}
		if u.TLS, c.tlsFromURL = secure, true; r.tls.verify == verifyNone {
			r.warn("by its options, %s", unverified)
		}
	}
	for _, name := range r.tlsOptions {
		if ignored != "" {
			r.warn("the option %s is ignored, since %s", name, ignored)
		}
	}
	c.Warnings = slices.DeleteFunc(slices.Clone(c.Warnings), func(w string) bool { return strings.HasPrefix(w, urlWarning) })
	for _, warning := range r.warnings {
		c.Warnings = append(c.Warnings, urlWarning+warning)
	}
	return nil
}

// useCredentials applies a URL's login. The word in redis://word@host is a password, unless
// one is given elsewhere. It is never tried as a name too, since Redis logs a refused name.
func (c *Config) useCredentials(r redisURL) {
	u := &c.Upstream
	switch {
	case r.password != "":
		u.Username = r.username
		u.Password = r.password
		u.PasswordFile = ""
		c.passwordIsWord = false
	case r.oneWord && (u.Password == "" || c.passwordIsWord):
		u.Username = ""
		u.Password = r.username
		c.passwordIsWord = true
	case r.username != "":
		u.Username = r.username
	}
}

// upstreamKey is a section, or only a URL. The section's keys win over what the URL
// says, in whichever order they stand.
func (c *Config) upstreamKey(d *decoder) key {
	u := &c.Upstream
	r := redisURL{address: u.Address}
	url := value{set: func(text string) (err error) {
		r, err = parseURL(text)
		r.tls.cert, r.tls.key, r.tls.ca = d.beside(r.tls.cert), d.beside(r.tls.key), d.beside(r.tls.ca)
		return err
	}}
	var username, password, filed string
	keys := []key{
		d.scalar("url", url),
		d.scalar("username", text(&username)),
		d.scalar("password", text(&password)),
		d.secretFile("password-file", &u.PasswordFile, &filed),
		d.scalar("login-clients", boolean(&u.LoginClients)),
		d.clientTLS("upstream", &u.TLS),
		d.list("seeds", &u.Seeds, checkHostPort),
		d.addressMap(&u.AddressMap),
		d.scalar("timeout", duration(&u.Timeout, 100*time.Millisecond)),
		d.scalar("hold", duration(&u.Hold, 0)),
		u.Sentinel.key(d),
	}
	return d.then(key{name: "upstream", decode: func(n *yaml.Node, path string) error {
		// "password:1234" is a key that lacks its space, not a host and a port.
		mistyped := slices.ContainsFunc(keys, func(k key) bool { return strings.HasPrefix(n.Value, k.name+":") })
		if n.Kind == yaml.ScalarNode && !isNull(n) && !mistyped {
			return d.setText(n, path, url)
		}
		return d.mapping(n, path, keys)
	}}, func() error {
		switch {
		case filed != "" && password+r.password != "":
			return errTwoPasswords
		case u.Sentinel.Name != "" && len(u.Seeds) > 0:
			return errors.New("seeds are for a Cluster, and cannot be combined with sentinel")
		}
		u.Password = cmp.Or(filed, password)
		err := c.useURL(r)
		u.Username, u.Password = cmp.Or(username, u.Username), cmp.Or(filed, password, u.Password)
		return err
	})
}

func (s *Sentinel) key(d *decoder) key {
	var filed string
	return d.then(d.section("sentinel",
		d.scalar("name", text(&s.Name)),
		d.list("addresses", &s.Addresses, checkHostPort),
		d.scalar("username", text(&s.Username)),
		d.scalar("password", text(&s.Password)),
		d.secretFile("password-file", &s.PasswordFile, &filed),
		d.clientTLS("upstream.sentinel", &s.TLS),
	), func() error {
		switch {
		case s.Name == "" || len(s.Addresses) == 0:
			return errors.New("it needs a name and addresses")
		case filed != "" && s.Password != "":
			return errTwoPasswords
		}
		s.Password = cmp.Or(filed, s.Password)
		return nil
	})
}
