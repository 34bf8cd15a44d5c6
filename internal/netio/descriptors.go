package netio

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nearside/nearside/internal/wire"
)

// roomAt says how many descriptors are left, from the one that a client has just been
// given. The system always gives out the lowest that is free. So if no client keeps one of
// the highest, those stay free for Redis, whatever else the process has open.
func roomAt(fd int) wire.Room {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return wire.Ample
	}
	all := int(min(limit.Cur, 1<<30))
	kept := min(max(all/16, 32), all/4)
	switch {
	case fd >= all-kept:
		return wire.NoRoom
	case fd >= all-2*kept:
		return wire.Scarce
	}
	return wire.Ample
}

// isReadable reports whether a socket may have bytes, an end or an error to read.
func isReadable(fd uintptr) bool {
	watched := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	n, err := unix.Poll(watched[:], 0)
	return n > 0 || err != nil
}

// queuedInput returns how many bytes a socket holds for reading.
func queuedInput(fd int) int {
	n, _ := unix.IoctlGetInt(fd, queuedInputRequest) // a socket that fails here fails its next read too
	return n
}

// withDescriptor calls f with a socket's descriptor.
func withDescriptor(socket syscall.Conn, f func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
