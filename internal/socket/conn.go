// Package socket moves bytes with few system calls and without making one peer
// wait for another. Any goroutine may write to a Conn and never blocks: what the
// kernel does not take at once is queued. Bounding that queue, and the meaning
// of the bytes, are left to the caller.
package socket

import (
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Conn is a connection with one reader, in Serve, and any number of writers.
type Conn struct {
	In Inbox // owned by the goroutine in Serve

	conn   net.Conn
	raw    syscall.RawConn // nil under TLS
	woken  atomic.Bool
	queued atomic.Int64 // bytes in backlog or in the hands of drain

	mu       sync.Mutex
	progress sync.Cond // queued fell, or the connection closed
	backlog  [][]byte
	closed   bool
	attempt  []byte             // what tryWrite is to write, then what it left
	tryWrite func(uintptr) bool // kept, so that a write allocates no closure
}

// New takes over a connection.
func New(conn net.Conn) *Conn {
	c := &Conn{conn: conn}
	c.progress.L = &c.mu
	if plain, ok := conn.(syscall.Conn); ok {
		c.raw, _ = plain.SyscallConn() // without it, the portable path serves
	}
	c.tryWrite = func(fd uintptr) bool {
		// An error shows again when drain writes the rest.
		if n, err := write(fd, c.attempt); err == nil {
			c.attempt = c.attempt[n:]
		}
		return true
	}
	return c
}

// Write sends p, copying what has to wait.
func (c *Conn) Write(p []byte) { c.send(p, false) }

// Give sends p, which nobody may change afterwards.
func (c *Conn) Give(p []byte) { c.send(p, true) }

func (c *Conn) send(p []byte, given bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || len(p) == 0 {
		return
	}
	idle := c.queued.Load() == 0
	if idle && c.raw != nil && len(p) <= 4*Large {
		c.attempt = p
		_ = c.raw.Write(c.tryWrite)
		if p, c.attempt = c.attempt, nil; len(p) == 0 {
			return
		}
	}
	c.queued.Add(int64(len(p)))
	switch last := len(c.backlog) - 1; {
	case given:
		c.backlog = append(c.backlog, p[:len(p):len(p)])
	case last >= 0 && len(c.backlog[last])+len(p) <= Large:
		c.backlog[last] = append(c.backlog[last], p...)
	default:
		c.backlog = append(c.backlog, append([]byte(nil), p...))
	}
	if idle {
		go c.drain()
	}
}

// drain writes the backlog. It runs exactly while queued is above zero.
func (c *Conn) drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.backlog) > 0 {
		chunk := c.backlog[0]
		c.backlog[0], c.backlog = nil, c.backlog[1:]
		c.mu.Unlock()
		_, err := c.conn.Write(chunk)
		c.mu.Lock()
		if err != nil {
			c.close()
		}
		c.queued.Add(-int64(len(chunk)))
		c.progress.Broadcast()
	}
}

// Backlog returns how many bytes wait for the peer.
func (c *Conn) Backlog() int64 { return c.queued.Load() }

// AwaitBacklog waits until at most n bytes wait, or the connection is closed.
func (c *Conn) AwaitBacklog(n int64) {
	if c.Backlog() <= n {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.Backlog() > n && !c.closed {
		c.progress.Wait()
	}
}

// Drains reports whether the backlog falls to n bytes within the given time.
func (c *Conn) Drains(n int64, within time.Duration) bool {
	late := false
	timer := time.AfterFunc(within, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		late = true
		c.progress.Broadcast()
	})
	defer timer.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.Backlog() > n && !c.closed && !late {
		c.progress.Wait()
	}
	return c.Backlog() <= n
}

// CloseWrite tells the peer, after the backlog, that nothing more will come.
func (c *Conn) CloseWrite() {
	c.AwaitBacklog(0)
	if half, ok := c.conn.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		c.Close()
	}
}

// Close drops the backlog and ends Serve. It does not wait, so a Handler may
// call it.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.close()
}

func (c *Conn) close() {
	if !c.closed {
		c.closed, c.backlog = true, nil
		c.progress.Broadcast()
		go func() { _ = c.conn.Close() }() // which waits for the reader to return
	}
}
