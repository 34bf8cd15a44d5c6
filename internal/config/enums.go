package config

import "fmt"

// Mode says what the cache does with a read.
type Mode uint8

// The values of cache.mode. ModeInherit stands only in a Rule.
const (
	ModeInherit Mode = iota
	ModeCache
	ModeShadow
	ModeBypass
)

// String returns the mode as a config file has it.
func (m Mode) String() string { return nameOf(uint8(m), "inherit", "cache", "shadow", "bypass") }

// Consistency says what a hit waits for.
type Consistency uint8

// The values of cache.consistency. ConsistencyInherit stands only in a Rule.
const (
	ConsistencyInherit Consistency = iota
	Tracked
	Strict
	Timed
)

// String returns the consistency as a config file has it.
func (c Consistency) String() string {
	return nameOf(uint8(c), "inherit", "tracked", "strict", "timed")
}

// Order says which later reads must be at least as new as a reply that a client has had about a key.
type Order uint8

// The values of cache.order, from the safest on. OrderInherit stands only in a Rule.
const (
	OrderInherit Order = iota
	OrderAll           // the reads of every node
	OrderNode          // the reads of the node that replied
	OrderNone          // none, but a write is still seen
)

// String returns the order as a config file has it.
func (o Order) String() string { return nameOf(uint8(o), "inherit", "all", "node", "none") }

// Safer returns the one of two orders that covers more.
func (o Order) Safer(other Order) Order { return min(o, other) }

// CoversNode reports whether a reply orders the reads of its own node.
func (o Order) CoversNode() bool { return o != OrderNone }

// CoversCluster reports whether a reply orders the reads of the other nodes too.
func (o Order) CoversCluster() bool { return o < OrderNode }

// nameOf returns the name of an enum's value, or its number if a Go program has made one up.
func nameOf(n uint8, names ...string) string {
	if int(n) >= len(names) {
		return fmt.Sprint(n)
	}
	return names[n]
}
