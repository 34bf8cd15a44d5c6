package coherence

import "time"

// Grants is what a Redis user may do, as far as caching depends on it. All the partitions of
// one user on one node share it, and the caller keeps it up to date.
type Grants struct {
	// Until is when the latest ACL GETUSER for the user stops counting. It is zero if none has
	// ever worked, and then only samples show an outside change of the ACL.
	Until time.Duration
	// Failed says that Redis refuses ACL GETUSER, although that has worked before.
	Failed bool

	// One command's reply is derived from another's only if the user may run both on all its
	// keys (promise 7). Gets says so of GET and MGET, and TTL of the TTL command.
	Gets bool
	TTL  bool

	// NoFills says that the user may not send what every fill needs, such as PTTL.
	NoFills bool
	// NoHashes says that it may not send what the fill of a hash needs: HPTTL and HKEYS.
	NoHashes bool
}

// Polled reports whether ACL GETUSER has ever worked for the user.
func (g *Grants) Polled() bool { return g.Until != 0 }

// areCurrent reports whether the user's access has been checked recently enough for a hit.
func (g *Grants) areCurrent(now time.Duration) bool {
	switch {
	case !g.Polled():
		return true // samples do the checking
	// safeguard: grants-failed
	case g.Failed:
		return false
	// safeguard: grants-life
	case now >= g.Until:
		return false
	}
	return true
}
