package upstream

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/redisconn"
)

// This file has a Node's users, and the ways to have Redis judge a login.

// UserPoolOf returns the pool of a user who has been let in, or nil.
func (n *Node) UserPoolOf(credentials Credentials) *UserPool { return n.users.find(credentials) }

// admitUser returns the pool for credentials that Redis has just accepted, and makes it if there is none.
func (n *Node) admitUser(credentials Credentials) *UserPool {
	user := n.users.find(credentials)
	switch {
	case user == nil:
		user = newUserPool(n, credentials)
		n.users.add(user)
	case !user.isConnected():
		user.credentials = credentials
	}
	return user
}

// OwnUserPool returns the pool of the user under upstream while the proxy is logged in as that user, be it
// with a password that has since changed. Otherwise it returns nil.
func (n *Node) OwnUserPool() *UserPool { return n.logins.ownUser() }

// PollCredentials returns the credentials for the proxy's own questions, best first: those under upstream,
// and the latest of each user who is connected. It is never empty.
func (n *Node) PollCredentials() []Credentials {
	var candidates []Credentials
	own := n.env.OwnCredentials()
	if own != (Credentials{}) && n.poller.Denial() == nil {
		candidates = append(candidates, own)
	}
	for _, user := range n.users.all {
		if user.isConnected() && !slices.Contains(candidates, user.credentials) {
			candidates = append(candidates, user.credentials)
		}
	}
	if !slices.Contains(candidates, own) {
		candidates = append(candidates, own)
	}
	return candidates
}

func (n *Node) bestCredentials() Credentials { return n.PollCredentials()[0] }

// UseCachedLogin returns Redis's recent answer to some credentials, if there is one: their user if it accepts
// them, and otherwise nil. It also counts as a use of that answer, which keeps it fresh. A client that is
// let in on it may get only hits until AcceptedSince its login.
func (n *Node) UseCachedLogin(credentials Credentials, now time.Duration) (user *UserPool, known bool) {
	user, found := n.logins.use(credentials, now)
	if found == freshAnswer || (found == expiredAnswer && n.ServesStale(now)) {
		return user, true
	}
	return nil, false
}

// Verify has Redis judge credentials, in a check that starts no earlier than since.
func (n *Node) Verify(credentials Credentials, since time.Duration, done func(*UserPool, error)) {
	n.logins.verify(credentials, since, done)
}

// VerifyAhead starts a check for a client that is being let in from the cache, so that its first write
// seldom waits.
func (n *Node) VerifyAhead(credentials Credentials, since time.Duration) {
	if !n.Down() {
		n.logins.verifyAhead(credentials, since)
	}
}

// NoteVerifyNeeded notes that such a client has gone on to ask for more than hits.
func (n *Node) NoteVerifyNeeded(credentials Credentials) { n.logins.noteCheckNeeded(credentials) }

// AcceptedSince reports whether Redis has accepted the credentials in a request that was sent at that
// moment or later.
func (n *Node) AcceptedSince(credentials Credentials, since time.Duration) bool {
	return n.logins.acceptedSince(credentials, since)
}

// judgeLogin implements loginJudge.
func (n *Node) judgeLogin(asked loginQuestion, done func(connResult)) {
	request := question(loginCheck, asked.credentials, asked.handshakes)
	request.fromClient = asked.handshakes.Count > 0
	if asked.wasAccepted && asked.credentials == (Credentials{}) && n.needsAuthForReset() {
		anything := redisconn.NewToken(n.env.Host)
		request.auth = resp.Command("AUTH", "default", string(anything[:]))
	}
	n.ask(request, func(result connResult) {
		if result.conn != nil && request.auth != nil {
			result.conn.Login.Credentials = asked.credentials // the made-up password is nobody's
		}
		done(result)
	})
}

// needsAuthForReset reports whether AUTH should stand in for RESET, to show that Redis still wants no
// password. While the default user is nopass, AUTH accepts any password for it. The other way would take
// a new connection each time.
func (n *Node) needsAuthForReset() bool {
	return n.server.NoReset && n.Ordered() && !n.env.hasCertificate()
}

// RunHandshakes has Redis answer a run of a client's handshakes in one round trip. Only the first may log
// in, and if that is refused, its reply is the only one. Without a login the client must have an
// AuthGrant. done gets the user if the run has logged in.
func (n *Node) RunHandshakes(login Login, handshakes []Handshake, done func([]resp.Reply, *UserPool, error)) {
	run := newHandshakeRun(login, handshakes)
	n.ask(run.request, func(result connResult) { done(run.finish(result, n)) })
}
