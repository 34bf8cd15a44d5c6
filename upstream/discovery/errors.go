package discovery

import (
	"cmp"
	"errors"
	"net"
	"regexp"
	"strings"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream/redisconn"
)

// Refusal is the text of an error reply, without the arguments or the user's name that it
// quoted. Unlike a redisconn.Refusal, it may be logged and shown.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Code returns the reply's first word, such as NOPERM.
func (r Refusal) Code() string {
	code, _, _ := strings.Cut(string(r), " ")
	return code
}

// quotedSecret matches what Redis quotes of an unknown command, which may be AUTH, and the
// name of a user who lacks a grant, which may be a password that was put in its place.
var quotedSecret = regexp.MustCompile(`(?s), with args beginning.*|(User) \S+( has )`)

// Redact turns an error reply from package redisconn into a Refusal. It returns any other
// error, or nil, as it is.
func Redact(err error) error {
	reply := redisconn.Refused(err)
	if reply == nil {
		return err
	}
	return Refusal(quotedSecret.ReplaceAllString(string(reply.Text()), "$1$2"))
}

// RefusalCode returns the code of a Refusal, and "" for any other error.
func RefusalCode(err error) string {
	var refusal Refusal
	if !errors.As(err, &refusal) {
		return ""
	}
	return refusal.Code()
}

// Answered reports whether a request has had a reply from the server, be it an error reply.
func Answered(err error) bool { return err == nil || errors.As(err, new(Refusal)) }

// isLasting reports whether an error is a refusal of the login or of the command, which
// would be the same next time, and not a passing state of the server such as BUSY.
func isLasting(err error) bool {
	switch RefusalCode(err) {
	case "NOPERM", "NOAUTH", "WRONGPASS":
		return true
	case "ERR":
		return !strings.HasPrefix(err.Error(), "ERR max number") // of clients
	}
	return false
}

// isUnknownName reports whether a sentinel has said that it monitors no primary of that name.
func isUnknownName(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "ERR No such master")
}

// errNotPrimary is the outcome of ROLE on a server that the sentinels name, and that is a replica.
var errNotPrimary = errors.New("it is not a primary")

// stableText returns an error's text without the connection's addresses. The local port
// differs at each try, and would make the same problem look like a new one.
func stableText(err error) string {
	var failed *net.OpError
	if !errors.As(err, &failed) || failed.Source == nil {
		return err.Error()
	}
	return strings.Replace(err.Error(), failed.Error(), failed.Err.Error(), 1)
}

// SentinelRemedy says what to do about an error from AskSentinel.
func SentinelRemedy(err error) string {
	text := err.Error()
	switch {
	case config.TLSRemedy(err) != "":
		return config.TLSRemedy(err)
	case isUnknownName(err):
		return "correct upstream.sentinel.name"
	case strings.HasPrefix(text, "NOPERM"):
		return "grant +sentinel|master +sentinel|get-master-addr-by-name +sentinel|replicas +subscribe +ping " +
			"to upstream.sentinel.username"
	case strings.HasPrefix(text, "WRONGPASS"), strings.Contains(text, "AUTH"):
		return "correct username and password under upstream.sentinel"
	}
	return "check addresses and tls under upstream.sentinel"
}

// primaryRemedy says what to do when the server that the sentinels name cannot be followed.
func primaryRemedy(err error) string {
	if errors.Is(err, errNotPrimary) {
		return "wait for the failover, or have the sentinels monitor the primary"
	}
	return cmp.Or(config.TLSRemedy(err), "open the way to it, or name a reachable address in upstream.address-map")
}

// withTLSRemedy returns an error's text, with what to do about it if it is one of TLS.
func withTLSRemedy(err error) string {
	remedy := config.TLSRemedy(err)
	if remedy == "" {
		return stableText(err)
	}
	return stableText(err) + " (" + remedy + ")"
}
