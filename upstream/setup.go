package upstream

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/redisconn"
)

const (
	// outageWait is how long a request waits for Redis to come back. It spans the pause between two dials,
	// so that a client is served as soon as Redis is back.
	outageWait = monitor.MaxRedialPause + 50*time.Millisecond
	// poolWait is how long a request that may not dial waits for a connection to come back to its pool.
	poolWait = time.Second
	// deniedPause is how long no dial follows one whose password Redis has refused.
	deniedPause = time.Second
	// maxFailedDials is how often a request tries again while the dials of others are answered.
	maxFailedDials = 3
)

var errNodeClosed = fmt.Errorf("%w: its server is no longer in use", ErrUndialable)

// setup is a connRequest on its way. It takes these steps, which are the methods below in their order:
//
//  1. chooseConn takes a pooled connection or dials, or else waits and chooses again.
//  2. sendHandshake sends what brings the connection into the login, and the request's batch.
//  3. readReplies follows the connection through Redis's replies.
//  4. identifyServer checks that a new connection has reached the node's process.
//  5. handOver gives the connection to whoever asked for it.
//
// A step that goes wrong either fails the request, or goes back to the first or the second.
type setup struct {
	node    *Node
	request connRequest
	done    func(connResult) // must release the connection, or take it over

	// credentials are what it logs in with: the latest that Redis accepted for the user, or the login's own.
	credentials Credentials
	triedLatest bool // Redis has refused the user's latest credentials

	dialling       bool          // its connection is new, and has yet to be answered
	deadline       time.Duration // when it stops waiting; 0 until it first waits
	failedDials    int
	otherProcesses int // dials that have reached another process than the node's
}

// startSetup sets about a request. done is called once, and that may be before startSetup returns.
func startSetup(node *Node, request connRequest, done func(connResult)) {
	s := &setup{node: node, request: request, done: done, credentials: request.login.Credentials}
	if user := s.user(); user.isConnected() && !request.kind.verifies() {
		s.credentials = user.credentials
	}
	s.chooseConn()
}

// user returns the pool of the request's user, or nil if Redis has yet to let that user in.
func (s *setup) user() *UserPool { return s.node.UserPoolOf(s.request.login.Credentials) }

// isAnonymous reports whether the request wants a connection that has not logged in.
func (s *setup) isAnonymous() bool {
	return !s.credentials.Auth && !s.credentials.Certificate && s.request.auth == nil
}

func (s *setup) fail(err error) { s.done(failed(err)) }

// wait goes back to chooseConn when there may be a connection. Its time counts from the first wait.
func (s *setup) wait(timeout time.Duration, cause error) {
	if s.deadline == 0 {
		s.deadline = s.node.env.Host.Now() + timeout
	}
	s.node.waiting.awaitChange(s, cause)
}

// Step 1.

func (s *setup) chooseConn() {
	if s.node.waiting.mustWaitTurn(s.request.kind) {
		s.choose(func() { s.node.waiting.awaitTurn(s) })
	} else {
		s.chooseInTurn()
	}
}

// chooseInTurn is chooseConn for a request whose turn to dial has come.
func (s *setup) chooseInTurn() { s.choose(s.dial) }

// choose takes a pooled connection, or else calls dial, unless there is an obstacle to that.
func (s *setup) choose(dial func()) {
	node := s.node
	switch {
	case node.closed:
		s.fail(errNodeClosed)
		return
	case node.Down() && s.request.kind != reachProbe:
		s.wait(outageWait, node.reach.Cause())
		return
	}
	obstacle := s.obstacleToDialling()
	conn := s.takePooled(obstacle)
	switch {
	case conn != nil:
		s.sendHandshake(conn)
	case obstacle == nil:
		dial()
	case s.request.kind.dials():
		s.fail(errors.Join(ErrNoConnection, obstacle))
	default:
		s.wait(poolWait, obstacle)
	}
}

// obstacleToDialling returns why no dial should be made for the request, or nil.
func (s *setup) obstacleToDialling() error {
	node := s.node
	now := node.env.Host.Now()
	user := s.user()
	switch {
	case node.capacity.Full(now):
		return node.capacity.Cause()
	case node.reach.State() == monitor.Undialable && s.request.kind != reachProbe:
		return node.reach.Cause()
	case s.request.kind.isAdmitted() && user != nil && now < user.deniedUntil:
		return user.denial
	}
	return nil
}

// takePooled takes the pooled connection that suits the request best, or returns nil.
func (s *setup) takePooled(obstacle error) *nodeConn {
	kind := s.request.kind
	// A user whose password has changed cannot dial, nor log another's connection in.
	onlyOwn := Denied(obstacle)
	switch {
	case kind.dials():
		return nil
	case kind == longLoan && !s.node.hasSpareConn() && !onlyOwn:
		return nil
	case kind.verifies() && !s.canSwitchUser() && s.isAnonymous():
		return nil // without RESET, only a new connection shows whether Redis wants a password
	}
	conn := s.takeOwn()
	if conn != nil || !s.canSwitchUser() {
		return conn
	}
	conn = s.node.conns.anonymous.takePreferringDB(0)
	if conn == nil && obstacle != nil && !onlyOwn {
		conn = s.node.users.takeAnyPooled(s.request.login.DB)
	}
	return conn
}

// takeOwn takes a connection from the pool of the request's user, or returns nil.
func (s *setup) takeOwn() *nodeConn {
	user := s.user()
	if user == nil {
		return nil
	}
	if s.request.kind.verifies() && !s.request.needsDB {
		conn := user.pool.takeQuiet()
		if conn != nil {
			return conn
		}
	}
	return user.pool.takePreferringDB(s.request.login.DB)
}

// canSwitchUser reports whether a connection that has been used can be given the request's user.
func (s *setup) canSwitchUser() bool {
	if s.isAnonymous() {
		return !s.node.server.NoReset
	}
	return s.credentials.Auth || s.request.auth != nil // a certificate logs in only a new connection
}

func (s *setup) dial() {
	target := s.node.env.Config.Upstream.Target(s.node.Address)
	target.Priority = s.request.kind == newShared
	s.dialling = true
	s.node.waiting.beginDial()
	s.sendHandshake(dialConn(s.node, target))
}

// Step 2.

func (s *setup) sendHandshake(conn *nodeConn) {
	h := s.buildHandshake(conn)
	if s.request.kind == newShared {
		conn.Retire() // its batch turns tracking on, even after a login that is refused
	}
	switch {
	case len(h.steps) == 0:
		s.done(connResult{conn: conn, Answer: redisconn.Answer{Sent: h.sent}})
	case h.steps[0] == stepAuth && conn.Discards() > 0:
		// The login has to be first in its batch, so it waits for the replies that are still due.
		s.exchange(conn, redisconn.Batch{}, h, func([]resp.Reply) { s.sendHandshake(conn) })
	default:
		s.exchange(conn, h.batch, h, func(replies []resp.Reply) { s.readReplies(conn, h, replies) })
	}
}

func (s *setup) buildHandshake(conn *nodeConn) *handshake {
	node := s.node
	request := &s.request
	user := node.UserPoolOf(s.credentials)
	h := &handshake{sent: node.env.Host.Now(), reused: conn.Used()}
	have := conn.Login

	// Who it is.
	logsIn := request.kind.verifies() || conn.user == nil || conn.user != user
	switch {
	case request.auth != nil:
		h.add(stepAuth, redisconn.Encoded(request.auth))
	case !logsIn:
	case s.credentials.Auth:
		h.add(stepAuth, s.credentials.AuthRequest())
	default:
		if s.isAnonymous() && (conn.Used() || node.env.hasCertificate()) {
			h.add(stepReset, redisconn.Command("RESET"))
			have = have.AfterReset()
		}
		if node.env.hasCertificate() {
			h.add(stepWhoAmI, redisconn.Command("ACL", "WHOAMI"))
		}
	}

	// Its protocol, its names and its database.
	want := request.login
	if !request.kind.lends() { // nobody will see them
		want.LibName = conn.Login.LibName
		want.LibVersion = conn.Login.LibVersion
	}
	hello := helloIfChanged
	switch {
	case node.server.NoHello():
		hello = helloNever
	case !conn.identified:
		hello = helloAlways // its reply describes the server
	case request.auth != nil:
		hello = helloAlways // a client's own HELLO may have changed the protocol
	case logsIn && !s.credentials.Auth:
		hello = helloAlways // its reply shows whether Redis wants a password
	}
	h.add(stepSettings, settingsRequests(have, want, hello))
	if logsIn && s.isAnonymous() && (!node.server.Met() || node.server.NoHello()) {
		h.add(stepPing, redisconn.Encoded(pingRequest))
	}
	if request.needsDB && have.DB != want.DB {
		h.add(stepSelect, selectRequest(want.DB))
	}

	// Which server it has reached.
	if !conn.identified && (user == nil || !user.can.NoInfo) {
		h.add(stepInfo, redisconn.Command("INFO", "server"))
	}
	if !node.server.Met() && !node.announced {
		h.add(stepTopology, redisconn.Command(dialect.TopologyProbe...))
	}

	h.add(stepCarried, request.batch)
	if request.fromClient {
		form := user.tokenForm()
		if request.endsWithReset && !s.isAnonymous() {
			form = redisconn.AsHelloOption // a refused PING would take a second token, and the next login wait for it
		}
		h.token = redisconn.NewToken(node.env.Host)
		h.add(stepToken, redisconn.Encoded(h.token.Append(nil, form)))
	}
	return h
}

// exchange sends a batch for a handshake, and calls next unless the connection is lost.
func (s *setup) exchange(conn *nodeConn, batch redisconn.Batch, h *handshake, next func([]resp.Reply)) {
	timeout := s.node.env.exchangeTimeout()
	if s.request.mayBePaused || (conn.identified && s.request.kind != reachProbe) {
		timeout = 0 // the watchdog tells whether a connection that has served is dead
	}
	conn.Exchange(batch, timeout, func(replies []resp.Reply, err error) {
		if s.dialling {
			s.dialling = false
			s.node.waiting.endDial()
		}
		if err != nil {
			s.connLost(conn, h, err)
		} else {
			next(replies)
		}
	})
}

// Step 3.

func (s *setup) readReplies(conn *nodeConn, h *handshake, replies []resp.Reply) {
	s.noteAnswered(h, replies)
	got := h.read(conn, replies)
	if got.resetRefused {
		s.node.server.NoReset = true
	}
	if got.denial == nil && s.isAnonymous() && got.isCertificateUser() {
		got.denial = resp.AppendError(nil, "NOAUTH Authentication required.")
	}
	switch {
	case got.resetRefused && conn.identified: // it is still whoever it was
		conn.release()
		s.chooseConn()
		return
	case got.denial != nil:
		s.loginDenied(conn, got)
		return
	case conn.user == nil && !got.carriedReset: // Redis has let it in without a password
		conn.Login.Credentials = s.credentials
		conn.setUser(s.node.admitUser(s.credentials))
	}

	user := s.node.admitUser(s.credentials)
	if got.info != nil && redisconn.IsLasting(got.info) {
		user.can.NoInfo = true
	}
	if s.credentials.Certificate && got.whoAmI != "" {
		user.name = got.whoAmI
	}
	if conn.identified {
		s.handOver(conn, got)
	} else {
		s.identifyServer(conn, got)
	}
}

// noteAnswered tells the node that Redis has answered a handshake, if only to refuse it.
func (s *setup) noteAnswered(h *handshake, replies []resp.Reply) {
	node := s.node
	node.shared.endStaleServing(h.sent)
	switch {
	case h.reused && !node.Down(): // that says nothing of new connections
	case slices.ContainsFunc(replies, func(reply resp.Reply) bool { return reply.HasCode("LOADING") }):
		node.reach.AnsweredLoading()
	default:
		node.reach.Answered()
	}
}

// Step 4.

func (s *setup) identifyServer(conn *nodeConn, got *handshakeReplies) {
	node := s.node
	contact := identity.Contact{
		Hello:    got.hello,
		Info:     got.info,
		Topology: got.topology,
		Peer:     conn.peer(),
		IDFloor:  conn.idFloor,
	}
	conn.id = contact.ClientID()

	// safeguard: other-process
	isOther := node.server.IsOther(contact)
	if isOther && node.conns.anyReachesProcess() {
		// All of a node's connections must reach one process. Only several dials in a row move them.
		s.otherProcesses++
		if !node.server.HasMoved(s.otherProcesses) {
			conn.Close()
			s.dial()
			return
		}
		node.log.Warn("the address now leads to another server, so the proxy has moved there with an empty cache")
	}

	if isOther || !node.server.Met() {
		node.meetServer(contact)
	} else {
		if s.otherProcesses > 0 {
			node.server.NoteBalanced()
		}
		node.learnProduct(contact)
	}
	node.server.Accept(contact)
	node.conns.markIdentified(conn)
	node.checkAdopted()
	if s.wouldTakeLastRoom() {
		conn.release()
		s.chooseConn()
		return
	}
	s.handOver(conn, got)
}

// wouldTakeLastRoom reports whether the request's new connection is the only one that is left for handshakes
// and the proxy's own questions, while no more may be had.
func (s *setup) wouldTakeLastRoom() bool {
	node := s.node
	return s.request.kind == longLoan && !node.hasSpareConn() && node.capacity.RecentlyFull(node.env.Host.Now())
}

// Step 5.

func (s *setup) handOver(conn *nodeConn, got *handshakeReplies) {
	if got.selectRefusal != nil {
		s.selectRefused(conn, got.selectRefusal)
		return
	}
	s.done(connResult{
		Answer:    redisconn.Answer{Replies: got.carried, Sent: got.sent},
		conn:      conn,
		authReply: got.auth,
		outOfStep: got.outOfStep,
	})
}

// What can go wrong.

// connLost deals with a connection that has closed before its handshake was answered.
func (s *setup) connLost(conn *nodeConn, h *handshake, err error) {
	switch {
	case s.node.closed:
		s.fail(errNodeClosed)
	case monitor.IsLackOfRoom(err):
		s.node.noteLackOfRoom(err)
		s.chooseConn()
	case errors.Is(err, redisconn.ErrClosed), h.reused && conn.identified:
		s.chooseConn() // that says nothing of another connection
	case Refused(err) != nil: // as in protected mode
		s.noteAnswered(h, nil)
		s.fail(err)
	default:
		s.dialFailed(conn, err)
	}
}

// dialFailed deals with a new connection that Redis has not answered.
func (s *setup) dialFailed(conn *nodeConn, err error) {
	reach := s.node.reach
	isProbe := s.request.kind == reachProbe
	// safeguard: silence
	silence := s.isSilence(conn, err)
	switch {
	case silence && isProbe:
		s.fail(ErrNoAnswer)
	case silence:
		s.wait(outageWait, ErrNoAnswer)
	case isProbe:
		reach.DialFailed(err)
		s.fail(reach.Cause())
	case s.failedDials == maxFailedDials:
		s.fail(fmt.Errorf("%w at %s: %w", ErrUndialable, s.node.Address.Addr, err))
	case !reach.EverAnswered():
		s.failedDials++
		reach.DialFailed(err)
		s.wait(outageWait, reach.Cause())
	default: // it may have been a passing fault, such as a cut
		s.failedDials++
		s.wait(outageWait, ErrNoAnswer)
		reach.Doubt()
	}
}

// isSilence reports whether a new connection has failed only because Redis is not answering.
func (s *setup) isSilence(conn *nodeConn, err error) bool {
	var netErr net.Error
	timedOut := errors.As(err, &netErr) && netErr.Timeout()
	switch {
	case errors.As(err, new(*net.DNSError)):
		return s.node.conns.hostAcknowledges() // a failure of DNS is no outage while open connections work
	case !timedOut:
		return false
	case conn.Socket().RemoteAddr() != nil:
		return true // its host has taken the connection
	case errors.Is(err, config.ErrNoHandshake):
		return s.node.env.Reached // likewise, but until Redis has answered once, the port may not speak TLS
	}
	return s.node.conns.hostAcknowledges() // a full queue of connections drops the dial
}

// loginDenied deals with credentials, or their absence, that Redis has refused.
func (s *setup) loginDenied(conn *nodeConn, got *handshakeReplies) {
	if got.userUnknown {
		conn.Close()
	}
	if s.isAnonymous() {
		conn.setUser(nil)
	}
	switch {
	case s.isAnonymous() && got.whoAmI != "":
		conn.Close() // it would serve as the certificate's user
	case s.isAnonymous() && s.request.kind == lockedLoan:
		s.done(connResult{conn: conn})
		return
	default:
		conn.release()
	}

	reply := got.denial
	if s.request.auth == nil && redisconn.IsUnknownCommand(reply) {
		reply = resp.AppendError(nil, "ERR unknown command 'AUTH'") // Redis's own text quotes the password
	}
	isLasting := redisconn.IsLasting(reply) || reply.HasCode("WRONGPASS")
	s.tryOtherCredentials(&Refusal{Reply: reply, OfCredentials: isLasting})
}

// tryOtherCredentials goes on after a refused login, if there is another way in.
func (s *setup) tryOtherCredentials(refusal *Refusal) {
	own := s.request.login.Credentials
	user := s.user()
	if user.isConnected() && s.credentials == user.credentials {
		s.triedLatest = true
	}
	switch {
	case s.credentials != own && s.request.auth == nil:
		s.credentials = own
	case !s.request.kind.isAdmitted() || !refusal.OfCredentials || !user.isConnected():
		s.fail(refusal)
		return
	case !s.triedLatest: // Redis has accepted others for the user since the request started
		s.credentials = user.credentials
		s.triedLatest = true
	default: // the password has changed, so the user carries on with the connections that are open
		user.denial = refusal
		user.deniedUntil = s.node.env.Host.Now() + deniedPause
	}
	s.chooseConn()
}

// selectRefused deals with a SELECT that Redis has refused. A client may have chosen its database as one
// user, and then logged in as another who may not. The connection then takes the same two steps.
func (s *setup) selectRefused(conn *nodeConn, reply resp.Reply) {
	login := &s.request.login
	chooser := login.SelectedAs
	if !reply.HasCode("NOPERM") || chooser.UserName() == login.UserName() {
		conn.release()
		s.fail(&Refusal{Reply: reply})
		return
	}
	asChooser := &setup{
		node:        s.node,
		credentials: chooser,
		request: connRequest{
			kind:    loginCheck,
			login:   Login{Credentials: chooser, DB: login.DB, SelectedAs: chooser},
			needsDB: true,
		},
		done: func(result connResult) {
			if result.Err != nil {
				s.fail(&Refusal{Reply: reply})
			} else {
				s.sendHandshake(result.conn)
			}
		},
	}
	asChooser.sendHandshake(conn)
}
