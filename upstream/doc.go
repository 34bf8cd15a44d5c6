// Package upstream keeps the connections to Redis, as state machines over package wire.
//
// A [Node] is one server. It has a [UserPool] for each Redis user, and that reaches the server in two ways:
//
//   - A [SharedConn] for each database carries the ordinary commands of all the user's clients, and
//     brings the invalidations for what they have read.
//   - Pooled connections carry logins, handshakes and the proxy's own questions, one batch at a time.
//     A [DedicatedConn] is one of them on loan to a client.
//
// Every connection is had by a connection request, whose set-up is in setup.go.
//
// The package guarantees that a shared connection's replies and invalidations are applied in wire order,
// and only once it is known to be in step; that all of a node's connections reach one process; and that
// no client's request is sent twice. What to send where is left to the sessions, and what may be a hit
// to package coherence. It starts no goroutine and reads no clock but its host's.
//
// The parts that can stand alone are beneath it:
//
//	redisconn   one connection, and a pool of them
//	pipeline    a shared connection's batches, and the reading of their replies
//	room        turns for the bulk traffic on a shared connection
//	ordering    keeping hits from being older than the replies of other connections
//	identity    which process and what kind of server an address leads to
//	capability  what a user may do there
//	monitor     outages, dead connections, and changes that Redis does not announce
//
// Packages topology and discovery decide which nodes there are.
package upstream
