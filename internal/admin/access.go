package admin

import (
	"bufio"
	"context"
	"crypto/tls"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// access says whether a caller may see key names, and if not, why. A caller who may not
// sees key patterns in their place.
type access uint8

const (
	accessRemote   access = iota // the caller is not on loopback, or came through an HTTP proxy
	accessNotAdmin               // a Redis client with no login is not an admin
	accessUnknown                // the proxy could not say whether such a client is an admin
	accessGranted                // the caller may see key names
)

// explanation tells a caller who may not see names why not, and how to.
func (a access) explanation() string {
	const token = "set admin.token and log in with it"
	switch a {
	case accessGranted:
		return ""
	case accessNotAdmin:
		return "A Redis client with no login is not an admin of this proxy. For access, " + token + "."
	case accessUnknown:
		return "The proxy cannot tell just now whether a Redis client with no login is an admin. " +
			"For access at all times, " + token + "."
	default:
		return "This request did not come straight from the proxy's own host. For access, " + token +
			". Loopback is enough while a Redis client with no login is an admin."
	}
}

// askTimeout bounds the wait for the proxy to say whether a client with no login is an admin.
const askTimeout = time.Second

// answerLifetime is how long each answer of the proxy is believed, from when it was asked.
var answerLifetime = map[access]time.Duration{
	accessGranted:  time.Second,
	accessUnknown:  5 * time.Second,
	accessNotAdmin: time.Minute, // each refusal may be an entry in Redis's ACL LOG
}

// proxyHeaders show that a peer on loopback speaks for someone else.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// gate decides who may see key names. Without a token, that is one who could have them
// anyway, by connecting to the proxy's Redis port from this host with no login.
type gate struct {
	source   Source
	hasToken bool // then requireToken has turned away every caller without it
	now      func() time.Time

	mu     sync.Mutex // guards all below, and is held while asking, so that callers share one question
	answer access     // what the proxy last said
	until  time.Time  // when that answer expires
}

// accessOf may put a question to the proxy, so only routes that show names call it.
func (g *gate) accessOf(r *http.Request) access {
	switch {
	case g.hasToken:
		return accessGranted
	case !isFromLoopback(r):
		return accessRemote
	case demandsCertificates(g.source.Config().TLS):
		return accessNotAdmin // a client in this process needs no certificate, so asking would prove nothing
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.now()
	if !now.Before(g.until) {
		g.answer = g.ask()
		g.until = now.Add(answerLifetime[g.answer])
	}
	return g.answer
}

// ask tries an admin's command as a client with no login. The proxy answers that command
// itself, so it counts as no round trip.
func (g *gate) ask() access {
	if g.source.Status().Clients >= g.source.Config().Limits.MaxClients {
		return accessUnknown // it would count as a rejected client
	}
	reply, err := g.tryHotKeys()
	switch {
	case err != nil:
		return accessUnknown
	case strings.HasPrefix(reply, "*"):
		return accessGranted
	case strings.HasPrefix(reply, "-NOAUTH"), strings.HasPrefix(reply, "-NOPERM"):
		return accessNotAdmin
	}
	return accessUnknown
}

// tryHotKeys returns the first line of the reply.
func (g *gate) tryHotKeys() (string, error) {
	deadline := time.Now().Add(askTimeout)
	// It is not the request's context, since the answer serves other callers too.
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	conn, err := g.source.DialContext(ctx, "", "")
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	err = conn.SetDeadline(deadline)
	if err != nil {
		return "", err
	}
	_, err = conn.Write(resp.Command("NEARSIDE", "HOTKEYS", "1"))
	if err != nil {
		return "", err
	}
	return bufio.NewReader(conn).ReadString('\n')
}

// requireNames refuses a caller who may not see key names.
func (g *gate) requireNames(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		caller := g.accessOf(r)
		if caller != accessGranted {
			http.Error(w, "This route can show secrets. "+caller.explanation(), http.StatusForbidden)
			return
		}
		next(w, r)
	}
}

// isFromLoopback goes by the TCP peer. A header can only count against a request.
func isFromLoopback(r *http.Request) bool {
	for _, header := range proxyHeaders {
		if len(r.Header.Values(header)) > 0 {
			return false
		}
	}
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().IsLoopback()
}

func demandsCertificates(listener *tls.Config) bool {
	return listener != nil && listener.ClientAuth != tls.NoClientCert
}
