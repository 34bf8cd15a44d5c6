package netio

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

// One check at the start of a round would miss this.
func TestARequestThatArrivesDuringARoundGoesAfterEarlierPriorityBytes(t *testing.T) {
	r := onOneLoop(t)
	seen := new(tally)
	l := r.newUnreadConn(nil, seen)
	second := r.connectWitness(seen)
	r.ask(second, "q", tally{})
	first, _ := r.connect(func(s *script, p []byte) {
		l.arrive([]byte("1"))
		r.send(second, "q")
		s.Write(p)
	})
	holder, _ := r.connect(func(*script, []byte) { // so that both are ready in the next round
		r.send(first, "1")
		r.send(second, "q")
	})
	r.send(holder, "1")
	r.expect(first, "1")
	r.expect(second, tally{}.String())
	r.expect(second, tally{bytes: 1}.String())
}

func TestACloseAfterPriorityBytesGoesBeforeAClientsBytes(t *testing.T) {
	besideAnUnreadConn(t, func(l *unreadConn, client net.Conn) {
		var fd int32
		l.Do(func() { fd = int32(l.conn.priority.fd) })
		l.arrive(l.encode("1"))
		l.check(l.socket.Close())
		l.eventually("the close's arrival", func() bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: fd, Events: unix.POLLRDHUP}}, 0)
			return n == 1
		})
		l.ask(client, "q", tally{bytes: 1, ends: 1})
	})
}
