package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// tlsFiles is the paths that every tls section may name: the one for clients, and those
// for Redis and its sentinels.
type tlsFiles struct{ cert, key, ca string }

func (f *tlsFiles) keys(d *decoder) []key {
	return []key{
		d.scalar("cert-file", d.filePath(&f.cert)),
		d.scalar("key-file", d.filePath(&f.key)),
		d.scalar("ca-file", d.filePath(&f.ca)),
	}
}

// load returns a configuration with the certificate, and the CAs if any are named.
func (f *tlsFiles) load() (*tls.Config, *x509.CertPool, error) {
	c := &tls.Config{MinVersion: tls.VersionTLS12}
	if (f.cert == "") != (f.key == "") {
		return nil, nil, errors.New("cert-file and key-file go together")
	}
	if f.cert != "" {
		certificate, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, nil, fmt.Errorf("cert-file and key-file: %w", err)
		}
		c.Certificates = []tls.Certificate{certificate}
	}
	if f.ca == "" {
		return c, nil, nil
	}
	pem, err := os.ReadFile(f.ca)
	if err != nil {
		return nil, nil, fmt.Errorf("ca-file: %w", err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(pem) {
		return nil, nil, fmt.Errorf("ca-file: %s holds no PEM certificate", f.ca)
	}
	return c, authorities, nil
}

// serverTLS is the tls section for clients, who need a certificate if it names a CA.
func (d *decoder) serverTLS(p **tls.Config) key {
	var files tlsFiles
	section := d.then(d.section("tls", files.keys(d)...), func() error {
		c, authorities, err := files.load()
		if err != nil {
			return err
		}
		if authorities != nil {
			c.ClientCAs = authorities
			c.ClientAuth = tls.RequireAndVerifyClientCert
		}
		*p = c
		return nil
	})
	return d.require(section, func() error {
		if *p != nil && !hasCertificate(*p) {
			return errors.New("it needs cert-file and key-file")
		}
		return nil
	})
}

// hasCertificate reports whether a server could complete a handshake. A Go program may
// supply its certificate through a callback.
func hasCertificate(c *tls.Config) bool {
	return len(c.Certificates) > 0 || c.GetCertificate != nil || c.GetConfigForClient != nil
}

// verification says how much of a server's certificate is checked. Empty is full.
type verification string

const (
	verifyFull verification = "full"
	verifyCA   verification = "ca"
	verifyNone verification = "none"
)

// unverified is the warning for verifyNone.
const unverified = "the server's certificate is not verified, " +
	"so anyone on the path to it can read and change the traffic"

// clientTLS is what a tls section, or a URL's options, say about how the proxy dials a server.
type clientTLS struct {
	tlsFiles
	serverName string
	verify     verification
}

func (t *clientTLS) config() (*tls.Config, error) {
	c, authorities, err := t.load()
	if err != nil {
		return nil, err
	}
	c.RootCAs = authorities
	c.ServerName = t.serverName
	// crypto/tls cannot check a chain without the name, so verifyCA replaces its whole check.
	c.InsecureSkipVerify = t.verify == verifyCA || t.verify == verifyNone
	if t.verify == verifyCA {
		if authorities == nil {
			return nil, errors.New("verify: ca needs ca-file, since a public CA signs for anyone")
		}
		c.VerifyConnection = func(state tls.ConnectionState) error {
			return verifyChain(state.PeerCertificates, x509.VerifyOptions{Roots: authorities})
		}
	}
	return c, nil
}

// verifyChain does what crypto/tls does with a server's certificates, but with the
// caller's roots and name. The chain is never empty: a handshake fails earlier without one.
func verifyChain(chain []*x509.Certificate, options x509.VerifyOptions) error {
	options.Intermediates = x509.NewCertPool()
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// clientTLS is the tls section for Redis or its sentinels, under the key parent.
func (d *decoder) clientTLS(parent string, p **tls.Config) key {
	var t clientTLS
	keys := append(t.keys(d),
		d.scalar("server-name", text(&t.serverName)),
		d.scalar("verify", optional(&t.verify, oneOf(&t.verify, verifyFull, verifyCA, verifyNone))),
	)
	return d.then(d.section("tls", keys...), func() (err error) {
		if t.verify == verifyNone {
			d.warn(parent + ".tls.verify is none: " + unverified)
		}
		*p, err = t.config()
		return err
	})
}
