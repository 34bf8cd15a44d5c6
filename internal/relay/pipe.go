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

// Direction is the way that bytes travel.
type Direction int

// The directions.
const (
	Requests Direction = iota // to the target
	Replies                   // from it
)

// Pipe is one direction of a Link.
type Pipe struct {
	relay     *Relay
	direction Direction
	from, to  net.Conn

	mu      sync.Mutex
	changed sync.Cond
	chunks  []chunk
	first   []byte // the first bytes that were read
	held    bool
	allowed int // bytes that may pass although it is held
	passed  int
}

// chunk is what one read returned, or the whole frames in it.
type chunk struct {
	data []byte
	err  error
	due  time.Time
	trip int
}

func newPipe(r *Relay, direction Direction, from, to net.Conn) *Pipe {
	p := &Pipe{relay: r, direction: direction, from: from, to: to}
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

// Passed returns the number of bytes that have gone through.
func (p *Pipe) Passed() (n int) {
	p.change(func() { n = p.passed })
	return n
}

// Inject adds bytes that nobody sent, behind those that have arrived.
func (p *Pipe) Inject(data []byte) { p.add(data, nil) }

func (p *Pipe) opening() (data []byte) {
	p.change(func() { data = p.first })
	return data
}

func (p *Pipe) cut() {
	_ = p.from.Close()
	p.Release()
}

func (p *Pipe) add(data []byte, err error) {
	c := chunk{data: bytes.Clone(data), err: err, due: time.Now().Add(p.relay.latency()), trip: p.relay.trips.depart(p.direction)}
	holdAt := p.relay.takeHold(p.direction, data)
	p.change(func() {
		if holdAt >= 0 {
			p.held = true
			p.allowed = holdAt
			for _, earlier := range p.chunks {
				p.allowed += len(earlier.data)
			}
		}
		if p.chunks = append(p.chunks, c); p.first == nil {
			p.first = c.data
		}
	})
}

func (p *Pipe) read() {
	buf, frames := make([]byte, 32<<10), framer{pipe: p}
	for {
		n, err := p.from.Read(buf)
		p.relay.lanes[p.direction].carry(n)
		data := buf[:n]
		if p.relay.editor != nil && err == nil {
			data, err = frames.next(data)
		}
		if len(data) > 0 || err != nil {
			p.add(data, err)
		}
		if err != nil {
			return
		}
	}
}

// sleepUntil spends the end of a wait in a system call, since Go's timers would round a
// short delay up to a millisecond. It leaves the rest to a timer, since a goroutine in a
// system call keeps others from its processor until the runtime notices.
func sleepUntil(due time.Time) {
	const timerError = 2 * time.Millisecond
	if wait := time.Until(due); wait > timerError {
		time.Sleep(wait - timerError)
	}
	for wait := time.Until(due); wait > 0; wait = time.Until(due) {
		timeout := unix.NsecToTimeval(int64(wait))
		_, _ = unix.Select(0, nil, nil, nil, &timeout)
	}
}

func (p *Pipe) write() {
	for {
		c := p.next()
		sleepUntil(c.due)
		if errors.Is(c.err, io.EOF) {
			_ = p.to.(*net.TCPConn).CloseWrite()
			return
		}
		p.relay.trips.arrive(p.direction, c.trip)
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
		c.data, c.err, p.chunks[0].data = c.data[:p.allowed], nil, c.data[p.allowed:]
	} else {
		p.chunks = p.chunks[1:]
	}
	if p.held {
		p.allowed -= len(c.data)
	}
	p.passed += len(c.data)
	return c
}
