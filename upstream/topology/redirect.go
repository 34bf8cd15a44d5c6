package topology

import (
	"bytes"
	"net"
	"strings"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
)

// Redirect is a Cluster node's reply that a command has to be sent elsewhere, or later.
type Redirect struct {
	Kind RedirectKind

	// These are set for Ask and Moved.
	slot     int
	endpoint string // host:port as Redis writes it: the host may be unknown, and IPv6 has no brackets
}

// RedirectKind is the error code of a redirect.
type RedirectKind uint8

// The kinds of redirect.
const (
	TryAgain RedirectKind = iota // a migration has split the keys: retry here after a pause
	Ask                          // the keys have migrated: send this one command there
	Moved                        // the slot has a new owner
)

// ParseRedirect reports whether a reply redirects a command whose keys are in the given slot.
func ParseRedirect(reply resp.Reply, slot int) (Redirect, bool) {
	switch {
	case len(reply) == 0 || reply[0] != resp.Error:
		return Redirect{}, false
	case reply.HasCode("MOVED"):
		return parseDestination(Moved, reply, slot)
	case reply.HasCode("ASK"):
		return parseDestination(Ask, reply, slot)
	}
	return Redirect{Kind: TryAgain}, bytes.HasPrefix(reply, []byte("-TRYAGAIN Multiple keys"))
}

// parseDestination reads a reply such as "MOVED 3999 10.0.0.2:6379".
func parseDestination(kind RedirectKind, reply resp.Reply, commandSlot int) (Redirect, bool) {
	words := bytes.Fields(reply.Text())
	if len(words) != 3 {
		return Redirect{}, false
	}
	slot, isNumber := resp.ParseInt(words[1])
	if !isNumber || slot < 0 || slot >= hashslot.Count {
		return Redirect{}, false
	}
	if commandSlot != hashslot.None && commandSlot != int(slot) {
		return Redirect{}, false // Redis would name the command's own slot
	}
	return Redirect{Kind: kind, slot: int(slot), endpoint: string(words[2])}, true
}

// address returns the host:port that the redirect names, or "" if it names none. A redirect
// without a host means the host of the node that has sent it.
func (r Redirect) address(sender string) string {
	colon := strings.LastIndexByte(r.endpoint, ':')
	if colon < 0 {
		return ""
	}
	host := r.endpoint[:colon]
	port := r.endpoint[colon+1:]
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(sender)
	}
	return net.JoinHostPort(host, port)
}
