package netio

// This file moves plain sockets between processes, for an upgrade.

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"

	"github.com/nearside/nearside/internal/wire"
)

// readGate keeps a socket from being detached while bytes that were read from it have yet to
// reach the handler, since those would be lost. A reader and Detach each claim it, and neither
// waits for the other.
//
//	gateReading ◀──▶ gateFree ◀──▶ gateDetached
type readGate struct{ state atomic.Int32 }

const (
	gateFree     = iota
	gateReading  // from before a read until its outcome has been delivered
	gateDetached // for good, unless the running callback gives up its Detach
)

func (g *readGate) tryBeginRead() bool   { return g.state.CompareAndSwap(gateFree, gateReading) }
func (g *readGate) tryBeginDetach() bool { return g.state.CompareAndSwap(gateFree, gateDetached) }

// free ends the caller's claim.
func (g *readGate) free() { g.state.Store(gateFree) }

// Detach gives up the sockets of conns without closing them, and their handlers are not called
// again. It is called in a callback.
//
// It detaches all of them or none, and then returns nil. It refuses while bytes are on their way
// in or out, when a later try may succeed, and always for TLS, pipes and half-closed sockets.
func (d *Driver) Detach(conns ...wire.Conn) []*os.File {
	files := make([]*os.File, 0, len(conns))
	for _, c := range conns {
		file := beginDetach(c)
		if file == nil {
			cancelDetach(conns, files)
			return nil
		}
		files = append(files, file)
	}
	for _, c := range conns {
		c.Abort() // which closes only this process's descriptor
	}
	return files
}

// beginDetach stops the reads of a socket, and returns a copy of its descriptor. It returns nil,
// and changes nothing, if the socket cannot move now.
func beginDetach(wireConn wire.Conn) *os.File {
	c, ours := wireConn.(*conn)
	if !ours || !mayDetach(c) {
		return nil
	}
	claimed := c.gate.tryBeginDetach()
	if !claimed {
		return nil
	}
	fd, err := duplicate(c.endpoint.fd)
	if err != nil {
		c.gate.free()
		return nil
	}
	return os.NewFile(uintptr(fd), "socket")
}

// cancelDetach undoes beginDetach for the first conns, whose files are given.
func cancelDetach(conns []wire.Conn, files []*os.File) {
	for i, file := range files {
		_ = file.Close()
		conns[i].(*conn).gate.free()
	}
}

// mayDetach reports whether the socket is all that another process needs to carry on.
func mayDetach(c *conn) bool {
	switch {
	case c.endpoint == nil || !c.endpoint.plain:
		return false // a dial, a TLS session and a pipe live in this process's memory
	case c.state != open || c.input == inputEnded:
		return false // the other process would not know that one direction has ended
	case c.Backlog() > 0:
		return false // those bytes would be lost
	}
	return true
}

// Adopt takes in a socket that Detach gave up, and has called accept when it returns.
// It closes file, and must not be called from a callback.
func (d *Driver) Adopt(file *os.File, accept wire.Acceptor) error {
	socket, err := net.FileConn(file)
	_ = file.Close()
	if err != nil {
		return fmt.Errorf("cannot adopt a client: %w", err)
	}
	// A peer that has gone has no address, and would pass for a local one.
	if socket.RemoteAddr() == nil || d.ctx.Err() != nil {
		_ = socket.Close()
		return fmt.Errorf("cannot adopt a client: %w", net.ErrClosed)
	}
	w := worker{driver: d}
	w.readPriorityFirst() // accept may bring requests that the last process had read
	d.admitSocket(&w, socket, nil, accept)
	w.finish()
	return nil
}
