package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certificate is self-signed, and so its own CA. It serves for 127.0.0.1, as a
// server's and as a client's.
type Certificate struct {
	CertFile, KeyFile string
	// Client trusts the certificate and presents it.
	Client *tls.Config
}

// NewCertificate writes cert.pem and key.pem into a directory. Any host names take the
// place of 127.0.0.1.
func NewCertificate(t T, dir string, hosts ...string) Certificate {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatalf("cannot make a certificate: %v", err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: rand.Text()},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	if len(hosts) > 0 {
		template.IPAddresses = nil
		template.DNSNames = hosts
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	c := Certificate{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	must(errors.Join(os.WriteFile(c.CertFile, certPEM, 0o600), os.WriteFile(c.KeyFile, keyPEM, 0o600)))
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	must(err)
	c.Client = &tls.Config{
		Certificates: []tls.Certificate{pair},
		RootCAs:      x509.NewCertPool(),
		MinVersion:   tls.VersionTLS12,
	}
	c.Client.RootCAs.AppendCertsFromPEM(certPEM)
	return c
}
