package capability

import (
	"bytes"
	"fmt"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/redisconn"
)

// The capability probe is one batch that tries each command which the proxy sends on a shared
// connection of its own accord, and turns tracking on or off. It opens the connection, and is repeated
// when something has changed.

// ProbeKey is read, and never written, to see how Redis answers a command.
const ProbeKey = "nearside:probe"

// The places of the probe's requests.
const (
	askPing = iota
	askPTTL
	askTouch
	askTime
	askHPTTL
	askHKEYS
	askHEXPIRE
	askExists
	askEpoch
	askTracking // after the reads, so that Redis does not track ProbeKey
	askMulti
	askExec
	askCount
)

const withoutTransactions = "transactions go to Redis on dedicated connections"

var probed = [askCount]struct {
	request []string
	grant   string
	without string // what is lost without the grant; empty if that is not worth a note
}{
	askPing:  {[]string{"PING"}, "+ping", "nothing is cached"},
	askPTTL:  {[]string{"PTTL", ProbeKey}, "+pttl", "nothing is cached"},
	askTouch: {[]string{"TOUCH", ProbeKey}, "+touch", "Redis may evict the keys that are hot in the cache"},
	askTime:  {[]string{"TIME"}, "+time", "hits pause after a write on another connection"},
	askHPTTL: {[]string{"HPTTL", ProbeKey, "FIELDS", "1", "f"}, "+hpttl", "hashes are not cached"},
	askHKEYS: {[]string{"HKEYS", ProbeKey}, "+hkeys", "hashes are not cached"},
	// With no arguments, HEXPIRE only shows whether the server has it.
	askHEXPIRE: {request: []string{"HEXPIRE"}},
	// EXISTS only saves Redis some work.
	askExists: {request: []string{"EXISTS", ProbeKey}},
	askEpoch: {
		[]string{"CLUSTER", "INFO"}, "+cluster|info",
		"a key can be stale for a moment after its slot has been migrated atomically",
	},
	askTracking: {[]string{"CLIENT", "TRACKING", "ON"}, "+client|tracking", "nothing is cached by tracking"},
	askMulti:    {[]string{"MULTI"}, "+multi", withoutTransactions},
	askExec:     {[]string{"EXEC"}, "+exec", withoutTransactions},
}

// TrackingChange is what a probe does to its connection's tracking.
type TrackingChange uint8

// The changes.
const (
	LeaveTrackingOff TrackingChange = iota
	TurnTrackingOn
	TurnTrackingOff
)

// Probe returns the requests of a capability probe. PING takes the place of each one that is not needed,
// so that every reply has a fixed place.
func Probe(server *identity.Server, user *User, change TrackingChange) redisconn.Batch {
	var batch redisconn.Batch
	for place, command := range probed {
		switch {
		case place == askTracking && change == TurnTrackingOff:
			batch.Add("CLIENT", "TRACKING", "OFF")
		case isNeeded(place, server, user, change):
			batch.Add(command.request...)
		default:
			batch.Add("PING")
		}
	}
	return batch
}

func isNeeded(place int, server *identity.Server, user *User, change TrackingChange) bool {
	switch place {
	case askTracking:
		return change == TurnTrackingOn
	case askMulti, askExec:
		return !user.StuckInMulti
	case askHEXPIRE:
		return !server.HasFieldTTLs() // its version tells already
	case askEpoch:
		return server.MigratesAtomically()
	}
	return true
}

// Replies are those to a Probe.
type Replies []resp.Reply

// Unsettled reports whether the server was in a passing state, so that the replies show no grants.
func (r Replies) Unsettled() bool { return r[askPing].HasCode("BUSY") || r[askPing].HasCode("LOADING") }

// LeftInMulti reports whether the probe has left its connection inside a transaction.
func (r Replies) LeftInMulti() bool { return !r[askMulti].IsError() && redisconn.IsLasting(r[askExec]) }

// FieldTTLs reports whether the server's hash fields can expire.
func (r Replies) FieldTTLs() bool {
	// safeguard: field-ttls
	return !redisconn.IsUnknownCommand(r[askHPTTL]) || !redisconn.IsUnknownCommand(r[askHEXPIRE])
}

// Tracking returns the reply to the TrackingChange.
func (r Replies) Tracking() resp.Reply { return r[askTracking] }

// TrackingWorthRetrying reports whether the server has refused tracking, but not by its ACL.
func (r Replies) TrackingWorthRetrying() bool {
	return RefusesCommand(r[askTracking]) && !r[askTracking].HasCode("NOPERM")
}

// ClusterInfo returns the reply to CLUSTER INFO, or to the PING in its place.
func (r Replies) ClusterInfo() resp.Reply { return r[askEpoch] }

// RefusesCommand reports whether a reply refuses the command itself, rather than its key.
func RefusesCommand(reply resp.Reply) bool {
	return reply.HasCode("ERR") || (reply.HasCode("NOPERM") && bytes.Contains(reply, []byte("to run the")))
}

// Learn records in user and in grants what replies show that are not Unsettled.
// The user's name is for the notes.
func (r Replies) Learn(server *identity.Server, name string, user *User, grants *coherence.Grants) {
	lacks := r.lacking(server, user)
	user.NoPing = lacks[askPing]
	user.NoTouch = lacks[askTouch]
	user.NoTime = lacks[askTime]
	user.Exists = abilityIf(!lacks[askExists])
	user.Transactions = abilityIf(!lacks[askMulti] && !lacks[askExec])
	grants.NoFills = lacks[askPing] || lacks[askPTTL]
	grants.NoHashes = lacks[askHPTTL] || lacks[askHKEYS]

	user.Notes = nil
	for place, command := range probed {
		if lacks[place] && command.without != "" {
			note := fmt.Sprintf("%s for user %q, who needs the grant %s: %s",
				command.without, name, command.grant, r[place].Text())
			user.Notes = append(user.Notes, note)
		}
	}
}

// lacking returns, by place, which commands the proxy needs and the user cannot run.
func (r Replies) lacking(server *identity.Server, user *User) (lacks [askCount]bool) {
	for place, reply := range r {
		lacks[place] = RefusesCommand(reply)
	}
	if !r.FieldTTLs() { // then hashes are cached without these two
		lacks[askHPTTL] = false
		lacks[askHKEYS] = false
	}
	if !server.MigratesAtomically() { // then it was only a PING
		lacks[askEpoch] = false
	}
	// Without MULTI, an error from EXEC says nothing of its own grant.
	lacks[askExec] = user.StuckInMulti || (r[askExec].IsError() && !lacks[askMulti])
	return lacks
}
