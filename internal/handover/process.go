// Package handover replaces a running proxy with the binary now on disk, and keeps
// its listeners and its clients. tableflip starts the new process and passes the
// listeners; the clients follow over a socket pair.
//
//	old                              new
//	Upgrade: greets, starts it   →   Open: checks the version
//	                                 Listen: inherits or binds
//	                             ←   TakeOver: says that it is ready
//	Give: stops hits and accepting
//	sends the settings           →   accepts, and serves no hit
//	sends each client when it can →  adopts it
//	                             ←   confirms that it has them all
//	exits                        →   serves hits
//
// Until the new process is ready the old one has changed nothing, so it can carry on.
// If the new one dies before it confirms, the old one listens again, for the clients that it has.
// At no time does one process serve a hit while the other serves at all.
package handover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/cloudflare/tableflip"
	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/netio"
)

const (
	channelName = "hand-over"
	// startTimeout is how long a new process may take to be ready.
	startTimeout = 30 * time.Second
)

// Process is this process's place among those that follow each other. A program has one.
type Process struct {
	log         *zap.Logger
	pid         int
	upgrader    *tableflip.Upgrader
	predecessor *channel // nil in a process that no upgrade has started
	confirm     func()   // tells the predecessor, once, that this process's end is no failure
}

// Open fails if an upgrade has started this process, and its hand-over cannot be read.
func Open(log *zap.Logger) (*Process, error) {
	upgrader, err := tableflip.New(tableflip.Options{UpgradeTimeout: startTimeout})
	if err != nil {
		return nil, err
	}
	p := &Process{log: log, pid: os.Getpid(), upgrader: upgrader, confirm: func() {}}
	if !upgrader.HasParent() {
		return p, nil
	}
	f, err := upgrader.File(channelName)
	if err == nil && f == nil {
		err = errors.New("the running process has offered none")
	}
	if err == nil {
		p.predecessor, err = newChannel(f)
	}
	if err == nil {
		err = p.predecessor.checkGreeting()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the hand-over: %w", err)
	}
	return p, nil
}

// Listen returns the old process's listener for an address, or else binds it.
func (p *Process) Listen(network, addr string, mode fs.FileMode) (net.Listener, error) {
	return p.upgrader.ListenWithCallback(network, addr, func(network, addr string) (net.Listener, error) {
		return netio.Listen(network, addr, mode)
	})
}

// Inherits reports whether an upgrade has started this process.
func (p *Process) Inherits() bool { return p.predecessor != nil }

// Upgrade starts the binary now on disk, once the process before this one has gone, and
// returns when it is ready. After an error nothing has changed.
func (p *Process) Upgrade(ctx context.Context) (*Successor, error) {
	if p.pid == 1 {
		return nil, errors.New("this is a container's first process, and the container would end with it: replace the container instead")
	}
	select {
	case <-p.upgrader.Exit():
		return nil, errors.New("a hand-over has failed, after which this process cannot hand over again: restart it instead")
	default:
	}
	if err := p.upgrader.WaitForParent(ctx); err != nil {
		return nil, err
	}
	c, far, err := newPair()
	if err != nil {
		return nil, err
	}
	err = p.upgrader.AddFile(channelName, far)
	if _ = far.Close(); err == nil {
		err = p.upgrader.Upgrade()
	}
	var ready message
	if err == nil {
		ready, _, err = c.receive()
	}
	var process *os.Process
	if err == nil {
		process, err = os.FindProcess(ready.PID)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return &Successor{PID: ready.PID, process: process, nodeKeys: ready.NodeKeys, channel: c, confirms: ready.Confirms}, nil
}

// Close ends an upgrade that is not yet ready, and closes the copies of the listeners
// that were kept for one. Unless a new process has them, it removes the Unix sockets.
func (p *Process) Close() {
	p.confirm()
	p.upgrader.Stop()
	<-p.upgrader.Exit()
}
