package netio

import "golang.org/x/sys/unix"

const (
	// sendLimit is the most bytes that one send offers, so that a round stays short.
	sendLimit = 1 << 20
	// maxPieces is the most chunks that one send offers.
	maxPieces = 64
	// troubleEvents come unasked, and the next read or send says what they mean.
	troubleEvents = unix.EPOLLERR | unix.EPOLLHUP
)

// epollSocket is the transport of a plain socket on an epoll loop. It belongs to that loop.
type epollSocket struct {
	endpoint     *endpoint
	owner        *epollLoop
	watch        *watch
	readPriority func(*worker) // nil unless it is a priority connection
}

// newEpollEndpoint takes over a socket's descriptor, and returns an endpoint for it on a loop.
func newEpollEndpoint(c *conn, owner *epollLoop, fd int) *endpoint {
	e := newEndpoint(c, owner.loop)
	s := &epollSocket{endpoint: e, owner: owner}
	if c.priority != nil {
		s.readPriority = c.priority.readInCallback
	}
	e.transport = s
	e.gatherer = s
	e.fd = fd
	e.plain = true
	s.watch = owner.epoll.newWatch(fd, s.handle)
	owner.sockets.Add(1)
	return e
}

// handle is the socket's eventHandler.
func (s *epollSocket) handle(w *worker, events uint32) {
	if events&(unix.EPOLLIN|troubleEvents) != 0 {
		s.handleReadable(w)
	}
	if events&(unix.EPOLLOUT|troubleEvents) != 0 {
		s.handleWritable(w)
	}
}

func (s *epollSocket) handleReadable(w *worker) {
	e := s.endpoint
	switch {
	case !e.wantsInput():
		s.stopWatching(w, unix.EPOLLIN)
	case s.readPriority != nil:
		s.owner.round.addPriorityRead(s.readPriority)
	default:
		s.owner.round.read(e.conn, e.fd)
	}
}

func (s *epollSocket) handleWritable(w *worker) {
	s.endpoint.resumeSending(w)
	if s.endpoint.state != stalled {
		s.stopWatching(w, unix.EPOLLOUT)
	}
}

func (s *epollSocket) stopWatching(w *worker, event uint32) {
	err := s.watch.setEvents(s.watch.events &^ event)
	if err != nil {
		s.endpoint.fail(w, err)
	}
}

func (s *epollSocket) send(p []byte) (int, error) {
	return sendNow(s.endpoint.fd, p[:min(len(p), sendLimit)])
}

func (s *epollSocket) sendChunks(backlog *queue) (n, offered int, err error) {
	var pieces [maxPieces]unix.Iovec
	count := 0
	sent := backlog.taken
	for c := backlog.head; c != nil && count < maxPieces && offered < sendLimit; c = c.next {
		size := min(len(c.bytes)-sent, sendLimit-offered)
		pieces[count].Base = &c.bytes[sent]
		pieces[count].SetLen(size)
		count++
		offered += size
		sent = 0
	}
	n, err = ignoreTryAgain(sysSendPieces(s.endpoint.fd, pieces[:count]))
	if offered == sendLimit {
		offered = backlog.size // the rest waits for the next round
	}
	return n, offered, err
}

func (s *epollSocket) awaitRoom() error {
	return s.watch.setEvents(s.watch.events | unix.EPOLLOUT)
}

// setReading leaves a stop to handleReadable. Most pauses end before any input comes, and those
// then cost no system call.
func (s *epollSocket) setReading(on bool) error {
	if !on {
		return nil
	}
	return s.watch.setEvents(s.watch.events | unix.EPOLLIN)
}

func (s *epollSocket) closeWrite() {
	_ = unix.Shutdown(s.endpoint.fd, unix.SHUT_WR)
}

func (s *epollSocket) close() {
	s.owner.sockets.Add(-1)
	s.watch.close()
}
