package netio

import (
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// eventHandler takes the events of one descriptor. It is called in the loop, and may be called
// for a descriptor that is not ready, or that has just been closed.
type eventHandler func(w *worker, events uint32)

// readyEvent is a descriptor's events, with their handler.
type readyEvent struct {
	handle eventHandler
	events uint32
}

// epoll is an epoll instance, with a handler for each descriptor that it may watch. It is waited
// for in Go's own poller, so an idle loop holds no thread.
type epoll struct {
	file *os.File
	raw  syscall.RawConn // of file

	mu       sync.Mutex // guards handlers, since any goroutine may add one
	handlers map[int]eventHandler
}

func newEpoll() (*epoll, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, true) // which has NewFile give it to Go's poller
	ep := &epoll{file: os.NewFile(uintptr(fd), "epoll"), handlers: map[int]eventHandler{}}
	ep.raw, _ = ep.file.SyscallConn()
	err = ep.file.SetDeadline(time.Time{}) // fails if Go's poller has not taken it
	if err != nil {
		ep.close()
		return nil, err
	}
	return ep, nil
}

// newWatch takes over a descriptor, and returns a watch that has no events yet.
//
// The handler is not called before the first setEvents, so the caller has time to store the watch
// where the handler looks for it. That matters because the loop may still have an event for a
// closed descriptor of the same number.
func (ep *epoll) newWatch(fd int, handle eventHandler) *watch {
	return &watch{epoll: ep, fd: fd, handle: handle}
}

func (ep *epoll) register(fd int, handle eventHandler) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.handlers[fd] = handle
}

func (ep *epoll) unregister(fd int) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	delete(ep.handlers, fd)
}

// appendHandlers appends the events whose descriptors are still open, each with its handler.
func (ep *epoll) appendHandlers(ready []readyEvent, events []unix.EpollEvent) []readyEvent {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	for _, event := range events {
		if handle := ep.handlers[int(event.Fd)]; handle != nil {
			ready = append(ready, readyEvent{handle, event.Events})
		}
	}
	return ready
}

// close ends the wait for the instance. It leaves the watched descriptors open.
func (ep *epoll) close() { _ = ep.file.Close() }

// watch is one descriptor of an epoll instance. It has no lock, so it needs one owner.
type watch struct {
	epoll  *epoll
	handle eventHandler
	fd     int    // noDescriptor after close
	events uint32 // those that are watched for
}

// setEvents sets the events that are watched for. With none, the descriptor leaves the instance,
// which would otherwise report a hang-up for ever.
func (wt *watch) setEvents(events uint32) error {
	if wt.fd == noDescriptor || events == wt.events {
		return nil
	}
	operation := unix.EPOLL_CTL_MOD
	switch {
	case wt.events == 0:
		operation = unix.EPOLL_CTL_ADD
		wt.epoll.register(wt.fd, wt.handle)
	case events == 0:
		operation = unix.EPOLL_CTL_DEL
	}
	wt.events = events
	var err error
	_ = wt.epoll.raw.Control(func(epollFD uintptr) { // fails only once the instance is closed
		err = unix.EpollCtl(int(epollFD), operation, wt.fd, &unix.EpollEvent{Events: events, Fd: int32(wt.fd)})
	})
	return os.NewSyscallError("epoll_ctl", err)
}

// close closes the descriptor, unless it is closed.
func (wt *watch) close() {
	if wt.fd == noDescriptor {
		return
	}
	_ = wt.setEvents(0) // closing is not enough while a copy of the descriptor lives
	wt.epoll.unregister(wt.fd)
	sysClose(wt.fd)
	wt.fd = noDescriptor
}
