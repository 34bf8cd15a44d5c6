package upstream

import (
	"testing"

	"github.com/nearside/nearside/internal/resp"
)

const (
	turnOn  = "CLIENT MAINT_NOTIFICATIONS ON"
	turnOff = "CLIENT MAINT_NOTIFICATIONS OFF"
)

// turnOnNotifications has Redis accept that from a client that speaks RESP3.
func (s *nodeScript) turnOnNotifications() {
	s.t.Helper()
	login := Login{Credentials: app, RESP3: true}
	s.node.RunHandshakes(login, []Handshake{handshakeOf(turnOn)}, func(replies []resp.Reply, _ *UserPool, _ error) {
		s.log.Addf("%s", replies[0].Text())
	})
	s.exchange(0, "HELLO 3; "+turnOn+"; PING <1>", helloReply, "+OK", "$<1>")
	s.expectTold("OK")
}

func TestMaintenanceNotificationsAreTurnedOffBeforeTheirConnectionIsPooled(t *testing.T) {
	s := newNodeScript(t)
	s.turnOnNotifications()
	s.exchange(0, turnOff, "+OK")
	s.borrow(briefLoan, Login{Credentials: app, RESP3: true})
	s.expectTold("lent")
	s.expectOpen("o")
}

func TestAConnectionWhoseNotificationsStayOnIsClosed(t *testing.T) {
	s := newNodeScript(t)
	s.turnOnNotifications()
	s.exchange(0, turnOff, "-ERR no")
	s.expectOpen("x")
}

func TestAcceptedNotificationsAreCachedOnlyForTheirProtocol(t *testing.T) {
	s := newNodeScript(t)
	s.turnOnNotifications()
	for _, resp3 := range []bool{true, false} {
		asked := handshakeOf(turnOn)
		asked.RESP3 = resp3
		cached := s.node.UserPoolOf(app).UseCachedHandshake(asked, s.host.Now()) != nil
		if cached != resp3 {
			t.Errorf("with RESP3 %t, cached is %t", resp3, cached)
		}
	}
}
