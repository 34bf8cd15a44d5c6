package capability

import (
	"slices"
	"strconv"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/waitlist"
	"github.com/nearside/nearside/upstream/redisconn"
)

// Unblocker says whose credentials CLIENT UNBLOCK is sent with.
type Unblocker uint8

// The choices.
const (
	ByUser  Unblocker = iota // those of the user who is blocked
	ByProxy                  // those under upstream
)

// Unblock is whether a user's blocked connections can be woken with CLIENT UNBLOCK.
type Unblock struct {
	ability Ability
	by      Unblocker
	waiters waitlist.List[func()] // for the probe that is in flight
}

// UnblockRequests returns CLIENT UNBLOCK after an empty script. Redis 6.2 and 7.0 crash if the command
// names a client that is held by a pause of writes, as in a failover or a shutdown. Such a pause holds
// the script too. The two arrive together, so Redis runs them together.
func UnblockRequests(clientID int64) redisconn.Batch {
	batch := redisconn.Command("EVAL", "-- nearside", "0")
	batch.Add("CLIENT", "UNBLOCK", strconv.FormatInt(clientID, 10))
	return batch
}

// Ability returns what has been found out.
func (u *Unblock) Ability() Ability { return u.ability }

// By returns whose credentials work, or are being tried.
func (u *Unblock) By() Unblocker { return u.by }

// Probe tries CLIENT UNBLOCK on an id that no connection has, and then calls done. It tries first, and
// then the user if that was another. ask must send as whoever By names at that moment.
func (u *Unblock) Probe(first Unblocker, ask Ask, done func()) {
	u.waiters.Add(done)
	if u.waiters.Len() == 1 {
		u.try(first, ask)
	}
}

func (u *Unblock) try(by Unblocker, ask Ask) {
	u.by = by
	ask(UnblockRequests(0), func(answer redisconn.Answer) {
		refused := isRefused(answer)
		switch {
		case refused && by == ByProxy:
			u.try(ByUser, ask)
			return
		case refused:
			u.ability = Unable
		case answer.Err == nil && !slices.ContainsFunc(answer.Replies, resp.Reply.IsError):
			u.ability = Able
		}
		for _, done := range u.waiters.Take() {
			done()
		}
	})
}

// isRefused reports whether Redis has refused the login or any request, and will do so again.
func isRefused(answer redisconn.Answer) bool {
	return redisconn.Denied(answer.Err) || slices.ContainsFunc(answer.Replies, redisconn.IsLasting)
}
