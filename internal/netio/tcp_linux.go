package netio

import (
	"errors"
	"math"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// setListening has a TCP socket start or stop listening, for every process that has it.
func setListening(l net.Listener, on bool) error {
	socket, ok := l.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	change := stopListening
	if on {
		change = startListening
	}
	return withDescriptor(socket, change)
}

func stopListening(fd int) error {
	own, err := unix.Getsockname(fd)
	if err != nil {
		return os.NewSyscallError("getsockname", err)
	}
	if err := unix.Shutdown(fd, unix.SHUT_RD); err != nil && !errors.Is(err, unix.ENOTCONN) {
		return os.NewSyscallError("shutdown", err)
	}
	// Shutdown releases a port that the kernel chose, so bind it again. For a fixed port this fails harmlessly.
	_ = unix.Bind(fd, own)
	// Turning this off keeps other programs from binding the port while nothing listens on it.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)
	return nil
}

func startListening(fd int) error {
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)   // or closed clients' sockets would be in the way
	return os.NewSyscallError("listen", unix.Listen(fd, math.MaxInt32)) // the kernel lowers that to its own limit
}

// acknowledged reports whether the peer's host answers the packets of a socket.
func acknowledged(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return true // it is not TCP, so the peer is on this host
	}
	return info.Retransmits == 0 && info.Probes <= 1 // one probe may be on its way
}
