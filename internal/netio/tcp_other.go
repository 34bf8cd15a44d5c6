//go:build !linux

package netio

import (
	"errors"
	"net"
)

// Only Linux lets a socket stop listening and start again, or says what it has retransmitted.

func setListening(net.Listener, bool) error { return errors.ErrUnsupported }
func acknowledged(int) bool                 { return false }
