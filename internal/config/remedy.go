package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
)

// ErrNoHandshake is for a dialer to wrap around a TLS handshake that timed out or
// was cut off after the connection was made. A plain Redis port usually answers
// with silence, which nobody else can tell from a slow dial.
var ErrNoHandshake = errors.New("the server did not answer the TLS handshake")

// underTLS says where the keys that a remedy names belong.
const underTLS = " under upstream.tls (for a sentinel, upstream.sentinel.tls)"

// TLSRemedy says which setting mends a failure of TLS towards Redis or a sentinel.
// It is empty for any other error. A refused client certificate may show only in
// the first read after the handshake, so ask about that error too.
func TLSRemedy(err error) string {
	var (
		name    x509.HostnameError
		invalid x509.CertificateInvalidError
		remote  *net.OpError
	)
	switch {
	case errors.As(err, &name) && len(name.Certificate.DNSNames) > 0:
		return "the server's certificate is for another name: set server-name to that name, " +
			"or verify: ca with ca-file," + underTLS
	case errors.As(err, &name):
		return "the server's certificate does not name this host: set verify: ca with ca-file" + underTLS
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return "the server's certificate has expired or is not yet valid: " +
			"renew it or set this machine's clock; until then only verify: none" + underTLS + " connects"
	case errors.As(err, new(x509.UnknownAuthorityError)), errors.As(err, new(x509.SystemRootsError)):
		return "the server's certificate comes from an unknown authority: " +
			"put its CA, or the certificate itself if it is self-signed, in ca-file" + underTLS
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the server's certificate is not fit for a server: have it issued again; " +
			"until then only verify: none" + underTLS + " connects"
	case errors.As(err, new(tls.RecordHeaderError)), errors.Is(err, ErrNoHandshake):
		return "the port does not seem to speak TLS: name the TLS port, " +
			"or use redis:// in upstream.url and leave the tls section out"
	case errors.As(err, &remote) && remote.Op == "remote error":
		return alertRemedy(remote.Err)
	}
	return ""
}

// alertRemedy is the remedy for an alert that the server has sent. It goes by the text,
// since crypto/tls does not export the type of an alert that it receives.
func alertRemedy(alert error) string {
	switch alert.Error() {
	case "tls: certificate required", "tls: handshake failure":
		return "the server may want a client certificate: " +
			"set cert-file and key-file, from a CA that it trusts," + underTLS
	case "tls: unknown certificate authority", "tls: bad certificate", "tls: expired certificate",
		"tls: revoked certificate", "tls: unsupported certificate", "tls: unknown certificate":
		return "the server refused the client certificate: " +
			"name one that it trusts in cert-file and key-file" + underTLS
	case "tls: unrecognized name":
		return "the server does not know the name that was asked for: set server-name" + underTLS
	case "tls: protocol version not supported":
		return "the server offers neither TLS 1.2 nor 1.3: allow one in its tls-protocols"
	}
	return ""
}
