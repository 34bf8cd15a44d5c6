// Package topology says which node a command goes to. A single server is treated as a
// Cluster of one node, and so is the primary that sentinels name.
//
// The [Router] is a state machine over package wire. It is told what has been learnt of the
// servers, keeps a node for each, and publishes the result as an unchanging [Topology].
//
// It guarantees that a node's cache partitions are emptied whenever the node is seen to
// gain, lose or migrate a slot, because Redis sends no invalidation for that. It also
// guarantees that every connection to a primary is closed once the sentinels name another.
//
// Asking the sentinels or the Cluster, and deciding whom to believe, is left to package
// discovery. Sending a redirected command again is left to the session.
package topology
