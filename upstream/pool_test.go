package upstream

import (
	"strings"
	"testing"
)

// newReturnedConnScript has a client give socket 1 back, while socket 0 is ready in the pool.
func newReturnedConnScript(t *testing.T) *nodeScript {
	s := newNodeScript(t)
	s.ask(app)
	s.ask(app)
	s.exchange(0, "ROLE", "+a")
	s.exchange(1, newConnHandshake+"; ROLE", "+OK", helloReply, firstProcessInfo, "+b")
	s.borrow(longLoan, Login{Credentials: app})
	s.expectTold("a; b; lent")
	s.loan.Release()
	s.expectSent(1, "")
	return s
}

func TestAReturnedConnectionsTokenGoesAheadOfItsNextRequest(t *testing.T) {
	s := newReturnedConnScript(t)
	s.ask(app)
	s.host.Pass(0)
	sent := s.host.Sockets[1].TakeWritten()
	if !strings.HasPrefix(sent, "PING ") || !strings.HasSuffix(sent, "; ROLE") {
		t.Fatalf("it was sent %q", sent)
	}
}

func TestASecondReplyAheadOfThatTokenClosesOnlyItsConnection(t *testing.T) {
	s := newReturnedConnScript(t)
	grant := s.node.UserPoolOf(app).NewGrant()
	s.host.Sockets[1].Receive("+second")
	s.expectOpen("ox")
	if !grant.Valid() {
		t.Error("the user's clients have to log in again")
	}
}

func TestOnlyTheClientThatGaveAConnectionBackBorrowsItWithoutAToken(t *testing.T) {
	const worker, other = 1, 2
	s := newReturnedConnScript(t)
	borrowAndReturn := func(client int64) (sent string) {
		s.node.UserPoolOf(app).Take(client, &Login{Credentials: app}, false, s).ReleaseFrom(client)
		s.host.Pass(0)
		return s.host.Sockets[1].TakeWritten()
	}
	token := strings.TrimPrefix(borrowAndReturn(worker), "PING ")
	s.host.Sockets[1].Receive("$" + token)
	if sent := borrowAndReturn(worker); sent != "" {
		t.Errorf("%q went ahead of the same client", sent)
	}
	if sent := borrowAndReturn(other); !strings.HasPrefix(sent, "PING ") {
		t.Errorf("%q went ahead of another client", sent)
	}
}
