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

	mu      sync.Mutex // guards the fields below
	changed sync.Cond  // wakes the goroutine that writes
	chunks  []chunk    // read and not yet written, oldest first
	first   []byte     // the first bytes that were read
	held    bool
	allowed int // bytes that may pass although it is held
	passed  int // bytes that have been taken to be written
}

// chunk is what one read returned, or the whole frames in it.
type chunk struct {
	data []byte
	err  error     // that ends the pipe behind the data
	due  time.Time // when it arrives
	trip int       // see tripClock
}

func newPipe(r *Relay, direction Direction, from, to net.Conn) *Pipe {
	p := &Pipe{relay: r, direction: direction, from: from, to: to}
	p.changed.L = &p.mu
	return p
}

// locked runs f with the lock held, and then has the goroutine that writes look again.
func (p *Pipe) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

// Hold keeps what arrives from now on.
func (p *Pipe) Hold() { p.locked(func() { p.held = true }) }

// Release ends Hold.
func (p *Pipe) Release() {
	p.locked(func() {
		p.held = false
		p.allowed = 0
	})
}

// Pass lets n of the held bytes through.
func (p *Pipe) Pass(n int) { p.locked(func() { p.allowed += n }) }

// Held returns the bytes that wait and have not been allowed to pass.
func (p *Pipe) Held() (data []byte) {
	p.locked(func() {
		for _, c := range p.chunks {
			data = append(data, c.data...)
		}
		data = data[min(p.allowed, len(data)):]
	})
	return data
}

// Passed returns the number of bytes that have gone through.
func (p *Pipe) Passed() (n int) {
	p.locked(func() { n = p.passed })
	return n
}

// Inject adds bytes that nobody sent, behind those that have arrived.
func (p *Pipe) Inject(data []byte) { p.add(data, nil) }

func (p *Pipe) firstBytes() (data []byte) {
	p.locked(func() { data = p.first })
	return data
}

// cut ends both goroutines: the read fails, and the writer is let through to that error.
func (p *Pipe) cut() {
	_ = p.from.Close()
	p.Release()
}

// add queues a copy of some bytes, and the error behind them if there is one.
func (p *Pipe) add(data []byte, err error) {
	added := chunk{
		data: bytes.Clone(data),
		err:  err,
		due:  time.Now().Add(p.relay.latency()),
		trip: p.relay.trips.depart(p.direction),
	}
	holdAt := p.relay.takeHold(p.direction, data)
	p.locked(func() {
		if holdAt >= 0 { // all that comes before that offset may still pass
			p.held = true
			p.allowed = holdAt
			for _, earlier := range p.chunks {
				p.allowed += len(earlier.data)
			}
		}
		p.chunks = append(p.chunks, added)
		if p.first == nil {
			p.first = added.data
		}
	})
}

// read queues what arrives, until the connection ends or is cut.
func (p *Pipe) read() {
	buf := make([]byte, 32<<10)
	frames := framer{editor: p.relay.editor, direction: p.direction, inject: p.Inject}
	for {
		n, err := p.from.Read(buf)
		p.relay.bandwidth[p.direction].wait(n)
		data := buf[:n]
		if frames.editor != nil && err == nil {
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

// write passes each chunk on when it is due. The end of the stream closes only this direction, and any other
// error the whole connection.
func (p *Pipe) write() {
	for {
		c := p.takeChunk()
		sleepUntil(c.due)
		if errors.Is(c.err, io.EOF) {
			_ = p.to.(*net.TCPConn).CloseWrite()
			return
		}
		p.relay.trips.arrive(p.direction, c.trip)
		_, err := p.to.Write(c.data)
		if err != nil || c.err != nil {
			_ = p.from.Close()
			_ = p.to.Close()
			return
		}
	}
}

// takeChunk waits for a chunk that may pass. Of a held pipe's it takes only as much as is allowed.
func (p *Pipe) takeChunk() chunk {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.chunks) == 0 || (p.held && p.allowed == 0) {
		p.changed.Wait()
	}
	taken := p.chunks[0]
	if p.held && p.allowed < len(taken.data) {
		p.chunks[0].data = taken.data[p.allowed:]
		taken.data = taken.data[:p.allowed]
		taken.err = nil // it stays behind the rest
	} else {
		p.chunks = p.chunks[1:]
	}
	if p.held {
		p.allowed -= len(taken.data)
	}
	p.passed += len(taken.data)
	return taken
}
