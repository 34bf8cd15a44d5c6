package discovery

import (
	"cmp"
	"errors"
	"net"
	"strings"

	"github.com/nearside/nearside/internal/config"
)

const noSentinel = "no sentinel answers: "

// cause is an error's text without the local port, which differs at each try.
func cause(err error) string {
	if failed := new(net.OpError); errors.As(err, &failed) && failed.Source != nil {
		err = failed.Err
	}
	return err.Error()
}

// SentinelRemedy says what to do about an error in an Answer.
func SentinelRemedy(err error) string {
	switch text := err.Error(); {
	case config.TLSRemedy(err) != "":
		return config.TLSRemedy(err)
	case isUnknownName(err):
		return "correct upstream.sentinel.name"
	case strings.HasPrefix(text, "NOPERM"):
		return "grant +sentinel|master +sentinel|get-master-addr-by-name +sentinel|replicas +subscribe +ping to upstream.sentinel.username"
	case strings.HasPrefix(text, "WRONGPASS") || strings.Contains(text, "AUTH"):
		return "correct username and password under upstream.sentinel"
	}
	return "check addresses and tls under upstream.sentinel"
}

func primaryRemedy(err error) string {
	if errors.Is(err, errNotPrimary) {
		return "wait for the failover, or have the sentinels monitor the primary"
	}
	return cmp.Or(config.TLSRemedy(err), "open the way to it, or name a reachable address in upstream.address-map")
}

func withTLSRemedy(err error) string {
	if remedy := config.TLSRemedy(err); remedy != "" {
		return cause(err) + " (" + remedy + ")"
	}
	return cause(err)
}
