package upstream

import (
	"io"
	"strconv"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/redisconn"
)

var (
	app         = redisconn.NewCredentials("app", "secret")
	errDeniedIt = &Refusal{Reply: scripted.Frame("-WRONGPASS"), OfCredentials: true}
)

// loginScript is a loginCache, and the judge whose answers the test gives.
type loginScript struct {
	t      *testing.T
	host   *scripted.Host
	cache  *loginCache
	user   *UserPool
	checks []func(error) // each ends a check in flight, oldest first
	log    scripted.Log
}

// newLoginScript returns a cache that has just had app accepted.
func newLoginScript(t *testing.T) *loginScript {
	settings := config.Default()
	settings.Cache.MaxStaleness = time.Second
	s := &loginScript{t: t, host: scripted.NewHost(), user: &UserPool{credentials: app}}
	env := &Env{Host: s.host, Config: &settings, OnRefused: func(Credentials) { s.log.Addf("clients closed") }}
	s.cache = newLoginCache(env, s)
	s.expectCached(noAnswer)
	s.verify()
	s.answer(nil)
	s.expect("check; accepted: true")
	return s
}

func (s *loginScript) admitUser(Credentials) *UserPool { return s.user }
func (s *loginScript) Closed() bool                    { return false }

func (s *loginScript) judgeLogin(_ loginQuestion, done func(connResult)) {
	sent := s.host.Now()
	s.log.Addf("check")
	s.checks = append(s.checks, func(err error) { done(connResult{Answer: redisconn.Answer{Sent: sent, Err: err}}) })
}

func (s *loginScript) verify() {
	s.cache.verify(app, s.host.Now(), func(user *UserPool, _ error) { s.log.Addf("accepted: %t", user != nil) })
}

// answer ends the oldest check.
func (s *loginScript) answer(err error) {
	end := s.checks[0]
	s.checks = s.checks[1:]
	end(err)
}

func (s *loginScript) tickAfter(duration time.Duration) {
	s.host.Pass(duration)
	s.cache.tick(s.host.Now())
}

func (s *loginScript) expect(want string) {
	s.t.Helper()
	if got := s.log.Take(); got != want {
		s.t.Fatalf("got %q, want %q", got, want)
	}
}

func (s *loginScript) expectCached(want freshness) {
	s.t.Helper()
	if _, got := s.cache.use(app, s.host.Now()); got != want {
		s.t.Fatalf("the freshness is %d, want %d", got, want)
	}
}

func TestAnAcceptedLoginIsCachedForASecondFromItsSending(t *testing.T) {
	s := newLoginScript(t)
	s.verify()
	s.host.Pass(900 * time.Millisecond)
	s.answer(nil)
	s.expectCached(freshAnswer)
	s.host.Pass(100 * time.Millisecond)
	s.expectCached(expiredAnswer)
}

func TestALoginIsRefreshedInTheBackgroundOnlyWhileItIsInUse(t *testing.T) {
	s := newLoginScript(t)
	s.tickAfter(500 * time.Millisecond)
	s.expect("")
	s.expectCached(freshAnswer) // which is its second use
	s.tickAfter(0)
	s.expect("check")
	s.answer(nil)
	s.tickAfter(inUseFor)
	s.expect("")
}

func TestARefusalClosesTheClientsThatWereLetInAndIsNotCached(t *testing.T) {
	s := newLoginScript(t)
	s.verify()
	s.answer(errDeniedIt)
	s.expect("check; clients closed; accepted: false")
	s.expectCached(noAnswer)
}

func TestACheckThatRedisHasNotAnsweredChangesNothing(t *testing.T) {
	s := newLoginScript(t)
	s.verify()
	s.answer(io.EOF)
	s.expect("check; accepted: false")
	s.expectCached(freshAnswer)
}

func TestAnAcceptanceThatALaterRefusalHasOvertakenIsNotCached(t *testing.T) {
	s := newLoginScript(t)
	s.verify()
	s.host.Pass(time.Millisecond)
	s.cache.record(app, redisconn.Answer{Sent: s.host.Now(), Err: errDeniedIt})
	s.answer(nil)
	s.expectCached(noAnswer)
}

func TestNoAnswerFromBeforeAChangeOfTheACLIsUsed(t *testing.T) {
	s := newLoginScript(t)
	s.verify()
	s.cache.forget()
	s.expectCached(noAnswer)
	s.answer(nil)
	s.expectCached(noAnswer)
}

func TestALoginExpiresWhenItsUserMayHaveBeenKilled(t *testing.T) {
	s := newLoginScript(t)
	s.user.voidGrants()
	s.expectCached(expiredAnswer)
}

func TestClientsShareOnlyACheckThatWasSentAfterTheirLogin(t *testing.T) {
	s := newLoginScript(t)
	s.verify()
	s.verify()
	s.expect("check")

	s.host.Pass(time.Millisecond)
	late := s.host.Now()
	s.cache.verifyAhead(app, late)
	s.answer(nil)
	s.expect("accepted: true; accepted: true; check")
	if s.cache.acceptedSince(app, late) {
		t.Fatal("an earlier check has confirmed a later login")
	}
	s.answer(nil)
	if !s.cache.acceptedSince(app, late) {
		t.Error("the later check has not confirmed it")
	}
}

func TestOldLoginsMakeRoomButNotOneThatAClientWasJustLetInOn(t *testing.T) {
	s := newLoginScript(t)
	s.host.Pass(time.Millisecond)
	s.expectCached(freshAnswer)
	var latest Credentials
	for i := range maxCachedLogins + 100 {
		s.host.Pass(time.Microsecond)
		latest = redisconn.NewCredentials("app", strconv.Itoa(i))
		s.cache.record(latest, redisconn.Answer{Sent: s.host.Now()})
	}
	if _, found := s.cache.use(latest, s.host.Now()); found != freshAnswer {
		t.Error("the latest login is not cached")
	}
	if len(s.cache.all) != maxCachedLogins || len(s.cache.byCredentials) != maxCachedLogins {
		t.Errorf("%d logins are cached", len(s.cache.byCredentials))
	}

	s.verify()
	s.answer(errDeniedIt)
	s.expect("check; clients closed; accepted: false")
}

func TestTheLoginOfAUserWithNoConnectionIsForgotten(t *testing.T) {
	s := newLoginScript(t)
	s.user.addConn()
	s.tickAfter(2 * unusedLoginLife)
	if len(s.cache.all) != 1 {
		t.Fatal("the login of the user's connections is forgotten")
	}
	s.user.removeConn()
	s.tickAfter(0)
	s.expectCached(noAnswer)
}
