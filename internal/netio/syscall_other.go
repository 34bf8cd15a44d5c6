//go:build !linux

package netio

import "syscall"

func sysReceive(fd int, p []byte) (int, error) { return syscall.Read(fd, p) }
func sysSend(fd int, p []byte) (int, error)    { return syscall.Write(fd, p) }
