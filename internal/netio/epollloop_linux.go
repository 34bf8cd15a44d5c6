package netio

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nearside/nearside/internal/clock"
)

const (
	// roundSize is the most events between two runs of Soon.
	roundSize = 128
	// timeSlice is how long a busy loop keeps other goroutines waiting.
	timeSlice = time.Millisecond
)

// epollLoop is a loop that owns many plain sockets, with a goroutine that serves them in rounds:
//
//  1. It asks epoll what is ready. Events are level-triggered.
//  2. In the loop, it reads each ready socket once, and sends to those that have room again.
//  3. Outside the loop, it runs the callbacks for what it has read. Other goroutines can send to
//     its sockets meanwhile.
//  4. It sends the round's hits, runs the timers, accepts clients, and runs the calls of Soon.
type epollLoop struct {
	*loop
	epoll   *epoll
	sockets atomic.Int32 // how many it owns

	// These belong to the loop's own goroutine.
	yield *watch // of an eventfd, which ends the goroutine's next wait at once
	round round
}

func newEpollLoop() (*epollLoop, error) {
	ep, err := newEpoll()
	if err != nil {
		return nil, err
	}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		ep.close()
		return nil, err
	}
	yield := ep.newWatch(fd, func(*worker, uint32) {})
	err = yield.setEvents(unix.EPOLLIN | unix.EPOLLET)
	if err != nil {
		yield.close()
		ep.close()
		return nil, err
	}
	return &epollLoop{loop: newLoop(), epoll: ep, yield: yield}, nil
}

// watchOutsideLoop takes over a descriptor that is no endpoint's. When that is ready, the loop's
// goroutine calls ready outside the loop, so ready may run callbacks.
func (l *epollLoop) watchOutsideLoop(fd int, ready func(*worker)) *watch {
	return l.epoll.newWatch(fd, func(*worker, uint32) { l.round.addCall(ready) })
}

// run is the loop's goroutine. It returns when the epoll instance is closed.
func (l *epollLoop) run(w *worker) {
	var events [roundSize]unix.EpollEvent
	ready := make([]readyEvent, 0, roundSize)
	// Each time the function returns false, Read waits for the instance and calls it again.
	_ = l.epoll.raw.Read(func(epollFD uintptr) bool {
		sliceEnd := clock.Now() + timeSlice
		for clock.Now() < sliceEnd {
			n, _ := sysReadyEvents(int(epollFD), events[:])
			if n == 0 && !w.hasCallbacksDue() {
				return false
			}
			ready = l.epoll.appendHandlers(ready[:0], events[:n])
			l.runRound(w, ready)
			clear(ready)
		}
		// The goroutine waits for an event that has already come, so that others can run.
		// Gosched would not do: Go polls the network only when nothing can run.
		sysSignalEvent(l.yield.fd)
		return false
	})
}

func (l *epollLoop) runRound(w *worker, ready []readyEvent) {
	for len(ready) > 0 {
		l.enter(w)
		for len(ready) > 0 && l.round.hasRoom() {
			ready[0].handle(w, ready[0].events)
			ready = ready[1:]
		}
		l.leave(w)
		l.round.deliver(w)
	}
	w.runMailedLoops()
	l.round.runCalls(w)
	if w.hasCallbacksDue() {
		w.runDueCallbacks()
	}
}
