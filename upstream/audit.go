package upstream

import (
	"bytes"
	"strings"
	"sync"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

const auditEvery = time.Second

// chore is something that housekeeping asks Redis, and a user may be refused.
type chore uint8

const (
	choreSwaps chore = iota
	choreGrants
	chorePause
)

type refusedChore struct {
	chore chore
	by    Credentials
}

// auditor looks for the changes that Redis does not announce.
type auditor struct {
	wake    chan struct{}
	refused sync.Map // refusedChore to when it may be tried again

	mu    sync.Mutex // held through an audit
	swaps string     // swapsIn at the last look
}

// keepHouse audits the node every second, which also shows whether it is up.
func (n *Node) keepHouse() {
	for {
		idle := len(n.openLines()) == 0
		if !idle {
			n.audit(nil)
		}
		// Renewing a welcome here spares new clients the wait for it.
		if v := n.anonymous.Load(); idle || (v != nil && v.refusal == nil) {
			_ = n.askAnonymously() // an outage is recorded by the attempt
		}
		n.spares.trim()
		select {
		case <-time.After(auditEvery):
		case <-n.auditor.wake:
		case <-n.ctx.Done():
			n.spares.purge()
			return
		}
	}
}

// audit checks for SWAPDB and for changed grants. A new line joins the node here,
// so that it starts from what the audit saw.
func (n *Node) audit(joining *Line) {
	a := &n.auditor
	a.mu.Lock()
	defer a.mu.Unlock()
	if joining != nil {
		n.addLine(joining)
	}
	if info, ok := n.askForHouse(choreSwaps, resp.Command("INFO", "commandstats")); ok {
		if swaps := swapsIn(info); swaps != a.swaps {
			a.swaps = swaps
			n.clear(status.CauseSwapDB)
		}
	} else if info != nil {
		n.upstream.warnOnce("Redis refuses INFO, so an outside SWAPDB is bounded only by max-age: " +
			"put credentials with +info under upstream")
	}
	reviewed := map[string]*grants{}
	for _, l := range n.openLines() {
		user := l.login.UserName()
		if reviewed[user] == nil {
			reviewed[user] = n.reviewGrants(user)
		}
		l.adopt(reviewed[user])
	}
}

// askForHouse runs a housekeeping request with the configured credentials, or
// failing those with a line's. If all are refused, it returns the last refusal
// that is news.
func (n *Node) askForHouse(c chore, request []byte) (reply resp.Reply, ok bool) {
	var logins []Login
	if own := n.upstream.housekeeper(); own.Auth {
		logins = append(logins, own)
	}
	for _, l := range n.openLines() {
		logins = append(logins, l.credentials())
	}
	var refusal resp.Reply
	for _, login := range logins {
		key := refusedChore{c, login.Credentials}
		if until, found := n.auditor.refused.Load(key); found && clock.Now() < until.(time.Duration) {
			continue
		}
		reply, err := n.Ask(login, request, true)
		switch {
		case Denied(err):
			refusal = resp.AppendError(nil, err.Error())
		case err != nil:
			return nil, false
		case !reply.IsError():
			return reply, true
		case reply.HasCode("NOPERM") || reply.HasCode("NOAUTH") || reply.HasCode("ERR"):
			refusal = reply
		default:
			return nil, false // BUSY, say
		}
		n.auditor.refused.Store(key, clock.Now()+6*retryRefusedAfter)
	}
	return refusal, false
}

// swapsIn returns SWAPDB's calls and their time from INFO commandstats, leaving out
// the calls that Redis refused.
func swapsIn(info resp.Reply) string {
	stats, _, _ := strings.Cut(infoField(info, "cmdstat_swapdb"), ",rejected_calls")
	if strings.HasPrefix(stats, "calls=0,") {
		return ""
	}
	return stats
}

func infoField(info resp.Reply, name string) string {
	_, rest, _ := bytes.Cut(info.Text(), []byte("\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\r"))
	return string(value)
}

// ACLChanged makes the node's lines forget what their users were allowed. The
// caller empties their mirrors, with Sync.
func (n *Node) ACLChanged() {
	n.aclChanges.Add(1)
	n.auditor.refused.Clear()
	n.retune()
	select {
	case n.auditor.wake <- struct{}{}:
	default:
	}
}
