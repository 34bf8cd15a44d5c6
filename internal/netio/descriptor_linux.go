package netio

import (
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// descriptor is a file descriptor of a loop. Any goroutine may use or close it.
type descriptor struct {
	mu     sync.RWMutex // shared during a system call, so that fd is not closed and reused
	loop   *loop        // nil unless it is open
	fd     int32
	events uint32 // what epoll is watching for
}

func (f *descriptor) open(l *loop, fd int, ready source) {
	f.loop, f.fd = l, int32(fd)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sources[f.fd] = ready
}

func (f *descriptor) use(call func(fd int) (int, error)) (int, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.loop == nil {
		return 0, net.ErrClosed
	}
	return call(int(f.fd))
}

func (f *descriptor) want(events uint32) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.control(events)
}

// control sets the events that are watched for. With none the descriptor leaves epoll,
// which would otherwise report a hang-up for ever. The caller holds mu.
func (f *descriptor) control(events uint32) (err error) {
	op := unix.EPOLL_CTL_MOD
	switch {
	case f.loop == nil || events == f.events:
		return nil
	case f.events == 0:
		op = unix.EPOLL_CTL_ADD
	case events == 0:
		op = unix.EPOLL_CTL_DEL
	}
	f.events = events
	_ = f.loop.raw.Control(func(epoll uintptr) { // fails only once the loop has stopped
		err = unix.EpollCtl(int(epoll), op, int(f.fd), &unix.EpollEvent{Events: events, Fd: f.fd})
	})
	return os.NewSyscallError("epoll_ctl", err)
}

func (f *descriptor) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.loop; l != nil {
		_ = f.control(0) // closing is not enough while a copy of the descriptor lives
		l.mu.Lock()
		delete(l.sources, f.fd)
		l.mu.Unlock()
		_, _ = rawCall(unix.SYS_CLOSE, int(f.fd), nil, 0, 0)
		f.loop = nil
	}
}

// rawCall makes a system call that never blocks, without the scheduler's bookkeeping.
func rawCall(trap uintptr, fd int, p unsafe.Pointer, a, b uintptr) (int, error) {
	n, _, errno := syscall.RawSyscall6(trap, uintptr(fd), uintptr(p), a, b, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// receive and transmit skip the kernel's file layer, which read and write go through.
func receive(fd int, p []byte) (int, error) {
	return rawCall(unix.SYS_RECVFROM, fd, unsafe.Pointer(&p[0]), uintptr(len(p)), unix.MSG_DONTWAIT)
}

func transmit(fd int, p []byte) (int, error) {
	return rawCall(unix.SYS_SENDTO, fd, unsafe.Pointer(&p[0]), uintptr(len(p)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}
