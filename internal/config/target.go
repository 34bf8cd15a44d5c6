package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"strings"

	"github.com/nearside/nearside/internal/wire"
)

// Target says how to dial a Redis server, given the address that it is configured
// or announced at. Nodes often announce IP addresses that their certificate lacks,
// so unless server-name is set, a certificate for the host of upstream.url is good
// for every node of its Cluster.
func (u *Upstream) Target(announced Address) wire.Target {
	to := u.target(announced, u.TLS)
	configuredHost := hostOf(u.Address.Addr)
	if u.urlNamesEveryNode() && configuredHost != to.TLS.ServerName {
		// crypto/tls can check one name only, so its whole check is replaced.
		to.TLS.InsecureSkipVerify = true
		to.TLS.VerifyConnection = validForEither(u.TLS.RootCAs, to.TLS.ServerName, configuredHost)
	}
	return to
}

// urlNamesEveryNode reports whether a certificate for the host of upstream.url is good for any node.
func (u *Upstream) urlNamesEveryNode() bool {
	switch {
	case u.TLS == nil:
		return false // there are no certificates
	case u.TLS.ServerName != "":
		return false // the user has chosen the name
	case u.TLS.InsecureSkipVerify || u.TLS.VerifyConnection != nil:
		return false // the user has chosen another check, or none
	case u.Sentinel.Name != "":
		return false // the URL's address is not used
	}
	return u.Address.Network == "tcp"
}

// SentinelTarget says how to dial the sentinel at a host:port.
func (u *Upstream) SentinelTarget(address string) wire.Target {
	return u.target(Address{Network: "tcp", Addr: address}, u.Sentinel.TLS)
}

// target applies address-map. The certificate is still checked for the announced host.
func (u *Upstream) target(announced Address, secure *tls.Config) wire.Target {
	to := wire.Target{Network: announced.Network, Addr: announced.Addr, TLS: secure.Clone(), Timeout: u.Timeout}
	host, port, _ := net.SplitHostPort(announced.Addr)
	mapped := cmp.Or(u.AddressMap[announced.Addr], u.AddressMap[host])
	switch {
	case mapped == "":
	case hostOf(mapped) == "":
		to.Addr = net.JoinHostPort(strings.Trim(mapped, "[]"), port) // it is only a host, so the port stays
	default:
		to.Addr = mapped
	}
	if secure != nil {
		to.TLS.ServerName = cmp.Or(secure.ServerName, host)
	}
	return to
}

// hostOf returns the host of a host:port, and "" for anything else.
func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

// validForEither is the usual check of a server's certificate, with two names allowed.
func validForEither(roots *x509.CertPool, announced, configured string) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		name := configured
		if announced != "" && state.PeerCertificates[0].VerifyHostname(configured) != nil {
			name = announced
		}
		return verifyChain(state.PeerCertificates, x509.VerifyOptions{Roots: roots, DNSName: name})
	}
}
