// Package readahead decides which reads to send to Redis before any client asks for them. It has one
// rule: a read that has usually followed an event is sent with that event.
//
//	event                        the reads that may follow it
//	a client writes a key        those that clients send for keys of its pattern           learner.go
//	a key is invalidated         the same
//	an entry nears max-age       the same
//	a read misses                those of keys with the same id, as meta:37 after post:37  related.go
//	                             those that followed the last time that it missed          history.go
//	the cache has been lost      those that hit most often before                          hottest.go
//
// At each event the learner makes a *guess* for each such read, and notes whether a client goes on to
// ask for it (guess.go). The outcomes are added up by key pattern, so they serve keys that have never
// been seen. Guesses are only watched until their pattern has proved itself, and from then on they are
// fetched (score.go), all within the same budgets (budget.go).
//
// No promise depends on this package, since whatever it proposes is sent as an ordinary fill. It is
// pure, and its memory is bounded. Sending is left to the caller, who also passes the time.
// [Learner.Awaits] may run beside itself; the caller must run everything else alone.
package readahead
