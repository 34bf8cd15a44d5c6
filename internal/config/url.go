package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// errNotURL quotes nothing, since a URL may hold a password.
var errNotURL = errors.New("not a Redis URL; use host:port, redis://[user:password@]host[:port], rediss://… or unix:///path, " +
	"and percent-encode a password or put it in upstream.password")

// redisURL is what a URL says, be it written for the proxy or for an application.
type redisURL struct {
	address            Address
	username, password string
	oneWord            bool // there is no colon before the @
	secure             bool
	tls                clientTLS
	tlsOptions         []string // the names of the options that set tls
	warnings           []string
}

var (
	scheme     = regexp.MustCompile(`(?i)^([a-z][a-z0-9+.-]*://|(redis|rediss|unix):)`)
	valkey     = regexp.MustCompile(`(?i)^valkey(s?://)`)
	optionName = regexp.MustCompile(`^[\w.-]{1,40}$`)
)

// withScheme returns the URL in a form that go-redis knows.
func withScheme(text string) string {
	switch text = onLoopback(strings.TrimSpace(text)); {
	case scheme.MatchString(text):
		return valkey.ReplaceAllString(text, "redis$1")
	case strings.HasPrefix(text, "/"):
		return "unix://" + text
	case checkHostPort(text[strings.LastIndex(text, "@")+1:]) == nil:
		return "redis://" + text
	}
	return text
}

func parseURL(text string) (redisURL, error) {
	u, err := url.Parse(withScheme(text))
	// An @ this late is the end of a password that has a /, ? or # in it.
	if err != nil || strings.Contains(u.RawQuery+u.Fragment, "@") {
		return redisURL{}, errNotURL
	}
	options, err := url.ParseQuery(u.RawQuery)
	if u.Fragment == "insecure" { // as Rust's client writes it
		options.Set("insecure", "true")
	} else if u.Fragment != "" {
		return redisURL{}, errNotURL
	}
	u.RawQuery, u.Fragment = "", ""
	parts, partsErr := redis.ParseURL(u.String())
	switch {
	case err != nil || partsErr != nil:
		return redisURL{}, errNotURL
	case parts.Network == "tcp" && checkHostPort(parts.Addr) != nil:
		return redisURL{}, errors.New("the URL's port must be from 0 to 65535")
	}
	_, hasColon := u.User.Password()
	r := redisURL{
		address: Address{parts.Network, parts.Addr}, username: parts.Username, password: parts.Password,
		oneWord: parts.Username != "" && !hasColon, secure: parts.TLSConfig != nil,
	}
	if u.Opaque != "" {
		r.warn("without // after its scheme it means %s; for a host named %s, write redis://%[2]s:PORT", parts.Addr, u.Scheme)
	}
	if parts.DB != 0 {
		r.warn("database %d is ignored, since each client selects its own", parts.DB)
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		r.option(name, options.Get(name))
	}
	return r, nil
}

func (r *redisURL) warn(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// option honours one option, as the common clients spell it, or warns of it.
func (r *redisURL) option(name, value string) {
	is := func(words ...string) bool { return slices.Contains(words, strings.ToLower(value)) }
	before := r.tls
	switch n := strings.ToLower(name); {
	case value == "" || !optionName.MatchString(name): // it may be part of a password
		r.warn("an option that is not name=value is ignored")
	case n == "username" && r.username == "":
		r.username = value
	case n == "password" && r.password == "":
		r.password = value
	case (n == "ssl" || n == "tls") && is("true", "1", "yes"):
		r.secure = true
	case n == "ssl_cert_reqs" && is("none", "cert_none"), n == "verifypeer" && is("none"),
		(n == "skip_verify" || n == "insecure") && is("true", "1"):
		r.tls.verify = verifyNone
	case n == "ssl_cert_reqs" && is("required", "cert_required"), n == "verifypeer" && is("full"):
		r.tls.verify = cmp.Or(r.tls.verify, verifyFull)
	case n == "ssl_ca_certs":
		r.tls.ca = value
	case n == "ssl_certfile":
		r.tls.cert = value
	case n == "ssl_keyfile":
		r.tls.key = value
	case n == "db" || n == "database" || n == "protocol":
		r.warn("the option %s is ignored, since each client selects its own", name)
	default:
		r.warn("the option %s is ignored", name)
	}
	if r.tls != before {
		r.tlsOptions = append(r.tlsOptions, name)
	}
}
