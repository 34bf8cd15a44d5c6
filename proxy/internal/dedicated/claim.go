package dedicated

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// Most state in Redis may change what any command does, so all of its client's commands follow it
// on the dedicated connection. Two kinds are known to leave a read alone: a subscription in RESP3,
// and Valkey's CLIENT CAPA redirect while the server is a primary. This file says which commands
// a connection still claims. The others go as those of a client without state do.

const (
	// takeOverFor is how long a connection claims everything, once its client has found no other way to Redis.
	takeOverFor = 10 * time.Second
	// roleWantedFor is how long after a client's last request its server's role is still checked.
	roleWantedFor = 10 * time.Second
)

// Claim is which of its client's commands a connection has to carry. Each includes those before it.
type Claim uint8

const (
	claimsNothing Claim = iota
	// claimsSenders is for a subscriber. It has all but the plain reads and writes of keys. So what the
	// client publishes itself keeps its place among the replies, and PING follows all earlier messages.
	claimsSenders
	// claimsWrites is for a client that may be notified of its own writes, or have them redirected.
	claimsWrites
	claimsAll
)

// Covers reports whether a request has to go on the connection.
func (c Claim) Covers(req *request.Request) bool {
	switch {
	case c == claimsNothing:
		return false
	case c == claimsAll:
		return true
	case req.Tx != nil:
		return slices.ContainsFunc(req.Tx.Commands, c.coversCommand)
	case req.IsBareMulti():
		return false // it may yet become a whole transaction
	}
	return c.coversCommand(req.Command)
}

func (c Claim) coversCommand(cmd request.Command) bool {
	switch {
	case cmd.Spec.Stateless || cmd.Spec.Flags&command.Script != 0:
		return true
	case cmd.Spec.Route == command.Write:
		return c == claimsWrites
	}
	return !cmd.IsRead()
}

func (c *Conn) claim(now time.Duration) Claim {
	switch {
	case !c.holdsState():
		return claimsNothing
	case c.redis.states != 0 || c.isModal() || c.life != open:
		return claimsAll
	case now < c.takenOverUntil:
		return claimsAll
	case c.redirects && !c.Node().IsPrimary(now):
		return claimsAll // a replica redirects reads too
	case c.redirects || c.redis.hearsKeyspace:
		return claimsWrites
	}
	return claimsSenders
}

// Claim returns that of the client's connection to a single server. On a Cluster each command goes
// by its slot, and only Pinned says otherwise.
func (s *Set) Claim() Claim {
	if s.IsEmpty() || s.queue.Topology.IsCluster() {
		return claimsNothing
	}
	return s.conns[0].claim(s.backend.Now)
}

// ClaimsReads reports whether any connection's state may bear on the client's reads. It changes nothing.
func (s *Set) ClaimsReads(now time.Duration) bool {
	return s.Find(func(conn *Conn) bool { return conn.claim(now) == claimsAll }) != nil
}

// TakeOver is for a client that cannot log in anew, or cannot have a shared connection. If it has one
// with state, that carries everything for a while, as it would directly. It reports whether this is new.
func (s *Set) TakeOver() bool {
	claim := s.Claim()
	if claim == claimsNothing || claim == claimsAll {
		return false
	}
	s.conns[0].takenOverUntil = s.backend.Now + takeOverFor
	return true
}

// NoteActive notes that the client has had hits which did not pass through its queue. It changes
// nothing that clients share.
func (s *Set) NoteActive(now time.Duration) { s.active = now }

// followCapabilities follows a CLIENT CAPA that Redis has accepted, or may have.
func (c *Conn) followCapabilities(args [][]byte) {
	switch {
	case !AsksOnlyForRedirects(args):
		c.redis.set(sticky, true) // nothing is known of what another capability does
	case !c.Node().InCluster(): // where it changes nothing
		c.redirects = true
	}
}

// AsksOnlyForRedirects reports whether a CLIENT CAPA names no other capability than redirect.
func AsksOnlyForRedirects(args [][]byte) bool {
	isOther := func(arg []byte) bool { return !upstream.Is(arg, "redirect") }
	return !slices.ContainsFunc(args[2:], isOther)
}
