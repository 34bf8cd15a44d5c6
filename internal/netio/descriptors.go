package netio

// This file has the calls on descriptors that every system shares.

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nearside/nearside/internal/wire"
)

const noDescriptor = -1

// roomAt says how many descriptors are left, from the one that a client has just been
// given. The system always gives out the lowest that is free. So if no client keeps one of
// the highest, those stay free for Redis, whatever else the process has open.
func roomAt(fd int) wire.Room {
	var limit syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	if err != nil {
		return wire.Ample
	}
	all := int(min(limit.Cur, 1<<30))
	reserved := min(max(all/16, 32), all/4)
	switch {
	case fd >= all-reserved:
		return wire.NoRoom
	case fd >= all-2*reserved:
		return wire.Scarce
	}
	return wire.Ample
}

// readNow reads a socket without waiting. It returns bytes, an error such as io.EOF, or neither.
func readNow(fd int, p []byte) (int, error) {
	n, err := sysReceive(fd, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return ignoreTryAgain(n, err)
}

// sendNow writes to a socket without waiting, and returns how many bytes it took.
func sendNow(fd int, p []byte) (int, error) {
	return ignoreTryAgain(sysSend(fd, p))
}

// ignoreTryAgain turns "try again" into no bytes and no error.
func ignoreTryAgain(n int, err error) (int, error) {
	if err != nil && (errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)) {
		err = nil
	}
	return max(n, 0), err
}

// isReadable reports whether a socket may have bytes, an end or an error to read.
func isReadable(fd uintptr) bool {
	watched := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	n, err := unix.Poll(watched[:], 0)
	return n > 0 || err != nil
}

// queuedInput returns how many bytes a socket has for reading.
func queuedInput(fd int) int {
	n, _ := unix.IoctlGetInt(fd, queuedInputRequest) // a socket that fails here fails its next read too
	return n
}

// duplicate returns a new descriptor for the same socket.
func duplicate(fd int) (int, error) {
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
}

// descriptorOf returns the descriptor of a connection of package net, which is valid until that is
// closed. It returns noDescriptor if there is none.
func descriptorOf(socket io.Closer) int {
	found := noDescriptor
	_ = withDescriptor(socket, func(fd int) error {
		found = fd
		return nil
	})
	return found
}

// withDescriptor calls f with the descriptor of a connection or a listener of package net, and
// keeps it open meanwhile. It returns errors.ErrUnsupported for one that has none.
func withDescriptor(socket io.Closer, f func(fd int) error) error {
	system, ok := socket.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := system.SyscallConn()
	if err != nil {
		return err
	}
	closedErr := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	if closedErr != nil {
		return closedErr
	}
	return err
}
