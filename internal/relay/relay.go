// Package relay is a TCP relay that stands in for a network, in tests and
// benchmarks. It delays, holds and cuts connections, and never reorders or changes
// the bytes of one.
package relay

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

// Relay forwards each connection to one target.
type Relay struct {
	Addr string

	listener net.Listener

	mu            sync.Mutex
	links         []*Link
	delay, jitter time.Duration
	partitioned   bool
	rng           *rand.Rand
}

// Link is one connection through the relay.
type Link struct {
	Requests, Replies *Pipe
}

// Start listens on a free loopback port.
func Start(target string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{Addr: listener.Addr().String(), listener: listener, rng: rand.New(rand.NewPCG(1, 1))}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client, target)
		}
	}()
	return r, nil
}

func (r *Relay) serve(client net.Conn, target string) {
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &Link{Requests: newPipe(client, server), Replies: newPipe(server, client)}
	r.mu.Lock()
	if r.links = append(r.links, l); r.partitioned {
		l.Hold()
	}
	r.mu.Unlock()
	var pipes sync.WaitGroup
	for _, p := range []*Pipe{l.Requests, l.Replies} {
		pipes.Go(func() { p.read(r.latency) })
		pipes.Go(p.write)
	}
	pipes.Wait()
	l.Cut()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links = slices.DeleteFunc(r.links, func(other *Link) bool { return other == l })
}

func (r *Relay) latency() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.delay + time.Duration(r.rng.Int64N(int64(r.jitter)+1))
}

// Delay sets the time that bytes take each way: the delay, and up to the jitter more.
func (r *Relay) Delay(delay, jitter time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delay, r.jitter = delay, jitter
}

// Links returns the open connections whose first requests contain all the texts.
func (r *Relay) Links(texts ...string) []*Link {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.links), func(l *Link) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return !bytes.Contains(l.Requests.opening(), []byte(text)) })
	})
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

// Cut closes every connection.
func (r *Relay) Cut() {
	for _, l := range r.Links() {
		l.Cut()
	}
}

// Close cuts every connection and accepts no more.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.Cut()
}

// Hold holds both directions.
func (l *Link) Hold() { l.Requests.Hold(); l.Replies.Hold() }

// Release lets both directions go on.
func (l *Link) Release() { l.Requests.Release(); l.Replies.Release() }

// Cut closes both ends, and loses what is held.
func (l *Link) Cut() { l.Requests.cut(); l.Replies.cut() }
