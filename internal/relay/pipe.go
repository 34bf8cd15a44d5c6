package relay

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Pipe is one direction of a Link.
type Pipe struct {
	from, to net.Conn

	mu      sync.Mutex
	changed sync.Cond
	chunks  []chunk
	first   []byte // the first bytes that were read
	held    bool
	allowed int // bytes that may pass although it is held
}

// chunk is what one read returned.
type chunk struct {
	data []byte
	err  error
	due  time.Time
}

func newPipe(from, to net.Conn) *Pipe {
	p := &Pipe{from: from, to: to}
	p.changed.L = &p.mu
	return p
}

func (p *Pipe) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

// Hold keeps what arrives from now on.
func (p *Pipe) Hold() { p.change(func() { p.held = true }) }

// Release ends Hold.
func (p *Pipe) Release() { p.change(func() { p.held, p.allowed = false, 0 }) }

// Pass lets n of the held bytes through.
func (p *Pipe) Pass(n int) { p.change(func() { p.allowed += n }) }

// Held returns the bytes that wait and have not been allowed to pass.
func (p *Pipe) Held() (data []byte) {
	p.change(func() {
		for _, c := range p.chunks {
			data = append(data, c.data...)
		}
		data = data[min(p.allowed, len(data)):]
	})
	return data
}

func (p *Pipe) opening() (data []byte) {
	p.change(func() { data = p.first })
	return data
}

func (p *Pipe) cut() {
	_ = p.from.Close()
	p.Release()
}

func (p *Pipe) read(latency func() time.Duration) {
	buf := make([]byte, 32<<10)
	for {
		n, err := p.from.Read(buf)
		c := chunk{data: bytes.Clone(buf[:n]), err: err, due: time.Now().Add(latency())}
		p.change(func() {
			if p.chunks = append(p.chunks, c); p.first == nil {
				p.first = c.data
			}
		})
		if err != nil {
			return
		}
	}
}

func (p *Pipe) write() {
	for {
		c := p.next()
		// Go's timers would round a short delay up to a millisecond.
		for wait := time.Until(c.due); wait > 0; wait = time.Until(c.due) {
			timeout := unix.NsecToTimeval(int64(wait))
			_, _ = unix.Select(0, nil, nil, nil, &timeout)
		}
		if errors.Is(c.err, io.EOF) {
			_ = p.to.(*net.TCPConn).CloseWrite()
			return
		}
		if _, err := p.to.Write(c.data); err != nil || c.err != nil {
			_, _ = p.from.Close(), p.to.Close()
			return
		}
	}
}

func (p *Pipe) next() chunk {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.chunks) == 0 || (p.held && p.allowed == 0) {
		p.changed.Wait()
	}
	c := p.chunks[0]
	if p.held && p.allowed < len(c.data) {
		c.data, p.chunks[0].data = c.data[:p.allowed], c.data[p.allowed:]
	} else {
		p.chunks = p.chunks[1:]
	}
	if p.held {
		p.allowed -= len(c.data)
	}
	return c
}
