package netio

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	sendLimit = 1 << 20 // the most bytes that one write offers, so that a round stays short
	// imbalance is how many more connections the first loop takes before it shares them
	// out. Each that it gives away wakes another thread.
	imbalance = 2
	trouble   = unix.EPOLLERR | unix.EPOLLHUP // the events that the next read or write explains
)

// socket is the link of a plain socket on a loop.
type socket struct {
	descriptor
	c    *conn
	home *loop
}

func (ls *loops) newSocket(c *conn, fd int) *socket {
	home, least := ls.all[0], ls.all[0].load.Load()-imbalance+1
	for _, l := range ls.all[1:] {
		if load := l.load.Load(); load < least {
			home, least = l, load
		}
	}
	home.load.Add(1)
	s := &socket{c: c, home: home}
	s.open(home, fd, s.ready)
	return s
}

// take moves a socket from Go's poller to a loop. It returns nil if it cannot.
func (ls *loops) take(c *conn, from net.Conn) socketLink {
	plain, ok := from.(syscall.Conn)
	if ls == nil || !ok {
		return nil
	}
	fd, err := dup(plain)
	if err != nil {
		return nil
	}
	_ = from.Close()
	return ls.newSocket(c, fd)
}

func (s *socket) ready(t *turn, events uint32) {
	if events&(unix.EPOLLIN|trouble) == 0 {
		s.resumeWriting(t, events)
		return
	}
	claim := s.c.priority == nil // a priority connection's bytes are never held
	wanted := s.c.wantsInput(claim)
	switch {
	case !wanted:
		s.watchFor(t, 0, unix.EPOLLIN)
	case s.c.priority != nil:
		s.c.priority.readReady(t)
	case s.c.side == serverSide:
		p, err := s.read(t)
		s.c.deliver(t, p, err)
	default:
		p, err := s.read(t)
		s.home.round.hold(clientRead{from: s, events: events, bytes: p, err: err})
		return // the round resumes the writing later, since a failed write would drop these bytes
	}
	s.resumeWriting(t, events)
}

// read returns bytes in the round's space, an error or neither.
func (s *socket) read(t *turn) ([]byte, error) {
	space := s.home.round.space(t)
	n, err := outcome(s.use(func(fd int) (int, error) { return receive(fd, space) }))
	return space[:n], err
}

// resumeWriting goes on with a stalled write, if the events allow it.
func (s *socket) resumeWriting(t *turn, events uint32) {
	if events&(unix.EPOLLOUT|trouble) == 0 {
		return
	}
	// Watching for EPOLLOUT is how the socket remembers that it is the conn's writer.
	watched := s.watchFor(t, 0, unix.EPOLLOUT)
	if watched&unix.EPOLLOUT == 0 {
		return
	}
	done := s.c.pump(t, s.send)
	if !done {
		s.stall(t)
	}
}

// watchFor adds and removes events, and returns those from before. It keeps EPOLLIN
// while that is wanted. A pause leaves it on until it fires, which it seldom does.
func (s *socket) watchFor(t *turn, add, remove uint32) (before uint32) {
	s.mu.Lock()
	if before = s.events; s.c.wantsInput(false) {
		add |= unix.EPOLLIN
	}
	err := s.control(before&^remove | add)
	s.mu.Unlock()
	if err != nil {
		s.c.fail(t, err)
	}
	return before
}

func (s *socket) watch(t *turn) { s.watchFor(t, 0, 0) }
func (s *socket) stall(t *turn) { s.watchFor(t, unix.EPOLLOUT, 0) }

func (s *socket) send(p []byte) (int, error) {
	return progress(s.use(func(fd int) (int, error) { return transmit(fd, p[:min(len(p), sendLimit)]) }))
}

// closeWrite leaves a failure for the next read to find.
func (s *socket) closeWrite() {
	_, _ = s.use(func(fd int) (int, error) { return 0, unix.Shutdown(fd, unix.SHUT_WR) })
}

func (s *socket) close() {
	s.home.load.Add(-1)
	s.descriptor.close()
}

func (s *socket) acknowledged() (is bool) {
	_, _ = s.use(func(fd int) (int, error) { // a closed socket is not
		is = acknowledged(fd)
		return 0, nil
	})
	return is
}

func (s *socket) number() int { return int(s.fd) }

func (s *socket) dup() (int, error) {
	return s.use(func(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) })
}
