package upstream

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// Node is one Redis server, with the proxy's connections to it.
type Node struct {
	upstream *Upstream
	address  config.Address
	log      *zap.Logger
	ctx      context.Context
	cancel   context.CancelFunc

	spares     spares
	auditor    auditor
	lines      atomic.Pointer[[]*Line] // replaced whole, under mu
	outage     atomic.Pointer[outage]
	answered   atomic.Bool             // it has replied at least once
	anonymous  atomic.Pointer[verdict] // the latest on clients without a password
	logins     atomic.Uint64           // counts the events that void every Pass
	aclChanges atomic.Uint64           // counts the events that void every line's grants
	plainUntil atomic.Int64            // it refused RESP3, and is asked again then
	vouched    atomic.Int64            // when it was last seen to own its slots
	overdue    atomic.Bool             // it does not answer the Cluster's polls

	opening  sync.Mutex // held while a line is being opened
	checking sync.Mutex // held while the anonymous verdict is being renewed

	mu       sync.Mutex
	privates map[*Private]struct{}
}

func newNode(u *Upstream, address config.Address) *Node {
	n := &Node{
		upstream: u, address: address, log: u.log.With(zap.String("node", address.Addr)),
		privates: map[*Private]struct{}{},
	}
	n.ctx, n.cancel = context.WithCancel(u.ctx)
	n.spares.turns = make(chan struct{}, maxSpares)
	n.auditor.wake = make(chan struct{}, 1)
	n.lines.Store(&[]*Line{})
	n.vouched.Store(math.MaxInt64) // only a Cluster's nodes can lose slots
	go n.keepHouse()
	return n
}

func (n *Node) openLines() []*Line { return *n.lines.Load() }

// Line returns the line for a login's user and database, and opens it if there
// is none. Unless the pass still holds, Redis checks the credentials first.
func (n *Node) Line(login Login, pass Pass) (*Line, error) {
	for {
		logins := n.logins.Load()
		l := n.findLine(login)
		if l == nil {
			if l, err := n.openLine(login); l != nil || err != nil {
				return l, err
			}
			continue // another client has opened it
		}
		if !pass.holds(n) {
			if err := n.Verify(login); err != nil {
				return nil, err
			}
		}
		if login.Credentials != *l.vetted.Load() {
			l.vetted.Store(new(login.Credentials)) // the password may have been changed
		}
		if n.logins.Load() == logins || !l.Closed() {
			return l, nil
		}
	}
}

func (n *Node) findLine(login Login) *Line {
	for _, l := range n.openLines() {
		if l.login.DB == login.DB && l.login.UserName() == login.UserName() && !l.Closed() {
			return l
		}
	}
	return nil
}

// openLine returns nil and no error if the line exists by now.
func (n *Node) openLine(login Login) (*Line, error) {
	if clock.Now() < duration(n.plainUntil.Load()) {
		return nil, ErrNoRESP3
	}
	if err := n.reachable(); err != nil {
		return nil, err
	}
	if !n.opening.TryLock() {
		// Wait for the other attempt, then start over without holding anybody up.
		n.opening.Lock()
		defer n.opening.Unlock()
		return nil, nil
	}
	defer n.opening.Unlock()
	if n.findLine(login) != nil {
		return nil, nil
	}
	login = Login{Credentials: login.Credentials, DB: login.DB, SelectedAs: login.SelectedAs, RESP3: true, Name: "nearside-line"}
	h := replay(login)
	h.add(stepOptional, "HPTTL") // the error shows whether the server knows it
	w, replies, err := n.shakeHands(&h)
	if err != nil {
		return nil, err
	}
	hello, err := h.check(replies)
	if err != nil {
		_ = w.Close()
		if err == ErrNoRESP3 { //nolint:errorlint // check returns it unwrapped
			n.plainUntil.Store(int64(clock.Now() + retryRefusedAfter))
			n.upstream.warnOnce(noRESP3)
		}
		return nil, err
	}
	n.plainUntil.Store(0)
	l := newLine(n, login, w)
	l.fieldTTLs, l.mixedNulls = !isUnknownCommand(replies[len(replies)-1]), olderThan(hello, 6, 2, 7)
	l.start()
	return l, nil
}

func isUnknownCommand(reply resp.Reply) bool {
	const prefix = "-ERR unknown command"
	return len(reply) > len(prefix) && string(reply[:len(prefix)]) == prefix
}

func (n *Node) addLine(l *Line) {
	n.mu.Lock()
	defer n.mu.Unlock()
	lines := append(slices.Clone(n.openLines()), l)
	n.lines.Store(&lines)
}

func (n *Node) removeLine(l *Line) {
	n.mu.Lock()
	defer n.mu.Unlock()
	lines := slices.DeleteFunc(slices.Clone(n.openLines()), func(other *Line) bool { return other == l })
	n.lines.Store(&lines)
}

// clear empties the node's mirrors now, and again behind the fills in flight.
func (n *Node) clear(cause status.Cause) {
	for _, l := range n.openLines() {
		l.clear(cause)
	}
}

// vouch records that at the given moment the Cluster still gave the node the
// slots that its lines have cached.
func (n *Node) vouch(at time.Duration) { n.vouched.Store(int64(at)) }

func (n *Node) close() {
	n.cancel()
	n.spares.purge()
	for _, l := range n.openLines() {
		l.close(errClosed)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for p := range n.privates {
		p.Close()
	}
}
