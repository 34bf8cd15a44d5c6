package config_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"testing"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
)

func TestAnAnnouncedAddressIsMappedByHostAndPortOrElseByHost(t *testing.T) {
	u := config.Default().Upstream
	u.AddressMap = map[string]string{"10.0.0.1:7000": "tunnel:1", "10.0.0.1": "nat", "10.0.0.2": "tunnel:2", "fd00::1": "::1", "a:1": "b"}
	for announced, want := range map[string]string{
		"10.0.0.1:7000": "tunnel:1", "10.0.0.1:7001": "nat:7001", "10.0.0.2:7000": "tunnel:2",
		"[fd00::1]:7000": "[::1]:7000", "a:1": "b:1", "10.0.0.3:7000": "10.0.0.3:7000",
	} {
		to := u.Target(config.Address{Network: "tcp", Addr: announced})
		if to.Addr != want || to.Timeout != u.Timeout || to.TLS != nil || u.SentinelTarget(announced) != to {
			t.Errorf("%s is dialled as %+v, want %s", announced, to, want)
		}
	}
	if to := u.Target(config.Address{Network: "unix", Addr: "/run/redis"}); to.Network != "unix" || to.Addr != "/run/redis" {
		t.Errorf("a Unix socket is dialled as %+v", to)
	}
}

func TestANodesCertificateMayNameItselfOrTheConfiguredHost(t *testing.T) {
	certificate, port := redistest.NewCertificate(t, t.TempDir()), redistest.FreePort() // for 127.0.0.1
	redistest.Start(t, fmt.Sprint("tls-port ", port), "tls-cert-file "+certificate.CertFile, "tls-key-file "+certificate.KeyFile,
		"tls-ca-cert-file "+certificate.CertFile)
	errOwnCheck := errors.New("its own check")
	for name, c := range map[string]struct {
		configured, announced string
		change                func(*config.Upstream)
		want                  func(error) bool
	}{
		"the configured host": {"127.0.0.1:1", "node:2", nil, isNil},
		"its own host":        {"entry:1", "127.0.0.1:2", nil, isNil},
		"neither":             {"entry:1", "node:2", nil, isA[x509.HostnameError]},
		"the configured node": {"entry:1", "entry:1", nil, isA[x509.HostnameError]},
		"an unknown CA":       {"127.0.0.1:1", "node:2", func(u *config.Upstream) { u.TLS.RootCAs = x509.NewCertPool() }, isA[x509.UnknownAuthorityError]},
		"server-name":         {"127.0.0.1:1", "127.0.0.1:2", func(u *config.Upstream) { u.TLS.ServerName = "other" }, isA[x509.HostnameError]},
		"an unused url":       {"127.0.0.1:1", "node:2", func(u *config.Upstream) { u.Sentinel.Name = "main" }, isA[x509.HostnameError]},
		"verify": {"127.0.0.1:1", "node:2", func(u *config.Upstream) {
			u.TLS.InsecureSkipVerify, u.TLS.VerifyConnection = true, func(tls.ConnectionState) error { return errOwnCheck }
		}, func(err error) bool { return errors.Is(err, errOwnCheck) }},
	} {
		u := config.Upstream{
			Address: config.Address{Network: "tcp", Addr: c.configured}, TLS: certificate.Client.Clone(),
			AddressMap: map[string]string{c.announced: redistest.Loopback(port)},
		}
		if c.change != nil {
			c.change(&u)
		}
		to := u.Target(config.Address{Network: "tcp", Addr: c.announced})
		conn, err := tls.Dial(to.Network, to.Addr, to.TLS)
		if err == nil {
			_ = conn.Close()
		}
		if !c.want(err) || to.TLS == u.TLS {
			t.Errorf("%s: the handshake gives %v", name, err)
		}
	}
}

func isNil(err error) bool { return err == nil }

func isA[E error](err error) bool { return errors.As(err, new(E)) }
