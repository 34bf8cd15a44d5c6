package upstream

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
)

// An address can come to lead to another process while old connections stay open, as
// when hosted Redis fails over. So each new connection is asked which process it has
// reached. One that has reached another is closed, and if several in a row have, the
// node moves as a whole. Trial dials look for that now and then, and after READONLY.

const (
	// missesToMove keeps an address that balances over several servers from making the
	// node flap. It is higher once that has been seen.
	missesToMove         = 8
	missesToMoveBalanced = 64
	trialEvery           = 5 * time.Second
	trialAfterReadOnly   = 250 * time.Millisecond
)

// server is what is known of the process behind a node's address.
type server struct {
	met                bool
	product, mode      string
	inCluster          bool
	atomicMoves        bool   // its slots may move in one step
	foreign            bool   // it is known not to be Redis or Valkey
	disorder           string // how it has shown that its pushes come late, if it has
	version            []int
	noHello, noReset   bool
	noOptIn            bool
	primary, demoted   bool // it was a primary when first met, and has since said that it is not
	roleAsked          bool // and has yet to answer
	replica            bool // it was one when first met
	runID, peer        string
	highestID          int64
	balanced, trialOut bool
	tried              time.Duration
}

// isOther reports whether a new link has reached another process. Without INFO, the
// signs are its address, its role, and a client id that has gone backwards.
func (s *server) isOther(l *link, runID string, primary bool) bool {
	if runID != "" && s.runID != "" {
		return runID != s.runID
	}
	return peerOf(l) != s.peer || (l.id != 0 && l.id < l.floor) || (s.demoted && primary)
}

func peerOf(l *link) string {
	if addr := l.conn.RemoteAddr(); addr != nil {
		return addr.String()
	}
	return ""
}

// place finds out which process a new link has reached. If it returns false, the link
// has been closed and the errand is on its way again.
func (n *Node) place(l *link, hello, info, probe resp.Reply, e *errand) bool {
	s, noHello := &n.server, n.server.noHello || (hello != nil && isUnknownCommand(hello))
	if hello == nil {
		hello = resp.Reply("_\r\n")
	}
	l.id, _ = hello.Field("id").Int()
	runID, role := dialect.InfoField(info, "run_id"), string(hello.Field("role").Text())
	primary := role == "master"
	alone := !slices.ContainsFunc(n.links, func(other *link) bool { return other.placed && !other.superseded })
	// safeguard: other-process
	other := s.met && s.isOther(l, runID, primary)
	if other && !alone {
		if e.misses++; e.misses < missesToMove || (s.balanced && e.misses < missesToMoveBalanced) {
			l.close(errClosed)
			n.shakeHands(e, n.dial(e))
			return false
		}
		n.log.Warn("the address now leads to another server, so the proxy has moved there with an empty cache")
	}
	if other || !s.met {
		replaced := s.met // until then, the only placed links are those that were adopted
		wasReplica := s.replica
		if replaced {
			n.generation++
			n.table.budget.Emptied()
			n.auditor.refused = nil
		}
		mode, inCluster := dialect.Mode(hello, info), s.inCluster
		if !replaced || mode != s.mode {
			inCluster = n.announced || n.env.SeenRedirect || dialect.InCluster(probe, hello, info)
		}
		*s = server{
			met: true, mode: mode, inCluster: inCluster, atomicMoves: inCluster && dialect.MigratesAtomically(hello), version: dialect.Version(hello),
			noHello: noHello, noReset: s.noReset, primary: primary, replica: role == "replica", peer: peerOf(l), trialOut: s.trialOut, tried: n.env.Host.Now(),
		}
		n.indexAccounts()
		n.identify(hello, info)
		if replaced {
			n.leaveServer(wasReplica)
		}
		n.env.OnIdentified(n)
	} else {
		s.balanced = s.balanced || e.misses > 0
		n.identify(hello, info) // this user may be the first who can run INFO
	}
	if runID != "" {
		s.runID = runID
	}
	n.unplaced--
	l.placed = true
	s.highestID = max(s.highestID, l.id)
	s.demoted = s.demoted && !primary
	n.checkAdopted()
	return true
}

// leaveServer closes the connections to a process that the address no longer leads to. A
// name may rotate among replicas, of which one is as good as another. So a client that is
// subscribed or blocked on one stays there, as it would directly.
func (n *Node) leaveServer(wasReplica bool) {
	for _, old := range slices.Clone(n.links) {
		if old.placed {
			old.leaveServer(wasReplica)
		}
	}
}

func (l *link) leaveServer(wasReplica bool) {
	if wasReplica && l.isLent() {
		l.superseded = true
	} else {
		l.close(fmt.Errorf("%w: its server has been replaced", errClosed))
	}
}

// trial dials the node, unless that was done less than so long ago.
func (n *Node) trial(every, now time.Duration) {
	s := &n.server
	if s.trialOut || now-s.tried < every || n.reach.state != reachable {
		return
	}
	s.trialOut, s.tried = true, now
	n.run(&errand{login: Login{Credentials: n.PollCredentials()[0]}, dial: true, done: func(o outcome) {
		s.trialOut = false
		switch l := o.link; {
		case l == nil:
			if Denied(o.err) && n.env.OwnCredentials().Auth && n.auditor.denial == nil {
				n.auditor.start() // which reports it, although there is no line to audit
			}
		case len(l.account.pool) > 1:
			l.close(errClosed)
		default:
			l.release()
		}
	}})
}

// NoteError takes note of an error that the node has given a client. READONLY is only a reason
// to ask for the role, since a script can return any error.
func (n *Node) NoteError(reply resp.Reply) {
	s := &n.server
	readOnly := reply.HasCode("READONLY") || bytes.Contains(reply[:min(len(reply), 256)], []byte("READONLY You"))
	switch {
	case !readOnly || !s.primary:
	case s.demoted:
		n.trial(trialAfterReadOnly, n.env.Host.Now())
	case !s.roleAsked:
		n.askRole()
	}
}

// askRole asks a line if there is one, since a new connection might reach the next primary.
func (n *Node) askRole() {
	s, generation := &n.server, n.generation
	s.roleAsked = true
	done := func(replies []resp.Reply, err error) {
		s.roleAsked = false
		if err != nil || n.generation != generation || string(replies[0].Field("role").Text()) != "replica" {
			return
		}
		n.log.Warn("the primary has become a replica, so its address is being tried anew", zap.Duration("every", trialAfterReadOnly))
		s.demoted = true
		// safeguard: trial-after-readonly
		n.trial(trialAfterReadOnly, n.env.Host.Now())
	}
	if i := slices.IndexFunc(n.lines, (*SharedConn).Open); i >= 0 {
		l := n.lines[i]
		l.SendOwn(resp.Command("HELLO", protocolOf(l.link.login)), 1, done)
	} else {
		n.Ask(n.PollCredentials()[0], resp.Command("HELLO", "2"), 1, done)
	}
}

// Generation changes whenever the node's address turns out to lead to another process.
func (n *Node) Generation() int { return n.generation }

// Process names the server behind a node's address, in a way that another proxy process can check.
type Process struct {
	Address string
	RunID   string // empty without INFO
	Peer    string // what the address resolved to
}

// Process describes the node's present server, as far as it is known.
func (n *Node) Process() Process {
	return Process{Address: n.Address.Addr, RunID: n.server.runID, Peer: n.server.peer}
}

// MayBe reports whether nothing that is known of two processes tells them apart.
func (p Process) MayBe(other Process) bool {
	if p.RunID != "" && other.RunID != "" {
		return p.RunID == other.RunID
	}
	return p.Address == other.Address && (p.Peer == other.Peer || p.Peer == "" || other.Peer == "")
}

// TakesFractionalTimeouts reports whether a blocking command's timeout need not be whole seconds.
func (n *Node) TakesFractionalTimeouts() bool { return !n.server.noHello }

// InCluster reports whether the node has turned out to be part of a Cluster.
func (n *Node) InCluster() bool { return n.server.inCluster }

// IsSentinel reports whether the node has said that it is a sentinel.
func (n *Node) IsSentinel() bool { return n.server.mode == "sentinel" }

// WaitCountsOwnWrites reports whether WAIT covers only what its own connection has written.
func (n *Node) WaitCountsOwnWrites() bool { return !n.Ordered() || !n.server.olderThan(7, 2, 0) }

func (s *server) olderThan(version ...int) bool { return slices.Compare(s.version, version) < 0 }
