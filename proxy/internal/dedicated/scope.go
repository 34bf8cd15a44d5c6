package dedicated

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/proxy/internal/request"
)

// Most state in Redis may change what any command does, so all of its client's commands follow it
// on the dedicated connection. Two kinds are known to leave a read alone: a subscription in RESP3,
// and Valkey's CLIENT CAPA redirect while the server is a primary. This file says which commands
// a connection still has to carry. The others go as those of a client without state do.

// overlapsFor is how long a client is taken not to wait for its replies, once a request has had to wait for one.
const overlapsFor = time.Second

// takeOverFor is how long a connection carries everything, once its client has found no other way to Redis.
const takeOverFor = 10 * time.Second

// Scope is which of its client's commands a connection has to carry. Each includes those before it.
type Scope uint8

const (
	noCommands Scope = iota
	// allButDataAndSenders is for a subscriber that does not wait for its replies. A PUBLISH or a script
	// goes with its reads and writes, since each change of connection would cost all behind it a trip.
	allButDataAndSenders
	// allButData is for a subscriber. The plain reads and writes of keys are left out. What the
	// client publishes itself keeps its place among the replies, and PING follows all earlier messages.
	allButData
	// allButReads is for a client that may be notified of its own writes, or have them redirected.
	allButReads
	allCommands
)

// Covers reports whether a request has to go on the connection.
func (c Scope) Covers(req *request.Request) bool {
	switch {
	case c == noCommands:
		return false
	case c == allCommands:
		return true
	case req.Tx != nil:
		return slices.ContainsFunc(req.Tx.Commands, c.coversCommand)
	case req.IsBareMulti():
		return false // it may yet become a whole transaction
	}
	return c.coversCommand(req.Command)
}

func (c Scope) coversCommand(cmd request.Command) bool {
	isSender := cmd.Spec.Flags&command.Script != 0 || (cmd.Spec.Stateless && cmd.Spec.Route == command.Write)
	switch {
	case isSender:
		return c != allButDataAndSenders
	case cmd.Spec.Stateless:
		return true
	case cmd.Spec.Route == command.Write:
		return c == allButReads
	}
	return !cmd.IsRead()
}

func (c *Conn) scope(now time.Duration) Scope {
	switch {
	case !c.holdsState():
		return noCommands
	case c.redis.states != 0 || c.isModal() || c.life != open:
		return allCommands
	case now < c.takenOverUntil:
		return allCommands
	case c.redirects && !c.Node().IsPrimary(now):
		return allCommands // a replica redirects reads too
	case c.redirects || c.redis.hearsKeyspace:
		return allButReads
	case c.set.queue.UsesShared() || now < c.set.overlapsUntil:
		return allButDataAndSenders
	}
	return allButData
}

// Scope returns that of the client's connection to a single server. On a Cluster each command goes
// by its slot, and only Pinned says otherwise.
func (s *Set) Scope() Scope {
	if s.IsEmpty() || s.queue.Topology.IsCluster() {
		return noCommands
	}
	return s.conns[0].scope(s.backend.Now)
}

// CarriesReads reports whether any connection's state may bear on the client's reads. It changes nothing.
func (s *Set) CarriesReads(now time.Duration) bool {
	return s.Find(func(conn *Conn) bool { return conn.scope(now) == allCommands }) != nil
}

// TakeOver is for a client that cannot log in anew, or cannot have a shared connection. If it has one
// with state, that carries everything for a while, as it would directly. It reports whether this is new.
func (s *Set) TakeOver() bool {
	scope := s.Scope()
	if scope == noCommands || scope == allCommands {
		return false
	}
	s.conns[0].takenOverUntil = s.backend.Now + takeOverFor
	return true
}
