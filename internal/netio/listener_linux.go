package netio

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/nearside/nearside/internal/wire"
)

const acceptBurst = 32 // the most clients accepted in one round

// listener accepts clients on the first loop.
type listener struct {
	descriptor
	loops  *loops
	addr   net.Addr
	accept wire.Acceptor
}

// serve has the first loop accept from a copy of from's descriptor, if it can.
func (ls *loops) serve(from net.Listener, accept wire.Acceptor) (stop func(), ok bool) {
	plain, ok := from.(syscall.Conn)
	if ls == nil || !ok {
		return func() {}, false
	}
	fd, err := dup(plain)
	if err != nil {
		return func() {}, false
	}
	if _, ok := from.Addr().(*net.TCPAddr); ok { // what package net sets on each client, they inherit from here
		err = errors.Join(
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 15),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 9))
	}
	l := &listener{loops: ls, addr: from.Addr(), accept: accept}
	l.open(ls.all[0], fd, l.ready)
	if err != nil || l.want(unix.EPOLLIN) != nil {
		l.close()
		return func() {}, false
	}
	return l.close, true
}

func (l *listener) ready(t *turn, _ uint32) {
	var peer unix.RawSockaddrAny
	for range acceptBurst {
		fd, err := l.use(func(fd int) (int, error) { return nextClient(fd, &peer) })
		switch {
		case err == nil:
			c := t.d.admit(t, l.localAddr(fd), remoteAddr(&peer), wire.Peer{Room: roomAt(fd)}, l.accept)
			c.attach(t, l.loops.newSocket(c, fd))
		case errors.Is(err, unix.EAGAIN), errors.Is(err, net.ErrClosed):
			return
		case !errors.Is(err, unix.ECONNABORTED):
			l.pause(t, err)
			return
		}
	}
}

// nextClient polls first. That is cheaper than an accept that fails, and passing a
// listener to a child process can leave it blocking, which would hang the loop.
func nextClient(fd int, peer *unix.RawSockaddrAny) (int, error) {
	poll, now := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}, unix.Timespec{}
	if n, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0); n != 1 {
		return 0, unix.EAGAIN
	}
	size := uint32(unix.SizeofSockaddrAny)
	client, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd), uintptr(unsafe.Pointer(peer)), uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(client), nil
}

func (l *listener) pause(t *turn, why error) {
	t.d.log.Warn("cannot accept a client", zap.Error(why))
	_ = l.want(0)
	t.d.spawn(func(t *turn) {
		time.Sleep(acceptPause)
		if err := l.want(unix.EPOLLIN); err != nil {
			_ = l.want(0)
			l.pause(t, err)
		}
	})
}

func (l *listener) localAddr(client int) net.Addr {
	if tcp, ok := l.addr.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		switch own, _ := syscall.Getsockname(client); own := own.(type) {
		case *syscall.SockaddrInet4:
			return &net.TCPAddr{IP: own.Addr[:], Port: own.Port}
		case *syscall.SockaddrInet6:
			return &net.TCPAddr{IP: own.Addr[:], Port: own.Port}
		}
	}
	return l.addr
}

// remoteAddr reads a sockaddr_in or a sockaddr_in6. Anything else is a Unix socket's.
func remoteAddr(peer *unix.RawSockaddrAny) net.Addr {
	raw := (*[unix.SizeofSockaddrAny]byte)(unsafe.Pointer(peer))
	port := int(binary.BigEndian.Uint16(raw[2:]))
	switch peer.Addr.Family {
	case unix.AF_INET:
		return &net.TCPAddr{IP: slices.Clone(raw[4:8]), Port: port}
	case unix.AF_INET6:
		return &net.TCPAddr{IP: slices.Clone(raw[8:24]), Port: port}
	}
	return &net.UnixAddr{Name: "@", Net: "unix"}
}
