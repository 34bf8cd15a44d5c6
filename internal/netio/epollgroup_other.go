//go:build !linux

package netio

import (
	"errors"
	"net"
	"time"

	"github.com/nearside/nearside/internal/wire"
)

// epollGroup exists only on Linux. Elsewhere a Driver has none, so no method here is called.
type epollGroup struct{}

func startEpoll(*Driver) *epollGroup { return nil }

func (*epollGroup) stop()                {}
func (*epollGroup) ringIn(time.Duration) {}

func (*epollGroup) take(*conn, net.Conn) (*endpoint, error) { return nil, errors.ErrUnsupported }

func (*epollGroup) serve(net.Listener, wire.Acceptor) (func(), error) {
	return nil, errors.ErrUnsupported
}
