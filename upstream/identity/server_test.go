package identity_test

import (
	"testing"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/internal/scripted"
)

// contact returns what a connection has learnt that may not run INFO.
func contact(peer, role string, clientID int) identity.Contact {
	hello := resp.Reply("%2\r\n$4\r\nrole\r\n")
	hello = resp.AppendBulk(hello, role)
	hello = resp.AppendBulk(hello, "id")
	hello = resp.AppendHeader(hello, ':', clientID)
	return identity.Contact{Hello: hello, Peer: peer, IDFloor: 10}
}

func withRunID(c identity.Contact, runID string) identity.Contact {
	c.Info = scripted.Frame("$run_id:" + runID + "\r\n")
	return c
}

func met(c identity.Contact) *identity.Server {
	server := new(identity.Server)
	server.Meet(c, false)
	server.Accept(c)
	return server
}

func TestAnotherProcessIsToldByItsRunIDOrElseBySigns(t *testing.T) {
	first := withRunID(contact("a", "master", 10), "one")
	cases := []struct {
		name    string
		contact identity.Contact
		isOther bool
	}{
		{"the same run id, whatever the signs", withRunID(contact("b", "master", 3), "one"), false},
		{"another run id", withRunID(contact("a", "master", 11), "two"), true},
		{"no sign", contact("a", "master", 11), false},
		{"another peer", contact("b", "master", 11), true},
		{"a client id that has gone backwards", contact("a", "master", 3), true},
	}
	for _, c := range cases {
		if got := met(first).IsOther(c.contact); got != c.isOther {
			t.Errorf("%s: IsOther is %t", c.name, got)
		}
	}
}

func TestAPrimaryAtTheAddressOfADemotedOneIsAnother(t *testing.T) {
	server := met(contact("a", "master", 10))
	server.Demote()
	if server.IsOther(contact("a", "replica", 11)) || !server.IsOther(contact("a", "master", 11)) {
		t.Error("the roles do not tell the processes apart")
	}
}

func TestAnAddressThatBalancesTakesMoreDialsToMove(t *testing.T) {
	server := met(contact("a", "master", 10))
	if server.HasMoved(7) || !server.HasMoved(8) {
		t.Error("it does not take eight dials")
	}
	server.NoteBalanced()
	if server.HasMoved(63) || !server.HasMoved(64) {
		t.Error("it does not take 64 dials once the address balances")
	}
}

func TestANewProcessStartsANewGenerationAndIsTrustedAnew(t *testing.T) {
	server := met(contact("a", "master", 10))
	server.Distrust("its pushes come late")
	if server.Ordered() || server.Generation() != 0 {
		t.Fatalf("Ordered is %t in generation %d", server.Ordered(), server.Generation())
	}
	server.Meet(contact("b", "master", 1), false)
	if !server.Ordered() || server.Generation() != 1 {
		t.Errorf("Ordered is %t in generation %d", server.Ordered(), server.Generation())
	}
}
