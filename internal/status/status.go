// Package status is the vocabulary in which the proxy reports on itself, to
// NEARSIDE INFO, the metrics and the status page. It holds no state of its own.
package status

import "time"

// Snapshot is the proxy at one moment. Counters run from the start of the
// process.
type Snapshot struct {
	Uptime   time.Duration
	Ready    bool   // Redis is reachable and the proxy is not shutting down
	Topology string // "standalone", "sentinel", "cluster", or "unknown" before first contact
	// Degraded says why some line forwards without caching; empty if none does.
	Degraded string

	Hits          uint64 // reads answered from the cache
	Misses        uint64 // cacheable reads that Redis answered, shadow hits apart
	ShadowHits    uint64 // reads that shadow mode would have answered
	SelfChecks    uint64 // hits compared with Redis in the background
	Mismatches    uint64 // comparisons in which the cache differed from Redis
	Writes        uint64 // commands sent on a line that may change data
	Invalidations uint64 // keys that Redis announced as changed
	Uncached      [Reasons]uint64
	Flushes       [Causes]uint64

	CachedKeys  int64
	UsedMemory  int64
	MaxMemory   int64
	EvictedKeys uint64
	ExpiredKeys uint64
	RefusedKeys uint64 // replies not kept because the policy could free no room

	Clients         int
	RejectedClients uint64 // turned away by max-clients or protected mode
	DroppedClients  uint64 // closed for a limit, a lost write, lost state or a panic

	Nodes   []Node
	Latency Histogram // round trips on the lines, sampled
}

// Node is one Redis server that the proxy talks to.
type Node struct {
	Address  string
	Up       bool
	Error    string // why it is down
	Lines    int
	Privates int
	Spares   int           // pooled connections for handshakes and housekeeping
	LeaseAge time.Duration // of the oldest lease among its caching lines
}

// Reason is why a read was not answered from the cache or not kept in it.
type Reason uint8

// The reasons, and their number.
const (
	ReasonCommand    Reason = iota // the command is never cached
	ReasonRule                     // a rule excludes the key
	ReasonBypass                   // the mode is bypass
	ReasonPrivate                  // the client was on a private connection
	ReasonNoTracking               // Redis refuses what caching needs
	ReasonTooLarge                 // the reply exceeds max-reply-size
	ReasonError                    // Redis answered with an error
	ReasonChanged                  // the key changed or expired during the fill
	ReasonChurn                    // the key keeps changing before it is read again
	Reasons
)

func (r Reason) String() string {
	return [Reasons]string{"command", "rule", "bypass", "private", "no_tracking", "too_large", "error", "changed", "churn"}[r]
}

// Cause is why a line's part of the cache was emptied.
type Cause uint8

// The causes, and their number.
const (
	CauseUpstream   Cause = iota // FLUSHDB, FLUSHALL or a full resync
	CauseDisconnect              // the line closed
	CauseSwapDB
	CauseACL
	CauseTopology // a slot moved
	CauseConfig   // settings changed under which entries were stored
	CauseCommand  // NEARSIDE FLUSH
	Causes
)

func (c Cause) String() string {
	return [Causes]string{"upstream", "disconnect", "swapdb", "acl", "topology", "config", "command"}[c]
}
