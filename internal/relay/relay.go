// Package relay is a TCP relay that stands in for a network, in tests and benchmarks. It delays, holds and cuts
// connections, limits their bandwidth, and counts network trips. It reorders or changes the bytes of a
// connection only when it is told to.
//
// A [Relay] has a [Link] for each connection, and a Link has a [Pipe] for each direction. Each pipe has one
// goroutine that reads into a queue, and one that writes from that queue whatever is due and not held. Every
// method is safe for concurrent use.
package relay

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

// Relay forwards each connection to a target.
type Relay struct {
	// Addr is where it listens.
	Addr string

	// These have locks of their own.
	editor    *editor    // nil unless it was started by StartFramed
	bandwidth [2]limiter // by Direction
	trips     tripClock

	// mu guards the fields below. It is taken before a Pipe's lock, and never while one is held.
	mu            sync.Mutex
	listeners     []net.Listener
	targets       []string // which the connections to Addr get in turn
	dials         int
	links         []*Link // those that are open
	delay, jitter time.Duration
	partitioned   bool
	holdFrom      [2]string // by Direction, the text that HoldFrom waits for
	rng           *rand.Rand
}

// Start listens on a free loopback port.
func Start(target string) (*Relay, error) { return start(target, nil) }

// StartFramed is Start for a relay that passes only whole RESP frames, as DelayPushes,
// CutAfter and the methods that change replies need.
func StartFramed(target string) (*Relay, error) { return start(target, &editor{}) }

func start(target string, e *editor) (r *Relay, err error) {
	r = &Relay{editor: e, targets: []string{target}, rng: rand.New(rand.NewPCG(1, 1))}
	r.Addr, err = r.listen(func() string { return r.targets[r.dials%len(r.targets)] })
	return r, err
}

// Also returns the address of a further target on the same network, such as another
// node of a Cluster.
func (r *Relay) Also(target string) (addr string, err error) {
	return r.listen(func() string { return target })
}

// Point sends new connections to Addr to the targets in turn. Open ones stay as they are.
func (r *Relay) Point(targets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.targets = targets
}

// Dials returns the number of connections that were accepted.
func (r *Relay) Dials() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.dials
}

// listen starts to accept connections on a free port. It calls target for each, with the lock held.
func (r *Relay) listen(target func() string) (addr string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners = append(r.listeners, listener)
	go r.accept(listener, target)
	return listener.Addr().String(), nil
}

// accept runs until the listener is closed.
func (r *Relay) accept(listener net.Listener, target func() string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		r.mu.Lock()
		to := target()
		r.dials++
		r.mu.Unlock()
		go r.serve(client, to)
	}
}

// serve relays one connection until both of its directions have ended.
func (r *Relay) serve(client net.Conn, target string) {
	trip := r.trips.depart(Requests)
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	link := &Link{
		Target:   target,
		Requests: newPipe(r, Requests, client, server),
		Replies:  newPipe(r, Replies, server, client),
	}
	r.addLink(link)
	defer r.removeLink(link)
	defer link.Cut()

	sleepUntil(time.Now().Add(r.latency() + r.latency())) // TCP's handshake
	r.trips.arrive(Replies, trip)
	var pipes sync.WaitGroup
	for _, pipe := range []*Pipe{link.Requests, link.Replies} {
		pipes.Go(pipe.read)
		pipes.Go(pipe.write)
	}
	pipes.Wait()
}

func (r *Relay) addLink(link *Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links = append(r.links, link)
	if r.partitioned {
		link.Hold()
	}
}

func (r *Relay) removeLink(link *Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links = slices.DeleteFunc(r.links, func(other *Link) bool { return other == link })
}

// latency draws the time that one way takes.
func (r *Relay) latency() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.delay + time.Duration(r.rng.Int64N(int64(r.jitter)+1))
}

// Delay sets the time that bytes take each way: the delay, and up to the jitter more. A new connection first
// waits for one round trip.
func (r *Relay) Delay(delay, jitter time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delay = delay
	r.jitter = jitter
}

// Links returns the open connections whose first requests contain all the texts.
func (r *Relay) Links(texts ...string) []*Link {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.links), func(link *Link) bool { return !link.beganWith(texts) })
}

// Partition silently holds every connection, new ones too, or lets them all go on.
func (r *Relay) Partition(on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.partitioned = on
	for _, l := range r.links {
		if on {
			l.Hold()
		} else {
			l.Release()
		}
	}
}

// HoldFrom holds the next pipe that carries a text in one read, from the start of that
// text on. It is for a connection that cannot be named beforehand, such as one of a pool.
// Partition(false) lets it go on.
func (r *Relay) HoldFrom(d Direction, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holdFrom[d] = text
}

// takeHold returns the offset in data from which HoldFrom wants it held, or -1. It gives
// an offset once for each call of HoldFrom.
func (r *Relay) takeHold(d Direction, data []byte) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holdFrom[d] == "" {
		return -1
	}
	offset := bytes.Index(data, []byte(r.holdFrom[d]))
	if offset >= 0 {
		r.holdFrom[d] = ""
	}
	return offset
}

// Cut closes every connection.
func (r *Relay) Cut() {
	for _, l := range r.Links() {
		l.Cut()
	}
}

// Close cuts every connection and accepts no more.
func (r *Relay) Close() {
	r.mu.Lock()
	for _, listener := range r.listeners {
		_ = listener.Close()
	}
	r.mu.Unlock()
	r.Cut()
}
