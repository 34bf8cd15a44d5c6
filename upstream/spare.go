package upstream

import (
	"errors"
	"os"
	"sync"

	"github.com/nearside/nearside/internal/resp"
)

const (
	maxSpares  = 8
	idleSpares = 2 // kept through a quiet second
)

var resetRequest = resp.Command("RESET")

// spares is a node's small pool of connections for handshakes and housekeeping.
// One in the pool has just been RESET, so it holds nobody's state.
type spares struct {
	turns chan struct{} // one element for each connection in use

	mu   sync.Mutex
	idle []*wire
	used bool // all of idle was needed since the last trim
}

func (s *spares) take() *wire {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used = s.used || len(s.idle) <= 1
	if len(s.idle) == 0 {
		return nil
	}
	w := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return w
}

func (s *spares) put(w *wire) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, w)
}

func (s *spares) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.idle) + len(s.turns)
}

func (s *spares) purge() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keep(0)
}

// trim closes what a burst has left behind.
func (s *spares) trim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.used {
		s.keep(idleSpares)
	}
	s.used = false
}

func (s *spares) keep(n int) {
	for len(s.idle) > n {
		_ = s.idle[0].Close()
		s.idle = s.idle[1:]
	}
}

// Ask runs one request, or none, as the login's user on a spare connection, in
// database 0. The request must be safe to repeat. If it is also harmless for any
// user to run, it shares a round trip with the login instead of waiting for it.
func (n *Node) Ask(login Login, request []byte, harmless bool) (resp.Reply, error) {
	if err := n.reachable(); err != nil {
		return nil, err
	}
	n.spares.turns <- struct{}{}
	defer func() { <-n.spares.turns }()
	if o := n.outage.Load(); o != nil {
		return nil, o.err // met while this caller waited its turn
	}
	if w := n.spares.take(); w != nil {
		reply, err := n.askOn(w, login, request, harmless)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, n.fail(err)
		}
		if err == nil || isRefusal(err) || errors.Is(err, ErrNoRESP3) {
			return reply, err
		}
		// Redis had closed the idle connection.
	}
	return n.askOn(nil, login, request, harmless)
}

// Authenticate is Ask for an AUTH, or a HELLO with one.
func (n *Node) Authenticate(request []byte) (resp.Reply, error) {
	return n.Ask(Login{inRequest: true}, request, true)
}

// askOn is Ask on the given connection, or on a new one.
func (n *Node) askOn(w *wire, login Login, request []byte, harmless bool) (resp.Reply, error) {
	var h handshake
	if w != nil && !login.Auth && !login.inRequest {
		h.add(stepOptional, "RESET") // which decides anew whether it is logged in
	}
	h.identify(login, false)
	send := func(requests []byte, count int) (replies []resp.Reply, err error) {
		if w == nil {
			w, replies, err = n.dial(requests, count)
			return replies, err
		}
		return w.exchange(n.ctx, requests, count)
	}
	if login.Auth && !harmless {
		replies, err := send(h.request, len(h.steps))
		if err != nil {
			return nil, err
		}
		if _, err := h.check(replies); err != nil {
			_ = w.Close()
			return nil, err
		}
		h = handshake{}
	}
	count := len(h.steps) + 1
	if request != nil {
		count++
	}
	replies, err := send(append(append(h.request, request...), resetRequest...), count)
	if err != nil {
		return nil, err
	}
	if string(replies[count-1]) == "+RESET\r\n" && n.ctx.Err() == nil {
		n.spares.put(w)
	} else {
		_ = w.Close()
	}
	if _, err := h.check(replies); err != nil || request == nil {
		return nil, err
	}
	return replies[count-2], nil
}

// AskQueued returns what Redis says to a request inside MULTI, which it does not
// carry out.
func (n *Node) AskQueued(login Login, request []byte) (resp.Reply, error) {
	var h handshake
	h.identify(login, false)
	h.add(stepRequired, "MULTI")
	w, replies, err := n.dial(h.request, len(h.steps))
	if err != nil {
		return nil, err
	}
	defer func() { _ = w.Close() }()
	if _, err = h.check(replies); err == nil {
		replies, err = w.exchange(n.ctx, request, 1)
	}
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}
