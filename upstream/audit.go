package upstream

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

const auditEvery = time.Second

// chore is something that an audit asks Redis, and a user may be refused.
type chore uint8

const (
	choreSwaps chore = iota
	choreMaxKeys
	choreTable
	choreGrants // last, since it has a reply for each user
	chores
)

var choreRequests = [chores][]byte{
	choreSwaps:   resp.Command("INFO", "commandstats"),
	choreMaxKeys: resp.Command("CONFIG", "GET", "tracking-table-max-keys"),
	choreTable:   resp.Command("INFO"),
}

// choreNotes say what is lost without a chore, if that matters.
var choreNotes = [chores]string{
	choreTable:  "Redis's tracking table cannot be measured, so most keys are cached only once they have been found present: put credentials with +info under upstream",
	choreSwaps:  "a SWAPDB elsewhere shows only if it changes a sampled key, and a move of the address may go unseen: put credentials with +info under upstream",
	choreGrants: "an outside ACL change shows only in sampled keys, and TTL is forwarded: put credentials with +acl|getuser under upstream",
}

type refusedChore struct {
	chore chore
	by    Credentials
}

// auditor looks for the changes that Redis does not announce: SWAPDB, and changes of
// the ACL. It also measures the tracking table. It asks with the credentials under upstream, or failing those with a client's.
type auditor struct {
	node    *Node
	running bool
	again   bool // something has changed since it started
	started time.Duration
	waiters []func()
	refused map[refusedChore]time.Duration // until when that is believed
	lacking [chores]bool
	denial  error // of the credentials under upstream
	calls   map[string]callStats
	clock   coherence.Timestamp // Redis's, in the latest INFO
}

func (au *auditor) tick(now time.Duration) {
	// A little early, since the next tick would be late.
	if n := au.node; (len(n.lines) > 0 || au.started == 0 || au.denial != nil) && !au.running && now-au.started > auditEvery-n.env.tick()/2 {
		au.start()
	}
}

// after calls done at the end of an audit that starts no earlier than now.
func (au *auditor) after(done func()) {
	au.waiters = append(au.waiters, done)
	au.start()
}

func (au *auditor) start() {
	if au.again = au.running; au.running {
		return
	}
	n := au.node
	au.running, au.started = true, n.env.Host.Now()
	users := slices.DeleteFunc(slices.Clone(n.accounts.all), func(a *UserPool) bool { return len(a.lines) == 0 && !a.keyScope.isWanted(au.started) })
	logins := n.PollCredentials()
	if own := n.env.OwnCredentials(); au.denial != nil && au.started > au.refused[refusedChore{choreSwaps, own}] {
		logins = slices.Insert(logins, 0, own)
	}
	tracks := len(users) > 0 && n.env.Config.Cache.AnyTracked()
	n.table.budget.Asking()
	au.try(users, logins, [chores]bool{
		choreSwaps:   true,
		choreMaxKeys: tracks && au.started >= n.table.maxKeysDue,
		choreTable:   tracks,
		choreGrants:  len(users) > 0,
	})
}

// try has the first of the logins do the chores that are left, and goes on with the rest.
func (au *auditor) try(users []*UserPool, logins []Credentials, left [chores]bool) {
	n, now := au.node, au.node.env.Host.Now()
	if len(logins) == 0 || left == [chores]bool{} {
		au.finish(users, left)
		return
	}
	var asks [chores]bool
	for c := range chores {
		asks[c] = left[c] && now >= au.refused[refusedChore{c, logins[0]}]
	}
	// Otherwise the connections that are open will do, even if the password has changed.
	doubted := au.denial != nil && logins[0] == n.env.OwnCredentials()
	e := &errand{login: Login{Credentials: logins[0]}, verify: doubted, client: !doubted}
	for c := range choreGrants {
		if asks[c] {
			e.requests = append(e.requests, choreRequests[c]...)
			e.count++
		}
	}
	for _, a := range users {
		if asks[choreGrants] {
			e.requests, e.count = resp.AppendCommand(e.requests, "ACL", "GETUSER", a.name), e.count+1
		}
	}
	if e.count == 0 {
		au.try(users, logins[1:], left)
		return
	}
	n.ask(e, func(o outcome) {
		by := n.UserPoolOf(e.login.Credentials)
		replies, unsure := o.replies, o.err != nil && (!Denied(o.err) || (!doubted && by != nil && by.links > 0))
		if own := n.env.OwnCredentials(); e.login.Credentials == own && own.Auth && !unsure {
			au.denial = o.err
		}
		for c := range chores {
			switch {
			case !asks[c] || unsure:
				continue
			case o.err == nil && replies[0].HasCode("NOPERM"):
				au.refuse(c, e.login.Credentials, forGood)
			case o.err != nil || lasting(replies[0]):
				au.refuse(c, e.login.Credentials, n.env.Host.Now()+retryRefusedAfter)
			case replies[0].IsError(): // BUSY, say
				unsure = true
			default:
				au.review(c, users, replies, o.sent)
				left[c], au.lacking[c] = false, false
			}
			replies = replies[min(1, len(replies)):]
		}
		if unsure {
			left = [chores]bool{}
		}
		au.try(users, logins[1:], left)
	})
}

// review takes in the replies from a chore's own on.
func (au *auditor) review(c chore, users []*UserPool, replies []resp.Reply, sent time.Duration) {
	switch {
	case c == choreSwaps:
		au.reviewCalls(replies[0], sent)
	case c == choreMaxKeys:
		au.node.table.learnMaxKeys(replies[0], sent)
	case c == choreTable:
		au.node.measureTable(replies[0])
		au.reviewClock(replies[0], sent)
	case !au.again:
		for i, a := range users {
			a.review(replies[i], sent)
		}
	}
}

// forGood is until when a refusal by the ACL is believed, unless that is seen to change.
// Each further one would be an entry in Redis's ACL LOG.
const forGood = time.Duration(math.MaxInt64)

func (au *auditor) refuse(c chore, by Credentials, until time.Duration) {
	if au.refused == nil || len(au.refused) > 4*maxVerdicts {
		au.refused = map[refusedChore]time.Duration{}
	}
	au.refused[refusedChore{c, by}] = until
}

// finish ends an audit, in which nobody was allowed to do the chores that are left.
func (au *auditor) finish(users []*UserPool, refused [chores]bool) {
	n := au.node
	for c := range chores {
		if refused[c] && choreNotes[c] != "" && len(users) > 0 && !n.IsSentinel() {
			au.lacking[c] = true
			n.env.WarnOnce(choreNotes[c])
		}
	}
	if refused[choreSwaps] && au.calls != nil { // samples take over, from an empty cache
		au.calls = nil
		n.Coherence.Polled(0)
		n.Clear(status.CauseSwapDB)
	}
	if refused[choreTable] {
		n.table.budget.Blind()
	}
	for _, a := range users {
		if refused[choreGrants] && a.grants.Polled() {
			a.grantsFailed()
		}
		a.reviewed = au.started
	}
	au.running = false
	if au.again && !n.closed {
		au.start()
	} else {
		waiters := au.waiters
		au.waiters = nil
		for _, done := range waiters {
			done()
		}
	}
	for _, l := range slices.Clone(n.lines) {
		l.openIfReady()
	}
}

// grantsFailed ends a user's hits, since the check that used to work is refused. That one
// check is tried again in a second, because nothing else would bring them back.
func (a *UserPool) grantsFailed() {
	maps.DeleteFunc(a.node.auditor.refused, func(r refusedChore, _ time.Duration) bool { return r.chore == choreGrants })
	if !a.grants.Failed {
		a.grants.Failed = true
		a.forgetAnswers()
	}
}

func (au *auditor) notes() (notes []string) {
	for c := range chores {
		if au.lacking[c] {
			notes = append(notes, choreNotes[c])
		}
	}
	if slices.ContainsFunc(au.node.accounts.all, func(a *UserPool) bool { return a.grants.Failed && len(a.lines) > 0 }) {
		notes = append(notes, "hits have ended, because Redis has begun to refuse ACL GETUSER: grant +acl|getuser again, or restart the proxy")
	}
	return notes
}

// aclChanged has the users' grants read anew, after a change through the proxy.
func (au *auditor) aclChanged() {
	for _, a := range au.node.accounts.all {
		a.grants.Gets, a.grants.TTL = false, false
		a.forgetAnswers()
	}
	au.refused = nil
	au.start()
}

// callStats is one command's line in INFO commandstats.
type callStats struct{ calls, micros int64 }

// reviewCalls empties the mirrors if SWAPDB has run, or may have: CONFIG RESETSTAT
// would hide it. A reset shows in a count that has fallen, in that of INFO itself not
// having risen, or as a call of its own.
func (au *auditor) reviewCalls(info resp.Reply, sent time.Duration) {
	calls := map[string]callStats{}
	for line := range bytes.Lines(info.Text()) {
		if name, stats, ok := bytes.Cut(line, []byte(":calls=")); ok {
			count, rest, _ := bytes.Cut(stats, []byte(",usec="))
			micros, _, _ := bytes.Cut(rest, []byte(","))
			var c callStats
			c.calls, _ = resp.ParseInt(count)
			c.micros, _ = resp.ParseInt(micros)
			calls[string(bytes.TrimPrefix(name, []byte("cmdstat_")))] = c
		}
	}
	old := au.calls
	suspect := old == nil || calls["swapdb"] != old["swapdb"] || calls["config|resetstat"] != old["config|resetstat"] ||
		(len(calls) > 0 && calls["info"].calls <= old["info"].calls)
	for name, c := range old {
		suspect = suspect || calls[name].calls < c.calls
	}
	if au.calls = calls; suspect {
		// safeguard: outside-swap
		au.node.Clear(status.CauseSwapDB)
	}
	if len(calls) == 0 { // the server keeps no such figures
		sent = 0
	}
	au.node.Coherence.Polled(sent)
}

// reviewClock empties the mirrors if Redis's clock has jumped ahead. Keys have then expired
// before their entries' deadlines, and Redis may not get round to saying so.
func (au *auditor) reviewClock(info resp.Reply, sent time.Duration) {
	const drift = 5 * time.Millisecond
	before := au.clock
	micros, _ := resp.ParseInt([]byte(dialect.InfoField(info, "server_time_usec")))
	au.clock = coherence.Timestamp{Micros: micros, Sent: sent}
	passedThere := time.Duration(micros-before.Micros) * time.Microsecond
	passedAtMost := au.node.env.Host.Now() - before.Sent
	if before.Micros != 0 && passedThere > passedAtMost+drift {
		au.node.Clear(status.CauseUpstream)
	}
}

// review takes in what ACL GETUSER says of the user. Any change in any field counts. A
// user with selectors may run a command on some keys only, so nothing is derived for one.
func (a *UserPool) review(reply resp.Reply, sent time.Duration) {
	if rules := string(reply); rules != a.rules || a.grants.Failed {
		if a.rules != "" {
			a.node.auditor.refused = nil
			a.forgetAnswers()
		}
		a.rules = rules
		// safeguard: outside-acl
		a.clear()
	}
	g, rules := &a.grants, strings.Fields(string(reply.Field("commands").Text()))
	g.Until, g.Failed = sent+max(5*auditEvery, a.node.env.Config.Cache.MaxStaleness), false
	if scope := scopeIn(reply); scope != UnknownScope {
		a.learnKeyScope(scope, sent)
	}
	plain := reply.Field("selectors").Len() == 0
	// safeguard: derive-get
	g.Gets = plain && allows(rules, "get", "@string") && allows(rules, "mget", "@string")
	// safeguard: derive-ttl
	g.TTL = plain && allows(rules, "ttl", "@keyspace")
}

func (a *UserPool) clear() {
	for _, l := range a.node.lines {
		if l.account == a {
			l.Cache.Clear(status.CauseACL)
		}
	}
}

// forgetAnswers drops what Redis has said that the user may do, and asks again.
func (a *UserPool) forgetAnswers() {
	now := a.node.env.Host.Now()
	a.greetings, a.noInfo = nil, false
	a.unblocking.ability = untried
	a.RefusedMarkers = 0
	a.keyScope.scope = UnknownScope
	for _, l := range a.node.lines {
		if l.account == a && l.Open() {
			l.resurvey = now
			l.retune(now)
		}
	}
}

// allows applies ACL command rules, in order, to a fast read in one more category.
func allows(rules []string, command, category string) (allowed bool) {
	for _, rule := range rules {
		if slices.Contains([]string{command, category, "@all", "@read", "@fast"}, rule[1:]) {
			allowed = rule[0] == '+'
		}
	}
	return allowed
}
