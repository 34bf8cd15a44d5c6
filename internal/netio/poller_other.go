//go:build !linux

package netio

import (
	"slices"

	"golang.org/x/sys/unix"
)

const queuedInputRequest = 0x4004667f // FIONREAD on macOS and the BSDs

// poller says which of many descriptors are readable, in one system call whose cost grows with
// their number. Its owner locks it. The zero value is empty.
type poller struct {
	watched []unix.PollFd
	ready   []int
}

func (p *poller) add(fd int) error {
	p.watched = append(p.watched, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	return nil
}

func (p *poller) remove(fd int) {
	p.watched = slices.DeleteFunc(p.watched, func(w unix.PollFd) bool { return int(w.Fd) == fd })
}

// readable does not wait. The result is lent until the next call.
func (p *poller) readable() ([]int, error) {
	_, err := unix.Poll(p.watched, 0)
	if err != nil {
		return nil, err
	}
	p.ready = p.ready[:0]
	for _, w := range p.watched {
		if w.Revents != 0 {
			p.ready = append(p.ready, int(w.Fd))
		}
	}
	return p.ready, nil
}

// mayHaveSetAside is true, since only Linux says what a socket has set aside.
func mayHaveSetAside(int) bool { return true }
