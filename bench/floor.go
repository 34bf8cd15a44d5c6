//go:build linux

package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nearside/nearside/internal/resp"
)

// floor starts this program again, as serveFloor.
func (s *scope) floor() contender {
	self, err := os.Executable()
	s.check(err)
	addr := freeAddr()
	return s.launch("the floor", addr, "", self, "-floor", addr)
}

// serveFloor is the least that a server can do for the standard GET: it parses
// nothing, and writes one fixed reply for each request's worth of bytes. Its system
// calls are raw, so Go's scheduler adds nothing to them.
func serveFloor(s *scope, addr string) {
	listener, err := net.Listen("tcp", addr)
	s.check(err)
	file, err := listener.(*net.TCPListener).File()
	s.check(err)
	defer func() { _ = file.Close() }()
	s.check(listener.Close())
	poll, err := unix.EpollCreate1(0)
	s.check(err)
	watch := func(fd int) {
		s.check(unix.EpollCtl(poll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}))
	}
	listening := int(file.Fd())
	watch(listening)

	var (
		input   [16 << 10]byte
		events  [1024]unix.EpollEvent
		partial [1 << 16]int // by descriptor, the bytes of a request that is not whole yet
	)
	requestSize := len(resp.AppendCommand(nil, "GET", key(0)))
	reply := fmt.Appendf(nil, "$%d\r\n%s\r\n", len(value), value)
	replies := bytes.Repeat(reply, len(input)/requestSize+1)
	const noTimeout = ^uintptr(0) // -1
	for {
		ready, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT,
			uintptr(poll), uintptr(unsafe.Pointer(&events)), uintptr(len(events)), noTimeout, 0, 0)
		for _, event := range events[:max(int(ready), 0)] {
			fd := int(event.Fd)
			if fd == listening {
				if client, _, err := unix.Accept(fd); err == nil {
					s.check(unix.SetsockoptInt(client, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
					partial[client] = 0
					watch(client)
				}
				continue
			}
			n, _, _ := unix.RawSyscall(unix.SYS_READ,
				uintptr(fd), uintptr(unsafe.Pointer(&input)), uintptr(len(input)))
			if int(n) <= 0 {
				_ = unix.Close(fd)
				continue
			}
			pending := partial[fd] + int(n)
			partial[fd] = pending % requestSize
			length := pending / requestSize * len(reply)
			// A client that has gone is found by the next read.
			_, _, _ = unix.RawSyscall(unix.SYS_WRITE,
				uintptr(fd), uintptr(unsafe.Pointer(&replies[0])), uintptr(length))
		}
	}
}
