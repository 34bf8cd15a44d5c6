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
var errNotURL = errors.New("not a Redis URL; use host:port, " +
	"redis://[user:password@]host[:port], rediss://… or unix:///path, " +
	"and percent-encode a password or put it in upstream.password")

// redisURL is what a URL says, be it written for the proxy or for an application.
type redisURL struct {
	address            Address
	username, password string
	oneWord            bool // there is no colon before the @
	secure             bool // it asks for TLS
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
	text = onLoopback(strings.TrimSpace(text))
	afterLogin := text[strings.LastIndex(text, "@")+1:]
	switch {
	case scheme.MatchString(text):
		return valkey.ReplaceAllString(text, "redis$1")
	case strings.HasPrefix(text, "/"):
		return "unix://" + text
	case checkHostPort(afterLogin) == nil:
		return "redis://" + text
	}
	return text
}

// parseURL leaves the address, the login and the database to go-redis. It reads the options
// itself, since each client library has its own and go-redis refuses those of the others.
func parseURL(text string) (redisURL, error) {
	u, err := url.Parse(withScheme(text))
	if err != nil {
		return redisURL{}, errNotURL
	}
	options, err := optionsOf(u)
	if err != nil {
		return redisURL{}, errNotURL
	}
	u.RawQuery = ""
	u.Fragment = ""
	parts, err := redis.ParseURL(u.String())
	if err != nil {
		return redisURL{}, errNotURL
	}
	if parts.Network == "tcp" && checkHostPort(parts.Addr) != nil {
		return redisURL{}, errors.New("the URL's port must be from 0 to 65535")
	}
	_, hasColon := u.User.Password()
	r := redisURL{
		address:  Address{Network: parts.Network, Addr: parts.Addr},
		username: parts.Username,
		password: parts.Password,
		oneWord:  parts.Username != "" && !hasColon,
		secure:   parts.TLSConfig != nil,
	}
	if u.Opaque != "" {
		r.warn("without // after its scheme it means %s; for a host named %s, write redis://%[2]s:PORT",
			parts.Addr, u.Scheme)
	}
	if parts.DB != 0 {
		r.warn("database %d is ignored, since each client selects its own", parts.DB)
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		r.option(name, options.Get(name))
	}
	return r, nil
}

// optionsOf returns the options in a URL's query and its fragment.
func optionsOf(u *url.URL) (url.Values, error) {
	if strings.Contains(u.RawQuery+u.Fragment, "@") {
		return nil, errNotURL // an @ this late is the end of a password that has a /, ? or # in it
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, err
	}
	switch u.Fragment {
	case "":
	case "insecure": // as Rust's client writes it
		options.Set("insecure", "true")
	default:
		return nil, errNotURL
	}
	return options, nil
}

func (r *redisURL) ignoreTLSOptions(reason string) {
	for _, name := range r.tlsOptions {
		r.warn("the option %s is ignored, since %s", name, reason)
	}
}

func (r *redisURL) warn(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// option honours one option, as the common clients spell it, or warns of it.
func (r *redisURL) option(name, value string) {
	is := func(words ...string) bool { return slices.Contains(words, strings.ToLower(value)) }
	before := r.tls
	lower := strings.ToLower(name)
	switch {
	case value == "" || !optionName.MatchString(name):
		// The name is not quoted, since it may be part of a password.
		r.warn("an option that is not name=value is ignored")
	case lower == "username" && r.username == "":
		r.username = value
	case lower == "password" && r.password == "":
		r.password = value
	case (lower == "ssl" || lower == "tls") && is("true", "1", "yes"):
		r.secure = true
	case lower == "ssl_cert_reqs" && is("none", "cert_none"),
		lower == "verifypeer" && is("none"),
		(lower == "skip_verify" || lower == "insecure") && is("true", "1"):
		r.tls.verify = verifyNone
	case lower == "ssl_cert_reqs" && is("required", "cert_required"),
		lower == "verifypeer" && is("full"):
		r.tls.verify = cmp.Or(r.tls.verify, verifyFull)
	case lower == "ssl_ca_certs":
		r.tls.ca = value
	case lower == "ssl_certfile":
		r.tls.cert = value
	case lower == "ssl_keyfile":
		r.tls.key = value
	case lower == "db" || lower == "database" || lower == "protocol":
		r.warn("the option %s is ignored, since each client selects its own", name)
	default:
		r.warn("the option %s is ignored", name)
	}
	if r.tls != before {
		r.tlsOptions = append(r.tlsOptions, name)
	}
}
