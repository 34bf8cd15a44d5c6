package upstream

import (
	"cmp"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/waitlist"
	"github.com/nearside/nearside/upstream/redisconn"
)

// Redis decides every login. Its answer is cached for up to a second, so that an application which
// connects for each request need not wait for it each time. What is in use is asked again in the
// background, before that second is over. A client that is let in from the cache gets only hits, until a
// check that was sent after its login has been accepted.

const (
	// maxCachedLogins bounds the cache. Past it, a login that Redis accepts takes the place of an old one.
	maxCachedLogins = 1024
	// unusedLoginLife is how long credentials are remembered that no client has given.
	unusedLoginLife = time.Hour
	// maxChecks is how many checks of one login may be in flight at once.
	maxChecks = 8
	// maxUnneededChecks bounds the checks for clients that get only hits. After so many of those in a row,
	// a new client starts no check of its own, and the periodic ones have to do.
	maxUnneededChecks = 64
	// renewalRetry is how soon new credentials under upstream are tried again, if Redis refuses them.
	renewalRetry = time.Second
)

// loginJudge is what a loginCache needs of its server.
type loginJudge interface {
	// judgeLogin has Redis judge credentials.
	judgeLogin(check loginQuestion, done func(connResult))
	// admitUser returns the user of credentials that Redis has just accepted.
	admitUser(Credentials) *UserPool
	// Closed reports whether the server is not in use any more.
	Closed() bool
}

// loginQuestion is what one check asks Redis.
type loginQuestion struct {
	credentials Credentials
	wasAccepted bool            // Redis's latest answer let them in
	handshakes  redisconn.Batch // clients' requests, whose cached answers are refreshed on the way
}

// cachedLogin is Redis's latest answer to some credentials, and the checks that will give the next.
type cachedLogin struct {
	credentials Credentials
	user        *UserPool     // nil if Redis refused them
	epoch       uint64        // the user's, when they were accepted
	answered    time.Duration // from when the answer's age counts; 0 if there is none that may be used
	usage       usage

	// When the latest request was sent that Redis accepted, and the latest that it refused.
	accepted, refused time.Duration

	inFlight int           // checks
	newest   *pendingCheck // the one that started last; nil once it has ended
	next     *pendingCheck // starts when one of those ends; nil if none is wanted

	diallingSpare bool // a connection is being opened, so that more checks can be in flight at once
	unneeded      int  // clients let in since the last that needed more than hits
}

// pendingCheck is one request that has Redis judge credentials.
type pendingCheck struct {
	started time.Duration
	waiters waitlist.List[func(*UserPool, error)]
}

// checkSince returns a check in flight that has started no earlier than a moment, or else asks for the next.
func (l *cachedLogin) checkSince(since time.Duration) *pendingCheck {
	if l.newest != nil && l.newest.started >= since {
		return l.newest
	}
	if l.next == nil {
		l.next = new(pendingCheck)
	}
	return l.next
}

// isUsersLatest reports whether these are the credentials with which the user's connections log in.
func (l *cachedLogin) isUsersLatest() bool {
	return l.user != nil && l.credentials == l.user.credentials
}

// isWorthless reports whether the entry can be forgotten.
func (l *cachedLogin) isWorthless(now time.Duration) bool {
	switch {
	case l.inFlight > 0:
		return false
	case l.user == nil && l.credentials.Auth:
		return true // a wrong password is put to Redis each time
	}
	isConnected := l.isUsersLatest() && l.user.isConnected()
	return now-l.usage.last > unusedLoginLife && !isConnected
}

// isAwaited reports whether a check of the login is under way, or has yet to confirm a client that was let
// in on it. Only this entry would have that client closed.
func (l *cachedLogin) isAwaited(now time.Duration) bool {
	if l.inFlight > 0 {
		return true
	}
	return l.user != nil && l.usage.inUse(now) && l.usage.last > l.accepted
}

// freshness is what a lookup has found.
type freshness uint8

const (
	noAnswer      freshness = iota
	expiredAnswer           // it will do only under stale-if-error
	freshAnswer
)

// loginCache is a node's cached logins.
type loginCache struct {
	env   *Env
	judge loginJudge

	all           []*cachedLogin // in a fixed order, so that each run of the simulator is the same
	byCredentials map[Credentials]*cachedLogin

	aclChanged time.Duration // when the ACL was last changed through the proxy; no earlier answer is used
	own        AuthGrant     // from when the credentials under upstream were last accepted; it is not counted
}

func newLoginCache(env *Env, judge loginJudge) *loginCache {
	return &loginCache{env: env, judge: judge, byCredentials: map[Credentials]*cachedLogin{}}
}

// find returns the entry for some credentials, and makes it if there is none. A full cache does not keep that.
func (c *loginCache) find(credentials Credentials) *cachedLogin {
	login := c.byCredentials[credentials]
	if login != nil {
		return login
	}
	login = &cachedLogin{credentials: credentials}
	if len(c.all) < maxCachedLogins {
		c.all = append(c.all, login)
		c.byCredentials[credentials] = login
	}
	return login
}

// keep is find for credentials on which Redis has given an answer that is worth an old entry's place.
func (c *loginCache) keep(credentials Credentials) *cachedLogin {
	if len(c.all) == maxCachedLogins && c.byCredentials[credentials] == nil {
		c.evict(c.env.Host.Now())
	}
	login := c.find(credentials)
	login.usage.noteFirst(c.env.Host.Now())
	return login
}

// evict forgets the login that has gone unused for longest, of those that nothing depends on.
func (c *loginCache) evict(now time.Duration) {
	oldest := -1
	for i, login := range c.all {
		if login.isAwaited(now) {
			continue
		}
		if oldest < 0 || login.usage.last < c.all[oldest].usage.last {
			oldest = i
		}
	}
	if oldest >= 0 {
		delete(c.byCredentials, c.all[oldest].credentials)
		c.all = slices.Delete(c.all, oldest, oldest+1)
	}
}

// use returns Redis's latest answer to some credentials, and notes that it was wanted. The user is nil
// if the answer is that a password is needed.
func (c *loginCache) use(credentials Credentials, now time.Duration) (*UserPool, freshness) {
	login := c.byCredentials[credentials]
	if login == nil {
		return nil, noAnswer
	}
	login.usage.note(now)
	wrongPassword := login.user == nil && credentials.Auth
	if login.answered == 0 || wrongPassword {
		return nil, noAnswer
	}
	mayBeKilled := login.user != nil && login.epoch != login.user.epoch
	// safeguard: login-life
	if now-login.answered < c.env.answerLife() && !mayBeKilled {
		return login.user, freshAnswer
	}
	return login.user, expiredAnswer
}

// acceptedSince reports whether Redis has accepted the credentials in a request sent at that moment or later.
func (c *loginCache) acceptedSince(credentials Credentials, since time.Duration) bool {
	login := c.byCredentials[credentials]
	return login != nil && login.accepted != 0 && login.accepted >= since
}

// forget has Redis judge every login anew, after a change of the ACL.
func (c *loginCache) forget() {
	c.aclChanged = c.env.Host.Now()
	for _, login := range c.all {
		login.answered = 0
	}
}

// verify calls done at the end of a check that starts no earlier than since.
func (c *loginCache) verify(credentials Credentials, since time.Duration, done func(*UserPool, error)) {
	login := c.find(credentials)
	login.usage.noteFirst(c.env.Host.Now())
	login.checkSince(since).waiters.Add(done)
	waitsForAnother := login.next != nil && login.newest != nil
	if waitsForAnother && login.user != nil && login.inFlight < maxChecks {
		c.hurry(login)
	}
	c.startNext(login)
}

// hurry starts the next check beside those in flight. A dial would take longer than waiting for them, so
// without an idle connection it only provides one for the next time.
func (c *loginCache) hurry(login *cachedLogin) {
	switch {
	case login.user.pool.hasQuiet():
		c.startCheck(login, nil)
	case !login.diallingSpare:
		login.diallingSpare = true
		login.user.dialSpare(func() { login.diallingSpare = false })
	}
}

// verifyAhead starts a check that nobody waits for yet, for a client that is being let in from the cache.
func (c *loginCache) verifyAhead(credentials Credentials, since time.Duration) {
	login := c.byCredentials[credentials]
	if login == nil || login.user == nil {
		return
	}
	login.unneeded++
	if login.unneeded <= maxUnneededChecks && login.accepted < since {
		login.checkSince(since)
		c.startNext(login)
	}
}

// noteCheckNeeded notes that such a client has gone on to ask for more than hits.
func (c *loginCache) noteCheckNeeded(credentials Credentials) {
	if login := c.byCredentials[credentials]; login != nil {
		login.unneeded = 0
	}
}

func (c *loginCache) startNext(login *cachedLogin) {
	if login.next != nil && login.newest == nil {
		c.startCheck(login, nil)
	}
}

// startCheck asks Redis about a login, and about some of its user's cached handshakes.
func (c *loginCache) startCheck(login *cachedLogin, handshakes []*cachedHandshake) {
	check := cmp.Or(login.next, new(pendingCheck))
	check.started = c.env.Host.Now()
	login.next = nil
	login.newest = check
	login.inFlight++

	asked := loginQuestion{credentials: login.credentials, wasAccepted: login.user != nil}
	for _, h := range handshakes {
		asked.handshakes.Append(redisconn.Encoded(h.request))
	}
	c.judge.judgeLogin(asked, func(result connResult) {
		user := c.record(login.credentials, result.Answer)
		if !result.outOfStep {
			for i, reply := range result.Replies {
				handshakes[i].learn(reply, result.Sent)
			}
		}
		login.inFlight--
		if login.newest == check {
			login.newest = nil
		}
		for _, done := range check.waiters.Take() {
			done(user, result.Err)
		}
		c.startNext(login)
	})
}

// record takes in how a request that gave some credentials has ended. It returns their user if Redis has
// accepted them.
func (c *loginCache) record(credentials Credentials, answer redisconn.Answer) *UserPool {
	switch {
	case answer.Err == nil:
		return c.recordAccepted(c.keep(credentials), answer.Sent)
	case !Denied(answer.Err): // Redis has not judged them
	case credentials.Auth && c.byCredentials[credentials] == nil: // wrong passwords must not fill the cache
	default:
		c.recordRefused(c.keep(credentials), answer.Sent)
	}
	return nil
}

func (c *loginCache) recordAccepted(login *cachedLogin, sent time.Duration) *UserPool {
	user := c.judge.admitUser(login.credentials)
	if sent < login.refused {
		return user // a later check has overtaken this one
	}
	latest := c.byCredentials[user.credentials]
	isNew := login.user == nil
	latestIsVoid := latest == nil || latest.user == nil
	if isNew || latestIsVoid {
		user.renewCredentials(login.credentials)
	}
	if login.credentials == c.env.OwnCredentials() {
		c.own = AuthGrant{user: user, epoch: user.epoch}
	}
	login.user = user
	login.epoch = user.epoch
	login.accepted = max(login.accepted, sent)
	login.answered = sent
	if sent <= c.aclChanged {
		login.answered = 0
	}
	return user
}

func (c *loginCache) recordRefused(login *cachedLogin, sent time.Duration) {
	wasAccepted := login.user != nil
	login.user = nil
	login.refused = sent
	login.answered = c.env.Host.Now()
	if wasAccepted {
		// safeguard: login-refused
		c.env.OnRefused(login.credentials)
	}
}

// ownUser returns the user under upstream while the proxy is logged in as that user, or nil.
func (c *loginCache) ownUser() *UserPool {
	if c.own.Valid() && c.own.user.name == c.env.OwnCredentials().UserName() {
		return c.own.user
	}
	return nil
}

// renewOwn has the open connections log in with new credentials under upstream, as soon as Redis accepts
// those. A password file may change before the server does.
func (c *loginCache) renewOwn(credentials Credentials) {
	if c.judge.Closed() || credentials != c.env.OwnCredentials() {
		return
	}
	c.verify(credentials, 0, func(user *UserPool, _ error) {
		switch {
		case user == nil:
			c.env.Host.After(renewalRetry, func() { c.renewOwn(credentials) })
		case credentials == c.env.OwnCredentials():
			for _, login := range c.all {
				if login.user == user && login.credentials != credentials {
					login.usage.restart() // the old password is checked again only if a client gives it
				}
			}
			user.renewCredentials(credentials)
		}
	})
}

// tick forgets what is of no use, and asks again for the answers in use that are half way to expiring.
func (c *loginCache) tick(now time.Duration) {
	for _, login := range c.all {
		if login.isWorthless(now) {
			delete(c.byCredentials, login.credentials)
		}
	}
	c.all = slices.DeleteFunc(c.all, func(login *cachedLogin) bool { return login.isWorthless(now) })

	age := c.env.answerLife()/2 - c.env.tickInterval()/2
	for _, login := range c.all {
		if login.inFlight > 0 {
			continue
		}
		var handshakes []*cachedHandshake
		if login.isUsersLatest() {
			handshakes = login.user.handshakes.dueForRefresh(age, now)
		}
		isDue := login.usage.inUse(now) && now-login.answered > age
		if isDue || len(handshakes) > 0 {
			c.startCheck(login, handshakes)
		}
	}
}
