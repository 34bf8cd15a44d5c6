package upstream

import (
	"iter"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream/capability"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/redisconn"
)

// This file turns what the monitors and the probes ask for into connection requests. Their interfaces say
// what each method is for. The types are their own so that those methods are not among a Node's or a UserPool's.

// monitoredNode is a node as its monitors see it.
type monitoredNode struct{ node *Node }

// As monitor.Reached.

func (m monitoredNode) HasWatchedConn() bool { return m.node.conns.hasWatched() }

func (m monitoredNode) Redial(done func()) {
	node := m.node
	request := emptyQuestion(reachProbe, m.redialCredentials())
	if user := node.UserPoolOf(request.login.Credentials); user == nil || !user.can.NoPing {
		request.batch = redisconn.Encoded(pingRequest) // which shows whether Redis is loading
	}
	node.ask(request, func(result connResult) {
		if result.conn != nil && node.Down() {
			result.conn.Close() // Redis is loading, and the outage goes on
		}
		done()
	})
}

// redialCredentials prefers any login to none, to which Redis would not say that it is loading.
func (m monitoredNode) redialCredentials() Credentials {
	credentials := m.node.bestCredentials()
	for _, user := range m.node.users.all {
		if credentials == (Credentials{}) && user.authGrants > 0 {
			credentials = user.credentials
		}
	}
	return credentials
}

func (m monitoredNode) ReachChanged() {
	node := m.node
	if node.reach.State() == monitor.Reachable {
		node.env.Reached = true
	}
	node.env.OnReach()
	node.waiting.retryAll()
}

func (m monitoredNode) BackButLoading() {
	if !m.node.InCluster() {
		m.node.env.OnLoading()
	}
}

// As monitor.Watched.

func (m monitoredNode) Conns() iter.Seq2[*redisconn.Conn, bool] {
	return func(yield func(*redisconn.Conn, bool) bool) {
		for _, conn := range m.node.conns.all {
			if !yield(conn.Conn, conn.identified) {
				return
			}
		}
	}
}

func (m monitoredNode) Probe(batch redisconn.Batch, done func(redisconn.Answer)) {
	m.ask(reachProbe, m.node.bestCredentials(), batch, done)
}

// As monitor.Addressed.

func (m monitoredNode) HasAnyConn() bool { return len(m.node.conns.all) > 0 }
func (m monitoredNode) Resting() bool    { return m.node.Resting() }

func (m monitoredNode) TrialDial(done func()) {
	node := m.node
	startSetup(node, emptyQuestion(trialDial, node.bestCredentials()), func(result connResult) {
		done()
		switch {
		case result.Err != nil:
			if Denied(result.Err) && node.env.OwnCredentials().Auth && node.poller.Denial() == nil {
				node.poller.Start() // which reports the denial, even if nothing is cached
			}
		case result.conn.pool().Len() >= pooledPerUser:
			result.conn.Close()
		default:
			result.conn.release()
		}
	})
}

// AskRole asks a shared connection if there is one, since a new connection might reach the next primary.
func (m monitoredNode) AskRole(done func([]resp.Reply, error)) {
	node := m.node
	for _, shared := range node.shared.connected {
		if shared.Open() {
			shared.SendOwn(shared.conn.helloRequest(), 1, done)
			return
		}
	}
	node.Ask(node.bestCredentials(), resp.Command("HELLO", "2"), 1, done)
}

// As monitor.Polled.

func (m monitoredNode) PolledUsers(now time.Duration) (users []monitor.PolledUser) {
	for _, user := range m.node.users.all {
		if len(user.shared) > 0 || user.can.Keys.Wanted(now) {
			users = append(users, polledUser{user})
		}
	}
	return users
}

func (m monitoredNode) OwnCredentials() Credentials    { return m.node.env.OwnCredentials() }
func (m monitoredNode) PollCredentials() []Credentials { return m.node.PollCredentials() }
func (m monitoredNode) IsSentinel() bool               { return m.node.IsSentinel() }
func (m monitoredNode) WarnOnce(message string)        { m.node.env.WarnOnce(message) }
func (m monitoredNode) Clear(cause status.Cause)       { m.node.Clear(cause) }

func (m monitoredNode) IsConnected(as Credentials) bool { return m.node.UserPoolOf(as).isConnected() }

func (m monitoredNode) Ask(as Credentials, batch redisconn.Batch, done func(redisconn.Answer)) {
	m.ask(userQuestion, as, batch, done)
}

func (m monitoredNode) LogInAndAsk(as Credentials, batch redisconn.Batch, done func(redisconn.Answer)) {
	m.ask(loginCheck, as, batch, done)
}

func (m monitoredNode) PollEnded() {
	for _, shared := range slices.Clone(m.node.shared.connected) { // a waiter may change the list
		shared.openIfPolled()
	}
}

func (m monitoredNode) ask(kind requestKind, as Credentials, batch redisconn.Batch, done func(redisconn.Answer)) {
	m.node.ask(question(kind, as, batch), func(result connResult) { done(result.Answer) })
}

// polledUser is a user as a monitor.PolledUser.
type polledUser struct{ user *UserPool }

func (p polledUser) Name() string                                 { return p.user.name }
func (p polledUser) TakeACL(reply resp.Reply, sent time.Duration) { p.user.takeACL(reply, sent) }
func (p polledUser) ReliesOnPolls() bool                          { return p.user.grants.Polled() }
func (p polledUser) LoseACL()                                     { p.user.loseACL() }
func (p polledUser) NotePoll(started time.Duration)               { p.user.polled = started }

// keysSource is a user as a capability.KeysSource.
type keysSource struct{ user *UserPool }

func (s keysSource) AfterPoll(done func())     { s.user.node.poller.After(done) }
func (s keysSource) IsKnown() bool             { return s.user.KnowsKeyScope(s.user.node.env.Host.Now()) }
func (s keysSource) ACLChanged() time.Duration { return s.user.node.logins.aclChanged }

func (s keysSource) Rounds() []redisconn.Batch {
	node := s.user.node
	var databases []int
	for _, shared := range node.shared.connected {
		databases = append(databases, shared.db)
	}
	return capability.KeyRounds(node.env.probeName(), databases)
}

func (s keysSource) Ask(batch redisconn.Batch, done func(redisconn.Answer)) {
	s.user.probe(userQuestion, s.user.credentials, batch, done)
}
