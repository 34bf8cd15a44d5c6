package world

import (
	"errors"
	"io"
	"syscall"
	"time"
)

// Pipe is one direction of a connection. Its offsets count from the first byte ever
// written, and the end of the stream takes the place of one more byte.
type Pipe struct {
	from, to *Conn
	dialler  *Machine

	bytes []byte // from the offset base on
	base  int
	end   error // what follows the bytes, if nothing more can be written

	sent, arrived, read int
	lastArrival         time.Duration
	touched             bool // it is on its machine's list

	held    bool
	passed  int           // how far a held pipe may be read
	stalled time.Duration // nothing is read until then
}

func (p *Pipe) written() int { return p.base + len(p.bytes) }

// Unread returns what has been written and not yet handed over. It is only lent.
func (p *Pipe) Unread() []byte { return p.bytes[min(p.read-p.base, len(p.bytes)):] }

// Ending reports whether nothing is left to hand over but the end of the stream.
func (p *Pipe) Ending() bool { return p.end != nil && p.read == p.written() && !p.to.closed }

// Hold stops the pipe until Release, apart from what Pass lets through.
func (p *Pipe) Hold() { p.held, p.passed = true, p.read }

// Pass lets the next n unread bytes through.
func (p *Pipe) Pass(n int) {
	p.passed = p.read + n
	p.wake(0)
}

// Release ends a Hold.
func (p *Pipe) Release() {
	p.held = false
	p.wake(0)
}

// Stall stops the pipe for a time.
func (p *Pipe) Stall(d time.Duration) { p.stalled = max(p.stalled, p.dialler.world.now+d) }

func (p *Pipe) delay() time.Duration {
	link := &p.dialler.Link
	return p.dialler.world.Between(link.Delay, link.Delay+link.Jitter)
}

func (p *Pipe) touch() {
	if !p.touched {
		p.touched = true
		p.from.owner.written = append(p.from.owner.written, p)
	}
}

func (p *Pipe) finish(end error) {
	if p.end == nil {
		p.end = end
		p.touch()
	}
}

// send puts what has been written under way.
func (p *Pipe) send() {
	if p.touched = false; !p.from.connected {
		return
	}
	w, all := p.dialler.world, p.written()
	if p.end != nil {
		all++
	}
	for pieces := p.dialler.Link.Pieces; p.sent < all; {
		if pieces > 0 && w.Rand.Float64() < pieces {
			p.sent += 1 + w.Rand.IntN(all-p.sent)
		} else {
			p.sent = all
		}
		p.lastArrival = max(p.lastArrival, w.now+p.delay())
		w.agenda.push(p.lastArrival, p, p.sent)
	}
}

func (p *Pipe) truncate(at int) {
	if at < p.written() {
		p.bytes = p.bytes[:at-p.base]
		p.sent, p.arrived = min(p.sent, at), min(p.arrived, at)
	}
}

// reset ends the stream with an error, even if its reader has been told io.EOF.
func (p *Pipe) reset(err error) {
	if !p.broken() {
		all := p.written()
		p.end, p.sent, p.arrived, p.read = err, min(p.sent, all), min(p.arrived, all), min(p.read, all)
		p.send()
	}
}

func (p *Pipe) broken() bool { return p.end != nil && !errors.Is(p.end, io.EOF) }

func (p *Pipe) cut(silence time.Duration) {
	if p.broken() {
		return
	}
	if unread := len(p.Unread()); p.held {
		p.truncate(p.read)
	} else if unread > 0 {
		p.truncate(p.read + p.dialler.world.Rand.IntN(unread+1))
	}
	p.Stall(silence)
	p.reset(syscall.ECONNRESET)
}

func (p *Pipe) wake(after time.Duration) {
	if p.to.connected {
		p.dialler.world.agenda.push(p.dialler.world.now+after, p, 0)
	}
}

func (p *Pipe) machine() *Machine { return p.to.owner }

// arrive notes that the stream has reached its host up to an offset.
func (p *Pipe) arrive(offset int) { p.arrived = min(max(p.arrived, offset), p.sent) }

// happen takes an arrival, and hands over what it may.
func (p *Pipe) happen(offset int) {
	p.arrive(offset)
	if !p.to.dialled {
		p.to.owner.readUrgent()
	}
	p.handOver()
}

// isStopped reports whether a stall or a partition keeps the bytes on the network.
func (p *Pipe) isStopped() bool { return max(p.stalled, p.dialler.rejoin) > p.dialler.world.now }

func (p *Pipe) handOver() {
	w := p.dialler.world
	limit := p.arrived
	if p.held {
		limit = min(limit, p.passed)
	}
	if limit <= p.read || p.to.paused {
		return
	}
	if wait := max(p.stalled, p.dialler.rejoin) - w.now; wait > 0 {
		p.wake(w.Between(wait, wait+p.dialler.Link.Jitter))
		return
	}
	if p.read == p.written() {
		p.read++
		p.deliverEnd()
		return
	}
	if limit > p.written() {
		limit--
		p.wake(0)
	}
	w.lent = append(w.lent[:0], p.bytes[p.read-p.base:limit-p.base]...)
	if p.read = limit; 2*(limit-p.base) >= len(p.bytes) {
		p.bytes, p.base = p.bytes[:copy(p.bytes, p.bytes[limit-p.base:])], limit
	}
	if w.Watch != nil && !p.to.closed {
		w.Watch(p.to, w.lent, nil)
	}
	p.from.offerDrain()
	p.to.receive(w.lent)
	clear(w.lent) // so that a handler which keeps what was only lent is found out
}

func (p *Pipe) deliverEnd() {
	if p.to.closed {
		return
	}
	if w := p.dialler.world; w.Watch != nil {
		w.Watch(p.to, nil, p.end)
	}
	if errors.Is(p.end, io.EOF) {
		p.to.handler.Ended(io.EOF)
	} else {
		p.to.fail(p.end)
	}
}
