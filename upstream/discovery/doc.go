// Package discovery finds the primaries: the one that a group of sentinels names, or those
// of a Cluster.
//
// A [SentinelWatcher] or a [ClusterWatcher] polls the servers, decides which replies to
// believe, and reports the outcome to a callback. Both are state machines over package wire:
// they never block, and every method is called from inside a callback of the host. They have
// connections of their own, so a poll never waits for a client's command. The rules by
// which they decide are pure, and are in ranking.go and merge.go.
//
// The package guarantees that a server has at most one poll outstanding, that a slow server
// does not hold up the others, that nothing is reported after Stop, and that no error quotes
// a password. Addresses are reported as they are announced, before upstream.address-map.
//
// What a change means for connections and for the cache is left to package topology.
package discovery
