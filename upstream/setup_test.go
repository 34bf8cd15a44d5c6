package upstream

import (
	"io"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/redisconn"
)

const (
	helloReply        = "%server redis version 7.2.0 proto 2 role master"
	firstProcessInfo  = "$run_id:first\r\n"
	secondProcessInfo = "$run_id:second\r\n"
	newConnHandshake  = "AUTH app secret; HELLO 2; INFO server"
)

// nodeScript is a Node that does not tick, so that all its traffic is the test's. It is also the
// Borrower of each loan. Sockets are numbered from 0 in the order of their dials.
type nodeScript struct {
	t    *testing.T
	host *scripted.Host
	node *Node
	log  scripted.Log
	loan *DedicatedConn // the latest
}

// newNodeScript returns a node that has met its server, and has socket 0 in the pool of the user app.
func newNodeScript(t *testing.T) *nodeScript {
	settings := config.Default()
	s := &nodeScript{t: t, host: scripted.NewHost()}
	env := &Env{
		Host:         s.host,
		Config:       &settings,
		Log:          zap.NewNop(),
		Store:        new(coherence.Store),
		OnIdentified: func(*Node) {},
		OnRest:       func() {},
		OnReach:      func() {},
	}
	const announced = true // which spares the handshake its question about a Cluster
	s.node = NewNode(env, config.Address{Network: "tcp", Addr: "redis:6379"}, announced)
	s.node.timer.Stop()

	s.ask(app)
	s.exchange(0, newConnHandshake+"; ROLE", "+OK", helloReply, firstProcessInfo, "+answer")
	s.expectTold("answer")
	return s
}

func (s *nodeScript) Receive(time.Duration) {
	for frame := s.loan.Next(); frame != nil; frame = s.loan.Next() {
		s.log.Addf("borrower got %s", frame.Text())
	}
}
func (s *nodeScript) Drained()       {}
func (s *nodeScript) Lost(err error) { s.log.Addf("lost: %v", err) }

// ask has the proxy ask a question, which is ROLE.
func (s *nodeScript) ask(as Credentials) {
	s.node.Ask(as, resp.Command("ROLE"), 1, func(replies []resp.Reply, err error) {
		if err != nil {
			s.log.Addf("failed: %v", err)
		} else {
			s.log.Addf("%s", replies[0].Text())
		}
	})
}

func (s *nodeScript) borrow(kind requestKind, login Login) {
	s.node.Borrow(login, kind == briefLoan, kind == lockedLoan, s, func(loan *DedicatedConn, err error) {
		if err != nil {
			s.log.Addf("failed: %v", err)
		} else {
			s.loan = loan
			s.log.Addf("lent")
		}
	})
}

func (s *nodeScript) expectSent(socket int, want string) {
	s.t.Helper()
	s.host.Pass(0)
	if socket >= len(s.host.Sockets) {
		s.t.Fatalf("socket %d has not been dialled", socket)
	}
	if got := s.host.Sockets[socket].TakeWritten(); got != want {
		s.t.Fatalf("socket %d was sent %q, want %q", socket, got, want)
	}
}

// exchange checks what a socket has been sent, and has the replies arrive.
func (s *nodeScript) exchange(socket int, requests string, replies ...string) {
	s.t.Helper()
	s.expectSent(socket, requests)
	s.host.Sockets[socket].Receive(replies...)
}

func (s *nodeScript) expectTold(want string) {
	s.t.Helper()
	s.host.Pass(0)
	if got := s.log.Take(); got != want {
		s.t.Fatalf("told %q, want %q", got, want)
	}
}

// expectOpen checks which sockets are open. want has an "o" for each that is, and an "x" for each other.
func (s *nodeScript) expectOpen(want string) {
	s.t.Helper()
	got := ""
	for _, socket := range s.host.Sockets {
		if socket.Closed() {
			got += "x"
		} else {
			got += "o"
		}
	}
	if got != want {
		s.t.Fatalf("the sockets are %q, want %q", got, want)
	}
}

func TestAPooledConnectionIsUsedAgainWithoutAHandshake(t *testing.T) {
	s := newNodeScript(t)
	s.ask(app)
	s.exchange(0, "ROLE", "+again")
	s.expectTold("again")
	s.expectOpen("o")
}

func TestAQuestionWhosePooledConnectionIsLostGoesOnANewOne(t *testing.T) {
	s := newNodeScript(t)
	s.ask(app)
	s.host.Sockets[0].Fail(io.EOF)
	s.exchange(1, newConnHandshake+"; ROLE", "+OK", helloReply, firstProcessInfo, "+answer")
	s.expectTold("answer")
}

func TestALongLoanLeavesTheLastPooledConnectionAlone(t *testing.T) {
	s := newNodeScript(t)
	s.borrow(longLoan, Login{Credentials: app, DB: 3})
	s.exchange(1, "AUTH app secret; HELLO 2; SELECT 3; INFO server", "+OK", helloReply, "+OK", firstProcessInfo)
	s.expectTold("lent")
	s.expectSent(0, "")
}

func TestAConnectionComesBackFromALoanProvedAndWithoutItsClientsName(t *testing.T) {
	s := newNodeScript(t)
	s.borrow(briefLoan, Login{Credentials: app, Name: "worker"})
	s.exchange(0, "HELLO 2 SETNAME worker", helloReply)
	s.expectTold("lent")
	s.loan.Release()
	s.expectSent(0, "PING <1>; HELLO 2 SETNAME ")

	// The next borrower need not wait for those replies, and gets none of them.
	s.borrow(briefLoan, Login{Credentials: app})
	s.host.Sockets[0].Receive("$<1>", helloReply, "+its own")
	s.expectTold("lent; borrower got its own")
}

func TestAtMaxclientsARequestWaitsForAConnectionToComeBack(t *testing.T) {
	s := newNodeScript(t)
	s.borrow(briefLoan, Login{Credentials: app})
	s.ask(app)
	s.exchange(1, newConnHandshake+"; ROLE", "-ERR max number of clients reached")
	s.expectTold("lent")

	s.loan.Release()
	s.exchange(0, "PING <1>; ROLE", "$<1>", "+answer")
	s.expectTold("answer")
	s.expectOpen("ox")
}

func TestAClientOutlivesAChangeOfItsPassword(t *testing.T) {
	s := newNodeScript(t)
	s.borrow(longLoan, Login{Credentials: app})
	s.exchange(1, newConnHandshake, "-WRONGPASS", "-NOAUTH", "-NOAUTH")
	s.expectTold("lent")
	if s.loan.Conn() != s.host.Sockets[0] {
		t.Error("it has not got the connection that is still logged in")
	}
}

func TestAWrongPasswordIsNotLetInOnItsUsersConnection(t *testing.T) {
	s := newNodeScript(t)
	s.node.Verify(redisconn.NewCredentials("app", "wrong"), 0, func(user *UserPool, err error) {
		s.log.Addf("let in: %t, denied: %t", user != nil, Denied(err))
	})
	s.exchange(0, "AUTH app wrong", "-WRONGPASS")
	s.expectTold("let in: false, denied: true")
}

func TestADatabaseIsSelectedAsTheUserWhoChoseIt(t *testing.T) {
	s := newNodeScript(t)
	s.borrow(longLoan, Login{Credentials: app, DB: 3, SelectedAs: redisconn.NewCredentials("admin", "other")})
	s.exchange(1, "AUTH app secret; HELLO 2; SELECT 3; INFO server", "+OK", helloReply, "-NOPERM", firstProcessInfo)
	s.exchange(1, "AUTH admin other; SELECT 3", "+OK", "+OK")
	s.exchange(1, "AUTH app secret", "+OK")
	s.expectTold("lent")
}

func TestANodeMovesOnlyWhenEightDialsInARowReachAnotherProcess(t *testing.T) {
	s := newNodeScript(t)
	s.borrow(longLoan, Login{Credentials: app})
	for socket := 1; socket <= 7; socket++ {
		s.exchange(socket, newConnHandshake, "+OK", helloReply, secondProcessInfo)
	}
	s.expectOpen("oxxxxxxxo")
	s.exchange(8, newConnHandshake, "+OK", helloReply, secondProcessInfo)
	s.expectTold("lent")
	s.expectOpen("xxxxxxxxo")
	if s.node.Generation() != 1 {
		t.Errorf("the generation is %d", s.node.Generation())
	}
}

func TestTheLossOfAUsersLastConnectionVoidsItsGrants(t *testing.T) {
	s := newNodeScript(t)
	grant := s.node.UserPoolOf(app).NewGrant()
	if !grant.Valid() {
		t.Fatal("a new grant is void")
	}
	s.borrow(briefLoan, Login{Credentials: app})
	s.host.Sockets[0].Fail(io.EOF)
	s.expectTold("lent; lost: EOF")
	if grant.Valid() {
		t.Error("the grant still stands")
	}
}

func TestAPoolKeepsTwoConnectionsAliveAndClosesTheRestOfABurst(t *testing.T) {
	s := newNodeScript(t)
	s.ask(app)
	s.ask(app)
	s.ask(app)
	s.exchange(0, "ROLE", "+a")
	s.exchange(1, newConnHandshake+"; ROLE", "+OK", helloReply, firstProcessInfo, "+b")
	s.exchange(2, newConnHandshake+"; ROLE", "+OK", helloReply, firstProcessInfo, "+c")

	s.host.Pass(time.Second)
	s.node.users.tick(keepAliveAfter, s.host.Now())
	s.expectSent(0, "")
	s.exchange(1, "PING", "+PONG")
	s.exchange(2, "PING", "+PONG")
	s.expectOpen("ooo")

	s.host.Pass(surplusLife)
	s.node.users.tick(keepAliveAfter, s.host.Now())
	s.expectOpen("xoo")
}

func TestClosingANodeFailsItsRequestsAndClosesItsConnections(t *testing.T) {
	s := newNodeScript(t)
	s.ask(app)
	s.node.Close()
	s.expectTold("failed: " + errNodeClosed.Error())
	s.expectOpen("x")
}
