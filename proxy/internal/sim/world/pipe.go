package world

import (
	"errors"
	"io"
	"syscall"
	"time"
)

// Pipe is one direction of a connection.
//
// A byte is written by a handler, sent when that handler's callback ends, arrives after the link's delay, and
// is read when it is delivered to the other handler. The pipe has an offset for each of these, counted from
// the first byte ever written. The end of the stream takes the place of one more byte.
type Pipe struct {
	from, to *Conn
	dialler  *Machine // whose Link and partition apply

	bytes []byte // what has been written, from the offset base on
	base  int
	end   error // what follows the bytes: io.EOF or a reset; nil while more can be written

	sent, arrived, read int           // offsets, with read <= arrived <= sent
	lastArrival         time.Duration // of the latest piece, which no later one may overtake
	unsent              bool          // it is in its writer's Machine.unsent

	held         bool
	passLimit    int // the offset up to which a held pipe may be read
	stalledUntil time.Duration
}

// written returns the offset behind the last byte.
func (p *Pipe) written() int { return p.base + len(p.bytes) }

// Unread returns what has been written and not yet delivered. The slice is valid until the world's next step.
func (p *Pipe) Unread() []byte { return p.bytes[min(p.read-p.base, len(p.bytes)):] }

// Ending reports whether nothing is left to deliver but the end of the stream.
func (p *Pipe) Ending() bool { return p.end != nil && p.read == p.written() && !p.to.isClosed() }

// Hold stops the pipe until Release, apart from what Pass lets through.
func (p *Pipe) Hold() {
	p.held = true
	p.passLimit = p.read
}

// Pass lets the next n unread bytes through.
func (p *Pipe) Pass(n int) {
	p.passLimit = p.read + n
	p.wake(0)
}

// Release ends a Hold.
func (p *Pipe) Release() {
	p.held = false
	p.wake(0)
}

// Stall stops the pipe for a time.
func (p *Pipe) Stall(d time.Duration) { p.stalledUntil = max(p.stalledUntil, p.dialler.world.now+d) }

// delay draws the time that one piece takes.
func (p *Pipe) delay() time.Duration {
	link := &p.dialler.Link
	return p.dialler.world.Between(link.Delay, link.Delay+link.Jitter)
}

// markUnsent has the pipe send when its writer's callback ends.
func (p *Pipe) markUnsent() {
	if !p.unsent {
		p.unsent = true
		p.from.owner.unsent = append(p.from.owner.unsent, p)
	}
}

// finish ends the stream behind what has been written, unless it has an end already.
func (p *Pipe) finish(end error) {
	if p.end == nil {
		p.end = end
		p.markUnsent()
	}
}

// send puts what has been written under way, whole or in pieces.
func (p *Pipe) send() {
	p.unsent = false
	if !p.from.connected {
		return
	}
	w := p.dialler.world
	splitChance := p.dialler.Link.SplitChance
	all := p.written()
	if p.end != nil {
		all++
	}
	for p.sent < all {
		if splitChance > 0 && w.Rand.Float64() < splitChance {
			p.sent += 1 + w.Rand.IntN(all-p.sent)
		} else {
			p.sent = all
		}
		p.lastArrival = max(p.lastArrival, w.now+p.delay())
		w.queue.push(p.lastArrival, p, p.sent)
	}
}

// truncate drops the bytes from an offset on.
func (p *Pipe) truncate(offset int) {
	if offset < p.written() {
		p.bytes = p.bytes[:offset-p.base]
		p.sent = min(p.sent, offset)
		p.arrived = min(p.arrived, offset)
	}
}

// reset ends the stream with an error, even if its reader has been told io.EOF.
func (p *Pipe) reset(err error) {
	if p.isReset() {
		return
	}
	p.end = err
	// The offsets step back over an earlier end, so that the new one is sent and read.
	written := p.written()
	p.sent = min(p.sent, written)
	p.arrived = min(p.arrived, written)
	p.read = min(p.read, written)
	p.send()
}

func (p *Pipe) isReset() bool { return p.end != nil && !errors.Is(p.end, io.EOF) }

// cut is one direction of [Conn.Cut].
func (p *Pipe) cut(silence time.Duration) {
	if p.isReset() {
		return
	}
	unread := len(p.Unread())
	if p.held {
		p.truncate(p.read)
	} else if unread > 0 {
		p.truncate(p.read + p.dialler.world.Rand.IntN(unread+1))
	}
	p.Stall(silence)
	p.reset(syscall.ECONNRESET)
}

// wake queues another attempt to deliver what has already arrived.
func (p *Pipe) wake(after time.Duration) {
	if p.to.connected {
		p.dialler.world.queue.push(p.dialler.world.now+after, p, 0)
	}
}

func (p *Pipe) machine() *Machine { return p.to.owner }

// arrive notes that the stream has reached its host up to an offset.
func (p *Pipe) arrive(offset int) { p.arrived = min(max(p.arrived, offset), p.sent) }

// handle takes an arrival, and delivers what it may. A machine reads its connections with priority ahead of
// any that it has accepted.
func (p *Pipe) handle(offset int) {
	p.arrive(offset)
	if !p.to.dialled {
		p.to.owner.readPriority()
	}
	p.deliver()
}

// stoppedFor returns how much longer a stall or a partition keeps the bytes on the network, or 0.
func (p *Pipe) stoppedFor() time.Duration {
	until := max(p.stalledUntil, p.dialler.partitionedUntil)
	return max(until-p.dialler.world.now, 0)
}

// deliver gives the reader the bytes that have arrived, or else the end of the stream.
func (p *Pipe) deliver() {
	limit := p.arrived
	if p.held {
		limit = min(limit, p.passLimit)
	}
	if limit <= p.read || p.to.paused {
		return
	}
	if wait := p.stoppedFor(); wait > 0 {
		p.wake(p.dialler.world.Between(wait, wait+p.dialler.Link.Jitter))
		return
	}
	if p.read == p.written() {
		p.read++
		p.deliverEnd()
		return
	}
	if limit > p.written() { // the end has arrived too, and gets a callback of its own
		limit--
		p.wake(0)
	}
	p.deliverBytes(limit)
}

// deliverBytes gives the reader the bytes up to an offset.
func (p *Pipe) deliverBytes(limit int) {
	w := p.dialler.world
	w.delivery = append(w.delivery[:0], p.bytes[p.read-p.base:limit-p.base]...)
	p.read = limit
	p.compact()
	if w.OnDelivery != nil && !p.to.isClosed() {
		w.OnDelivery(p.to, w.delivery, nil)
	}
	p.from.offerDrain()
	p.to.receive(w.delivery)
	clear(w.delivery) // so that a handler which keeps the borrowed bytes is found out
}

// compact drops the bytes that have been read, once they are half of the buffer.
func (p *Pipe) compact() {
	done := p.read - p.base
	if 2*done >= len(p.bytes) {
		kept := copy(p.bytes, p.bytes[done:])
		p.bytes = p.bytes[:kept]
		p.base = p.read
	}
}

func (p *Pipe) deliverEnd() {
	if p.to.isClosed() {
		return
	}
	if w := p.dialler.world; w.OnDelivery != nil {
		w.OnDelivery(p.to, nil, p.end)
	}
	if errors.Is(p.end, io.EOF) {
		p.to.handler.Ended(io.EOF)
	} else {
		p.to.fail(p.end)
	}
}
