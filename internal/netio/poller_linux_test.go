package netio

import (
	"net"
	"testing"
)

func TestACheckWaitsForASendUnlessNothingIsKnownToBeSetAside(t *testing.T) {
	if !mayHaveSetAside(noDescriptor) {
		t.Error("a question that failed was taken for an answer")
	}
	besideAnUnreadConn(t, func(l *unreadConn, _ net.Conn) {
		l.arrive(l.encode("1"))
		l.eventually("a socket at rest has nothing set aside", func() (none bool) {
			l.Do(func() { none = !mayHaveSetAside(l.conn.priority.fd) })
			return none
		})
	})
}
