//go:build !linux

package netio

import (
	"net"
	"syscall"

	"github.com/nearside/nearside/internal/wire"
)

// loops exist only on Linux.
type loops struct{}

func startLoops(*Driver) *loops                                 { return nil }
func (*loops) stop()                                            {}
func (*loops) take(*conn, net.Conn) socketLink                  { return nil }
func (*loops) serve(net.Listener, wire.Acceptor) (func(), bool) { return func() {}, false }

func receive(fd int, p []byte) (int, error)  { return syscall.Read(fd, p) }
func transmit(fd int, p []byte) (int, error) { return syscall.Write(fd, p) }
