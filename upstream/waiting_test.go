package upstream

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/upstream/monitor"
)

const fullReply = "-ERR max number of clients reached"

func (s *nodeScript) expectDials(want int) {
	s.t.Helper()
	s.host.Pass(0)
	if got := len(s.host.Sockets) - 1; got != want {
		s.t.Fatalf("there have been %d dials, want %d", got, want)
	}
}

// borrowMany asks for so many long loans, each with its number as its database.
func (s *nodeScript) borrowMany(count int) {
	for db := 1; db <= count; db++ {
		s.borrow(longLoan, Login{Credentials: app, DB: db})
	}
}

func (s *nodeScript) acceptLoan(socket int, db string) {
	s.t.Helper()
	s.exchange(socket, "AUTH app secret; HELLO 2; SELECT "+db+"; INFO server", "+OK", helloReply, "+OK", firstProcessInfo)
}

func TestDialsTakeTurnsInTheOrderOfTheirRequestsAndWithNoDeadline(t *testing.T) {
	s := newNodeScript(t)
	s.borrowMany(maxDials + 2)
	s.host.Pass(2 * poolWait)
	s.expectDials(maxDials)

	s.acceptLoan(2, "2")
	s.borrow(longLoan, Login{Credentials: app, DB: 99})
	s.expectDials(maxDials + 1)
	s.acceptLoan(maxDials+1, "33")
	s.acceptLoan(maxDials+2, "34")
	s.acceptLoan(maxDials+3, "99")
	s.expectTold("lent; lent; lent; lent")
}

func TestAQuestionDoesNotWaitBehindLoansForItsTurn(t *testing.T) {
	s := newNodeScript(t)
	s.borrowMany(2 * maxDials)
	s.ask(app)
	s.ask(app)
	s.ask(app)
	s.exchange(0, "ROLE", "+first")
	s.acceptLoan(1, "1")
	s.exchange(0, "ROLE", "+second")
	s.exchange(maxDials+1, newConnHandshake+"; ROLE", "+OK", helloReply, firstProcessInfo, "+third")
	s.expectTold("first; lent; second; third")
}

func TestClosingANodeFailsThoseWhoWaitTheirTurn(t *testing.T) {
	s := newNodeScript(t)
	s.borrowMany(2 * maxDials)
	s.node.Close()
	s.expectDials(maxDials)
	if failed := strings.Count(s.log.Take(), "failed"); failed != 2*maxDials {
		t.Errorf("%d have failed", failed)
	}
}

func TestAtMaxclientsAQuestionGetsTheConnectionThatLoansCannotHave(t *testing.T) {
	s := newNodeScript(t)
	s.borrow(longLoan, Login{Credentials: app})
	s.exchange(1, newConnHandshake, fullReply)
	s.ask(app)
	s.ask(app)
	s.exchange(0, "ROLE", "+first")
	s.exchange(0, "ROLE", "+second")
	s.expectTold("first; second")
}

func TestAtMaxclientsALoanLeavesTheLastRoomForQuestions(t *testing.T) {
	s := newNodeScript(t)
	s.borrow(longLoan, Login{Credentials: app})
	s.exchange(1, newConnHandshake, "+OK", helloReply, firstProcessInfo)
	s.expectTold("lent")
	s.borrow(longLoan, Login{Credentials: app})
	s.exchange(2, newConnHandshake, fullReply)
	s.host.Sockets[0].Fail(io.EOF)

	s.host.Pass(monitor.FullPause + time.Millisecond)
	last := len(s.host.Sockets) - 1
	s.exchange(last, newConnHandshake, "+OK", helloReply, firstProcessInfo)
	s.expectTold("")
	s.ask(app)
	s.exchange(last, "ROLE", "+answer")
}
