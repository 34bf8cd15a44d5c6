package proxy

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
	"github.com/nearside/nearside/upstream"
)

// phase is where a session is in its life.
//
//	greeting → serving ⇄ parked
//	              ↓        ↓
//	          quitting → ended        (any phase may go straight to ended)
type phase uint8

const (
	greeting phase = iota // Redis has not yet said whether it needs a password
	serving
	parked   // its next request waits for a blocking one; the socket is watched meanwhile
	quitting // it takes no more requests, and waits for Redis to close
	ended    // nothing more is sent to the client
)

var errEnded = errors.New("the session has ended")

// session is one client. Its goroutine parses and routes the requests; the
// readers of lines and private connections complete them and write the replies.
type session struct {
	srv     *Server
	conn    *socket.Conn
	local   net.Addr
	trusted bool                 // protected mode lets it in without a password
	card    atomic.Pointer[card] // what other sessions may know of it

	mu      sync.Mutex // guards all below, and is held while a batch is routed
	changed sync.Cond  // replies have been completed, or the phase has changed
	phase   phase
	cfg     *config.Config // as of this batch
	now     time.Duration  // read after this batch arrived, and again after each wait
	parser  resp.Parser

	login  upstream.Login
	pass   upstream.Pass
	locked bool // Redis wants a password that it has not given

	topology *upstream.Topology // by which the commands in flight were routed
	lanes    []*lane
	privates []*private // at most one for each node
	cluster  *clusterState
	batch    batchState
	wrote    bool // it has sent a write that a new private connection's WAIT would miss
	waits    bool // it uses WAIT, so its writes go privately

	output
	run       *slot // consecutive writes that have not been sent yet
	read      read  // scratch for the read in hand
	tap       advice.Tap
	nextCheck int  // hits until the next self-check
	justHit   bool // its latest request was a hit, so the next ones may be too
}

// batchState lasts for the requests of one read from the socket.
type batchState struct {
	private   bool // one of them went privately
	congested bool // the client has been found not to read its replies
	downNode  *upstream.Node
	down      error // why downNode cannot be reached; without a node, why none can
}

func newSession(srv *Server, conn net.Conn, id int64) *session {
	s := &session{
		srv: srv, conn: socket.New(conn), local: conn.LocalAddr(), trusted: isLocal(conn.RemoteAddr()),
		tap: srv.advisor.NewTap(), output: output{replySize: firstReplySize},
	}
	s.changed.L = &s.mu
	s.useConfig()
	s.card.Store(&card{id: id, addr: conn.RemoteAddr(), since: clock.Now()})
	return s
}

// serve reads the client's requests until it leaves or is sent away.
func (s *session) serve() {
	err := s.conn.Serve(s)
	s.locking(func() {
		if errors.Is(err, io.EOF) {
			s.finish()
		}
		s.end()
	})
	s.conn.AwaitBacklog(0)
}

// locking runs f under the lock. A panic in it closes this client alone.
func (s *session) locking(f func()) {
	s.mu.Lock()
	defer s.unlock()
	f()
}

// unlock must be deferred, since it is what recovers.
func (s *session) unlock() {
	defer s.mu.Unlock()
	if recover() != nil {
		// The panic's value stays out of the log, because it may hold the client's data.
		s.srv.log.Error("panic while serving a client, which was closed", zap.Stack("stack"))
		s.out, s.run = nil, nil
		s.drop("panic")
	}
}

// Input implements socket.Handler.
func (s *session) Input() (want socket.Want, err error) {
	s.mu.Lock()
	defer s.unlock()
	s.routeInbox()
	unread := int64(len(s.conn.In.Bytes()))
	switch {
	case s.phase > serving && unread > s.cfg.Limits.MaxRequestSize:
		s.drop("over limits.max-request-size behind a blocking command")
	case s.phase <= serving && unread == 0 && s.srv.draining.Load() && s.settle() && !s.inTransaction():
		s.end()
	}
	s.flush()
	if s.phase == ended {
		return want, errEnded
	}
	return socket.Want{Need: s.parser.Need(), Prompt: len(s.privates) > 0 || s.phase == parked}, nil
}

// routeInbox routes the requests that have arrived, as one batch.
func (s *session) routeInbox() {
	s.now, s.batch = clock.Now(), batchState{}
	s.useConfig()
	in := &s.conn.In
	for prefetched := 0; s.phase <= serving && len(in.Bytes()) > 0; prefetched-- {
		if prefetched <= 0 && s.justHit {
			prefetched = s.lookAhead(in.Bytes())
		}
		s.justHit = false
		if s.phase == greeting {
			s.greet()
		}
		s.parser.Unauthenticated = s.locked
		n, err := s.parser.Next(in.Bytes())
		if err != nil && s.settle() {
			s.answer(resp.AppendError(nil, "ERR "+err.Error()))
			s.end()
		}
		if n == 0 || s.phase > serving || (len(s.parser.Args) > 0 && !s.route(&s.parser.Request)) {
			break
		}
		in.Take(n)
		if n > socket.Large {
			s.parser.Request, s.read = resp.Request{}, read{} // which would pin the buffer
		}
	}
}

// useConfig takes up the configuration in force.
func (s *session) useConfig() {
	if cfg := s.srv.config.Load(); cfg != s.cfg {
		s.cfg, s.nextCheck, s.parser.MaxSize = cfg, hitsUntilCheck(cfg.Cache.SelfCheck), cfg.Limits.MaxRequestSize
	}
}

// Idle implements socket.Handler.
func (s *session) Idle() {
	s.locking(func() {
		s.flush() // a line's reader may have left replies for the end of its batch
		s.out, s.spareSlots, s.scratch = nil, nil, nil
		s.read, s.parser.Request = read{}, resp.Request{}
		s.releasePrivates()
	})
}

// await waits, without the lock, until the condition holds. It returns false if
// the session ends first.
func (s *session) await(condition func() bool) bool {
	for !condition() && s.phase != ended {
		if s.flush(); condition() || s.phase == ended {
			break
		}
		s.changed.Wait()
		s.now = clock.Now()
	}
	return s.phase != ended
}

// unlocked runs f, which may block, without the lock.
func (s *session) unlocked(f func()) {
	s.flush()
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		s.now = clock.Now()
	}()
	f()
}

// drain waits for the commands on the lines.
func (s *session) drain() bool { return s.await(func() bool { return s.head == nil }) }

// settle waits for every earlier command. If one may block for good, or its reply
// cannot be delivered, it parks the session instead and returns false.
func (s *session) settle() bool {
	if !s.drain() {
		return false
	}
	for i := 0; i < len(s.privates); i++ { //nolint:intrange // the list can shrink while it waits
		if !s.privates[i].awaitIdle() {
			s.park()
			return false
		}
	}
	return s.phase != ended
}

func (s *session) park() {
	if s.phase == serving {
		s.phase = parked
	}
}

// unpark lets a parked session look at its next request again.
func (s *session) unpark() {
	if s.phase == parked {
		s.phase = serving
		s.conn.Wake()
	}
}

// end sends the replies that are ready, and no more.
func (s *session) end() {
	if s.phase == ended {
		return
	}
	s.run = nil
	s.flush()
	s.phase = ended
	for _, p := range s.privates {
		p.conn.Close()
	}
	s.changed.Broadcast()
	s.conn.Wake()
}

// drop ends a session against the client's will.
func (s *session) drop(why string) {
	if s.phase != ended {
		s.srv.counters.droppedClients.Add(1)
		s.srv.log.Info("closing a client", zap.Stringer("client", s.card.Load().addr), zap.String("cause", why))
		s.end()
	}
}

// kill closes the client at once, from any goroutine and under any lock.
func (s *session) kill() {
	s.conn.Close()
	go s.locking(s.end)
}
