package check

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// credentials returns those of AUTH user password or HELLO version AUTH user password.
func (r *request) credentials() (user, password string, given bool) {
	if n := len(r.args); (r.kind == auth && n == 3) || (r.kind == hello && n == 5) {
		return string(r.args[n-2]), string(r.args[n-1]), true
	}
	return "", "", false
}

// loginAfter returns what a login becomes if the request succeeds.
func (r *request) loginAfter(l login) login {
	if user, _, given := r.credentials(); given {
		l.user = user
	} else if r.kind == selectDB {
		db, _ := resp.ParseInt(r.args[1])
		l.db = int(db)
	}
	return l
}

// noteLogin remembers when the session first tried to log in as a user.
func (s *Session) noteLogin(r *request) {
	user, password, given := r.credentials()
	if !given {
		return
	}
	attempt := credentials{user: user, password: password}
	_, tried := s.tried[attempt]
	if !tried {
		s.tried[attempt] = r.sent
	}
}

type credentials struct{ user, password string }

// checkLogin fails if a write has run as a user, although Redis would have refused each of
// the session's logins as that user at every moment since it was sent.
func (s *Session) checkLogin(w *write) {
	if w.call.User == "default" { // who needs no login
		return
	}
	versions := s.truth.user(w.call.User).versions
	for attempt, sent := range s.tried {
		if attempt.user != w.call.User {
			continue
		}
		for _, v := range slices.Backward(versions) {
			if v.user != nil && v.user.Accepts(attempt.password) {
				return
			}
			if v.at < sent {
				break
			}
		}
	}
	s.truth.Fail(NoNewAccess, "%s ran %s as %s, with a login that Redis would have refused", s.name, Describe([]byte(w.request)), w.call.User)
}

// earliestRules returns the oldest of the user's rules that may decide the request and
// that pass a test, or nil.
func (s *Session) earliestRules(r *request, user *history, test func(*model.User) bool) *version {
	since := r.sent - noticeWithin
	if since < s.truth.FaultsUntil { // the proxy may have been unable to ask
		since = time.Duration(0)
	}
	for i := user.oldest(r, 0, since); i < len(user.versions); i++ {
		if test(user.versions[i].user) {
			return &user.versions[i]
		}
	}
	return nil
}

func (s *Session) mayApply(r *request, user *history, test func(*model.User) bool) bool {
	return s.earliestRules(r, user, test) != nil
}

// judgeAccess judges whether a command should have been refused, when r is answered, and
// reports whether it was not.
func (s *Session) judgeAccess(r, command *request, reply resp.Reply) (allowed bool) {
	var refusal []byte
	if reply.HasCode("NOPERM") {
		refusal = reply.Text()
	}
	// While Redis is BUSY a WATCH may be acknowledged unasked, and its EXEC then fails.
	if refusal == nil && command.kind == watch && r.sent < s.truth.FaultsUntil {
		return true
	}
	rules := s.earliestRules(r, s.grants, func(u *model.User) bool { return u != nil && u.Refusal(command.args) == string(refusal) })
	switch {
	case rules == nil && refusal == nil:
		s.fail(NoNewAccess, r, reply, "Redis refuses that")
	case rules == nil:
		s.fail(SameBytes, r, reply, "Redis does not refuse it so")
	case refusal != nil && !r.kind.mayBeLocal(s.truth.cache.AnswerLocally):
		s.showRun(r, r.keys(), rules.from, unknownNode)
	}
	return refusal == nil
}

func (s *Session) judgeLogin(r *request, reply resp.Reply) {
	user, password, given := r.credentials()
	accepted := !reply.IsError()
	switch {
	case !accepted && (!given || string(reply.Text()) != model.WrongPass):
		s.fail(SameBytes, r, reply, "Redis has no such error")
	case given && !s.mayApply(r, s.truth.user(user), func(u *model.User) bool { return (u != nil && u.Accepts(password)) == accepted }):
		s.fail(NoNewAccess, r, reply, "Redis decides otherwise")
	case !accepted:
		return
	case r.kind == hello:
		s.resp3 = string(r.args[1]) == "3"
		if proto, _ := reply.Field("proto").Int(); (reply[0] == resp.Map) != s.resp3 || (proto == 3) != s.resp3 {
			s.fail(SameBytes, r, reply, "that is the other protocol")
		}
	case string(reply) != resp.OK:
		s.fail(SameBytes, r, reply, "Redis says OK")
	}
	s.become(r.loginAfter(s.login))
}
