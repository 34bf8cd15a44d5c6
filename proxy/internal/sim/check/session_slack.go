package check

// This file checks ttl-slack. A write that only changes a TTL may then be answered although Redis has not run
// it. It is held to all that a read is, and its key must have had, at that same step, a deadline that is no
// later than the one asked for and less than the slack earlier. Later reads are checked against the deadline
// that Redis really has, which is how promises 1 and 3 are relaxed.

import (
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// maySpare reports whether the settings and the session's state let a change of a TTL go unsent.
func (s *Session) maySpare(req *request) bool {
	if s.proxy.direct || len(s.transaction.watchedKeys) > 0 {
		return false
	}
	return s.checker.key(s.db, req.args[1]).slack > 0
}

// checkSpared checks the reply to a change of a TTL that Redis has not run.
func (s *Session) checkSpared(req *request, reply resp.Reply) {
	s.checker.Spared++
	snap := snapshot{req: req}
	snap.observe(req, req.args[1], reply)
	snap.observations[0].spared = req
	s.checkSnapshot(&snap, reply)
}

// fitsSpared reports whether a value lets the request go unsent, and gives its reply.
func (o *observation) fitsSpared(v *model.Value, sent time.Duration) bool {
	req := o.spared
	// Redis would have run it at some moment between these two.
	earliest, _ := model.AskedExpiry(req.args, req.sent)
	latest, _ := model.AskedExpiry(req.args, o.received)
	switch {
	case v.Expires == 0 || v.Expires-sent <= o.key.slack:
		return false
	case v.Expires > latest || earliest-v.Expires >= o.key.slack:
		return false
	case string(req.args[0]) == "GETEX":
		return v.Text != nil && o.fitsString(v.Text)
	}
	return string(o.reply) == ":1\r\n"
}
