package netio

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// queuedInputRequest is the ioctl that asks how many bytes a socket has for reading.
const queuedInputRequest = unix.SIOCINQ

// poller says which of many descriptors are readable, at a cost that does not grow with their
// number. Its owner locks it. The zero value is empty, and an empty one has no descriptor.
type poller struct {
	epoll  int               // open while there are events
	events []unix.EpollEvent // one for each descriptor, so that one call reports them all
	ready  []int             // the last result of readable
}

func (p *poller) add(fd int) error {
	if len(p.events) == 0 {
		epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("epoll_create1", err)
		}
		p.epoll = epoll
	}
	p.events = append(p.events, unix.EpollEvent{})
	err := unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
	if err != nil {
		p.remove(fd)
	}
	return os.NewSyscallError("epoll_ctl", err)
}

func (p *poller) remove(fd int) {
	_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_DEL, fd, nil) // fails only if add has
	p.events = p.events[:len(p.events)-1]
	if len(p.events) == 0 {
		_ = unix.Close(p.epoll)
	}
}

// readable does not wait. The poller must not be empty, and the result is lent until the next call.
func (p *poller) readable() ([]int, error) {
	n, err := sysReadyEvents(p.epoll, p.events)
	p.ready = p.ready[:0]
	for _, event := range p.events[:n] {
		p.ready = append(p.ready, int(event.Fd))
	}
	return p.ready, err
}

// mayHaveSetAside reports whether a socket may have packets that arrived while a system call was using
// it. It does not wait for that call. Linux counts such packets until it has queued the last of them, so
// if there are none, a poll that follows sees all that had arrived.
func mayHaveSetAside(fd int) bool {
	var memory [unix.SK_MEMINFO_BACKLOG + 1]uint32
	size := uint32(unsafe.Sizeof(memory))
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&memory)), uintptr(unsafe.Pointer(&size)), 0)
	answered := errno == 0 && size == uint32(unsafe.Sizeof(memory))
	return !answered || memory[unix.SK_MEMINFO_BACKLOG] > 0
}
