// Package capability finds out what a server offers and what its ACL lets one user do, by trying the
// commands that the proxy would send of its own accord.
//
// It guarantees that a probe changes no data, and that a passing state such as BUSY settles nothing.
// Choosing the connection, and deciding when to probe again, are left to package upstream. That never
// repeats on a timer what the ACL has refused, since each refusal is an entry in Redis's ACL LOG.
package capability

import "github.com/nearside/nearside/upstream/redisconn"

// Ability is whether a user can do something.
type Ability uint8

// The abilities.
const (
	Untried Ability = iota
	Able
	Unable
)

func abilityIf(can bool) Ability {
	if can {
		return Able
	}
	return Unable
}

// Known returns whether the user can, and whether that has been found out.
func (a Ability) Known() (can, known bool) { return a == Able, a != Untried }

// Ask sends a batch as the user who is being probed, and waits for as long as Redis takes.
type Ask func(batch redisconn.Batch, done func(redisconn.Answer))

// User is what has been found out about one user of one server. The zero User has not been probed.
type User struct {
	// These are settled by the probe that opens a shared connection.
	Transactions Ability  // MULTI and EXEC
	Exists       Ability  // EXISTS
	Notes        []string // what is lost for want of a grant, for the operator

	// Each of these commands is sent until Redis is seen to refuse it.
	NoPing  bool
	NoTouch bool
	NoTime  bool
	NoInfo  bool

	// StuckInMulti says that the server takes MULTI and does not know EXEC, so neither is tried again.
	StuckInMulti bool

	// These are probed when a client first needs them.
	Scripts Scripts
	Unblock Unblock
	Keys    Keys
}

// Forget drops the answers that a change of the ACL may have voided, and that no new Probe would renew.
func (u *User) Forget() {
	u.NoInfo = false
	u.Unblock.ability = Untried
	u.Keys.scope = UnknownScope
}
