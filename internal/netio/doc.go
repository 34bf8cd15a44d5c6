// Package netio drives the state machines of internal/wire with real sockets, and with pipes
// for clients in the same process. It keeps that package's contract. It knows nothing of what
// the bytes mean, and leaves it to the handlers to bound what they queue.
//
// # Who owns what
//
// A connection has two halves, and neither has a lock.
//
//   - The conn is what a handler has. It belongs to the callbacks, which run one at a time
//     under Driver.mu. Its methods only record what the handler wants.
//   - The endpoint has the socket and the bytes that wait for it. It belongs to one loop for
//     life, and only that loop sends, watches, shuts or closes.
//
// When a callback ends, each conn that it changed mails an update to its endpoint's loop:
//
//	socket → loop reads → AnswerHits or Receive → conn → update → loop's mailbox → endpoint → socket
//
// A loop that is busy reads its mail before it stops. One that is idle is not woken: the
// goroutine that mailed the update runs it. So a forwarded request costs no wake-up, whichever
// loops its client and its connection to Redis are on. loop.go has the rules, and state.go
// the states of both halves.
//
// There are two exceptions. Priority connections are read inside callbacks, and priority.go says
// why. And Detach and Acknowledged have to answer at once, so they use the descriptor from a
// callback, without moving a byte. Both are safe because a loop closes a descriptor only after
// a callback has closed or aborted the conn.
//
// # Hits
//
// AnswerHits runs under the shared side of Driver.mu, at which cores do not meet (stripedlock.go).
// All that it reads of what clients share, the cache included, changes only in callbacks. So it
// needs no other lock, and finds things just as one callback has left them. It follows that a hit
// is never served:
//
//   - past an invalidation that has been read. The callback that reads one also applies it, and
//     a hit that asked the kernel in between waits for that callback (priority.go).
//   - past a write whose reply a client may have seen. A reply is mailed as a callback ends, and
//     by then the write's invalidations have been applied.
//   - past the lease or a deadline. AnswerHits reads the clock once it has the lock, however long
//     it has waited for that.
//
// A forward keeps hits out only while its callbacks run, which is about a microsecond each, and
// hits spin through that rather than sleep. Its sends are made outside the lock, and hold up no hit
// unless a packet arrives during one.
//
// # Transports
//
// An endpoint moves its bytes through one of three transports.
//
//   - An epollSocket is a plain socket on Linux. There is one epoll loop for each core, and
//     each owns many sockets.
//   - A netSocket is a net.Conn. It serves TLS, other systems, and everything under
//     NEARSIDE_DRIVER=goroutines. It has a loop to itself, and goroutines that make the calls
//     which wait for the peer.
//   - A pipe also has a loop to itself, which the client's own goroutines run.
//
// # Locks
//
// No goroutine waits for Driver.mu or for the network while it runs a loop, and none runs a loop
// while it holds Driver.mu or runs another. Every other mutex is held for a few statements or
// for a system call that does not block, and neither Driver.mu nor a loop is taken under one.
package netio
