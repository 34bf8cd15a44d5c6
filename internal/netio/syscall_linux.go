package netio

// This file has the system calls of the hot paths. None of them blocks, so they are made without
// the bookkeeping that lets Go's scheduler replace a thread that does.

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rawCall makes a system call whose first two arguments are a descriptor and a pointer.
func rawCall(trap uintptr, fd int, p unsafe.Pointer, third, fourth uintptr) (int, error) {
	n, _, errno := syscall.RawSyscall6(trap, uintptr(fd), uintptr(p), third, fourth, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// sysReceive uses recvfrom, which skips the kernel's file layer that read goes through.
func sysReceive(fd int, p []byte) (int, error) {
	return rawCall(unix.SYS_RECVFROM, fd, unsafe.Pointer(&p[0]), uintptr(len(p)), unix.MSG_DONTWAIT)
}

// sysSend uses sendto, for the same reason.
func sysSend(fd int, p []byte) (int, error) {
	return rawCall(unix.SYS_SENDTO, fd, unsafe.Pointer(&p[0]), uintptr(len(p)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// sysSendPieces is sysSend for bytes that lie in several places.
func sysSendPieces(fd int, pieces []unix.Iovec) (int, error) {
	message := unix.Msghdr{Iov: &pieces[0]}
	message.SetIovlen(len(pieces))
	return rawCall(unix.SYS_SENDMSG, fd, unsafe.Pointer(&message), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0)
}

func sysClose(fd int) {
	_, _ = rawCall(unix.SYS_CLOSE, fd, nil, 0, 0)
}

// sysReadyEvents fills events with those of an epoll instance that are ready, and does not wait.
func sysReadyEvents(epoll int, events []unix.EpollEvent) (int, error) {
	return rawCall(unix.SYS_EPOLL_PWAIT, epoll, unsafe.Pointer(&events[0]), uintptr(len(events)), 0)
}

// sysSignalEvent makes an eventfd ready.
func sysSignalEvent(fd int) {
	one := uint64(1)
	_, _ = rawCall(unix.SYS_WRITE, fd, unsafe.Pointer(&one), unsafe.Sizeof(one), 0)
}

// sysAccept returns the next client of a listener and fills in its address, or returns EAGAIN.
//
// It polls first. That is cheaper than an accept that fails, and passing a listener to a child
// process can leave it blocking, which would hang the loop.
func sysAccept(fd int, peer *unix.RawSockaddrAny) (int, error) {
	watched := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	var noWait unix.Timespec
	ready, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL,
		uintptr(unsafe.Pointer(&watched)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	if ready != 1 {
		return 0, unix.EAGAIN
	}
	size := uint32(unix.SizeofSockaddrAny)
	client, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd),
		uintptr(unsafe.Pointer(peer)), uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(client), nil
}
