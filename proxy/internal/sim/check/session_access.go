package check

// This file checks promise 7: a proxy accepts the logins and the commands that Redis would, and no others.

import (
	"slices"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

type credentials struct{ user, password string }

// isRefusal reports whether a reply says that the user's rules forbid its command.
func isRefusal(reply resp.Reply) bool { return reply.HasCode("NOPERM") }

// accepts reports whether a user exists and can log in with a password.
func accepts(user *model.User, password string) bool { return user != nil && user.Accepts(password) }

// noteLoginSent remembers when the session first tried a request's credentials.
func (s *Session) noteLoginSent(req *request) {
	c, given := req.credentials()
	if !given {
		return
	}
	if _, tried := s.firstTried[c]; !tried {
		s.firstTried[c] = req.sent
	}
}

// checkLogin checks the reply to AUTH or HELLO, and applies it.
func (s *Session) checkLogin(req *request, reply resp.Reply) {
	c, given := req.credentials()
	accepted := !reply.IsError()
	decidesAlike := func(user *model.User) bool { return accepts(user, c.password) == accepted }
	switch {
	case !accepted && (!given || string(reply.Text()) != model.WrongPass):
		s.fail(SameBytes, req, reply, "Redis has no such error")
	case given && s.earliestRules(req, s.checker.user(c.user), decidesAlike) == nil:
		s.fail(NoNewAccess, req, reply, "Redis decides otherwise")
	case !accepted:
		return
	case req.kind == hello:
		s.checkHello(req, reply)
	case string(reply) != resp.OK:
		s.fail(SameBytes, req, reply, "Redis says OK")
	}
	s.setLogin(req.loginAfter(s.login))
}

// checkHello changes to the protocol that HELLO asked for, and checks that its reply both names and uses it.
func (s *Session) checkHello(req *request, reply resp.Reply) {
	wantsRESP3 := string(req.args[1]) == "3"
	s.protocol = resp2
	if wantsRESP3 {
		s.protocol = resp3
	}
	named, _ := reply.Field("proto").Int()
	namesRESP3 := named == 3
	usesRESP3 := reply[0] == resp.Map
	if namesRESP3 != wantsRESP3 || usesRESP3 != wantsRESP3 {
		s.fail(SameBytes, req, reply, "that is the other protocol")
	}
}

// checkLoginOfWrite fails if a write has run as a user, although Redis would have refused each of the
// session's logins as that user at every moment since it was sent.
func (s *Session) checkLoginOfWrite(w *write) {
	if w.call.User == "default" {
		return // that user needs no login
	}
	versions := s.checker.user(w.call.User).versions
	for c, sent := range s.firstTried {
		if c.user != w.call.User {
			continue
		}
		for _, v := range slices.Backward(versions) {
			if accepts(v.user, c.password) {
				return
			}
			if v.at < sent {
				break // the rules before these were gone when the login was sent
			}
		}
	}
	s.checker.Fail(NoNewAccess, "%s ran %s as %s, with a login that Redis would have refused",
		s.name, Describe([]byte(w.request)), w.call.User)
}

// checkAccess checks that a command was refused if the user's rules forbid it, and not otherwise. The command
// is the request that is being answered, or one in the transaction of that request.
func (s *Session) checkAccess(req, command *request, reply resp.Reply) {
	refused := isRefusal(reply)
	if !refused && command.kind == watch && s.checker.duringFaults(req.sent) {
		return // while Redis is BUSY a proxy may acknowledge WATCH itself, and its EXEC then fails
	}
	var refusal string
	if refused {
		refusal = string(reply.Text())
	}
	rules := s.earliestRules(req, s.rules, func(user *model.User) bool {
		return user != nil && user.Refusal(command.args) == refusal
	})
	switch {
	case rules == nil && !refused:
		s.fail(NoNewAccess, req, reply, "Redis refuses that")
	case rules == nil:
		s.fail(SameBytes, req, reply, "Redis does not refuse it so")
	case refused && !req.kind.mayBeLocal(s.checker.cache.AnswerLocally):
		s.noteReplyAt(req, req.keys(), rules.step, unknownNode)
	}
}

// earliestRules returns the oldest version of a user's rules that may decide a request and that matches, or
// nil.
func (s *Session) earliestRules(req *request, user *history, match func(*model.User) bool) *version {
	since := req.sent - noticeWithin
	if s.checker.duringFaults(since) {
		since = 0 // the proxy may have been unable to ask for any length of time
	}
	for i := user.oldestAllowed(req, 0, since); i < len(user.versions); i++ {
		if match(user.versions[i].user) {
			return &user.versions[i]
		}
	}
	return nil
}
