package upstream

import (
	"cmp"
	"fmt"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// Promises 3 and 4 rest on invalidations that come in order with replies. Only Redis and Valkey
// are known to send them so. Any other server is only forwarded to, until the user opts in.

// Ordered reports whether the server's pushes are known to come in order with its replies.
func (n *Node) Ordered() bool { return n.server.met && !n.server.foreign && n.server.disorder == "" }

// identify takes in what a new connection has been told of its server.
func (n *Node) identify(hello, info resp.Reply) {
	s := &n.server
	if s.foreign || (s.product != "" && dialect.HelloField(hello, "server") == "") {
		return // this connection has learnt nothing more
	}
	product, known := dialect.Identify(hello, info)
	s.product = product
	// safeguard: foreign
	if !known {
		s.foreign = true
		n.indexAccounts()
		n.followTrust()
	}
}

// distrust takes a server that has called itself Redis for another, until a reload.
func (n *Node) distrust(reason string) {
	if n.Ordered() {
		n.server.disorder = reason
		n.followTrust()
	}
}

func (n *Node) trustAgain() {
	if n.server.disorder != "" {
		n.server.disorder = ""
		n.followTrust()
	}
}

// followTrust has the lines start anew, after a change in what Ordered says.
func (n *Node) followTrust() {
	for _, l := range n.lines {
		l.Cache.Server.Ordered = n.Ordered()
		l.Cache.Clear(status.CauseConfig)
		l.resurvey = n.env.Host.Now()
		if l.Open() {
			l.retune(l.resurvey)
		}
	}
}

// mayTrack reports whether any key may be cached by tracking on this server.
func (n *Node) mayTrack() bool {
	cache := &n.env.Config.Cache
	if !cache.AnyTracked() || n.server.noHello {
		return false
	}
	return n.Ordered() || cache.AnyOrder(config.OrderNone)
}

// trustNote says what is lost on a server that is not known to be Redis or Valkey, if anything.
func (n *Node) trustNote() string {
	cache, s := &n.env.Config.Cache, &n.server
	if n.Ordered() || cache.Mode == config.ModeBypass {
		return ""
	}
	what := fmt.Sprintf("the server (%q) is neither Redis nor Valkey, so the order of its invalidations is unverified", cmp.Or(s.product, "unnamed"))
	if !s.foreign {
		what = "the server does not behave as Redis does, since " + s.disorder
	}
	if cache.AnyTimed() || cache.AnyOrder(config.OrderNone) {
		return what + ": promise 4 (never behind) is not given, and hashes and strict reads are forwarded"
	}
	return what + ": nothing is cached until you set order: none or consistency: timed, which give up promise 4 (never behind)"
}

// hasFieldTTLs reports whether the server's version is one whose hash fields can expire.
func (s *server) hasFieldTTLs() bool {
	if s.product == "valkey" {
		return !s.olderThan(9, 0, 0)
	}
	return s.product == "redis" && !s.olderThan(7, 4, 0)
}
