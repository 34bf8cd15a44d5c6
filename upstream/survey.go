package upstream

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// A survey tries each command that the proxy sends on a line of its own accord, and
// turns tracking on or off. It opens a line, and is repeated when something has changed.
// What the ACL has refused is never tried again on a timer, which would fill Redis's ACL LOG.

// probeKey is read, and never written, to see how Redis answers a command.
const probeKey = "nearside:probe"

// retryRefusedAfter is how long a refusal is believed that does not come from the ACL.
const retryRefusedAfter = 10 * time.Second

// ability is whether a user can do something.
type ability uint8

const (
	untried ability = iota
	able
	unable
)

func abilityIf(can bool) ability {
	if can {
		return able
	}
	return unable
}

// abilities is what surveys and probes have shown of a user.
type abilities struct {
	scripts, transactions, exists   ability
	noPing, noTouch, noTime, noInfo bool
	stuckInMulti                    bool     // the server takes MULTI, and does not know EXEC
	notes                           []string // what is lost for want of a grant
}

// Transacts reports whether the user may run MULTI and EXEC, and whether that is known.
func (a *UserPool) Transacts() (may, known bool) {
	return a.transactions == able, a.transactions != untried
}

// MayRunExists reports whether the user is known to have the grant for EXISTS.
func (a *UserPool) MayRunExists() bool { return a.exists == able }

// The places of the survey's requests.
const (
	askPing = iota
	askPTTL
	askTouch
	askTime
	askHPTTL
	askHKEYS
	askHEXPIRE
	askExists
	askEpoch
	askTracking // behind the reads, so that Redis does not track the probe's key
	askMulti
	askExec
)

var surveyed = [...]struct {
	request []string
	grant   string
	without string
}{
	askPing:     {[]string{"PING"}, "+ping", "nothing is cached"},
	askPTTL:     {[]string{"PTTL", probeKey}, "+pttl", "nothing is cached"},
	askTouch:    {[]string{"TOUCH", probeKey}, "+touch", "Redis may evict the keys that are hot in the cache"},
	askTime:     {[]string{"TIME"}, "+time", "hits pause after a write on another connection"},
	askHPTTL:    {[]string{"HPTTL", probeKey, "FIELDS", "1", "f"}, "+hpttl", "hashes are not cached"},
	askHKEYS:    {[]string{"HKEYS", probeKey}, "+hkeys", "hashes are not cached"},
	askHEXPIRE:  {request: []string{"HEXPIRE"}},          // with no arguments, it only shows whether the server has it
	askExists:   {request: []string{"EXISTS", probeKey}}, // which only saves Redis some work
	askEpoch:    {[]string{"CLUSTER", "INFO"}, "+cluster|info", "a key can be stale for a moment after its slot has been migrated atomically"},
	askTracking: {[]string{"CLIENT", "TRACKING", "ON"}, "+client|tracking", "nothing is cached by tracking"},
	askMulti:    {[]string{"MULTI"}, "+multi", "transactions go to Redis on private connections"},
	askExec:     {[]string{"EXEC"}, "+exec", "transactions go to Redis on private connections"},
}

func (l *SharedConn) surveyRequests(track bool) (requests []byte, count int) {
	for i, s := range surveyed {
		switch {
		case i == askTracking && !track && l.Cache.Tracking:
			requests = resp.AppendCommand(requests, "CLIENT", "TRACKING", "OFF")
		case i == askTracking && !track, i >= askMulti && l.account.stuckInMulti:
			requests = append(requests, pingRequest...)
		case i == askHEXPIRE && l.node.server.hasFieldTTLs(), i == askEpoch && !l.node.server.atomicMoves:
			requests = append(requests, pingRequest...)
		default:
			requests = resp.AppendCommand(requests, s.request...)
		}
	}
	return requests, len(surveyed)
}

// lacks reports whether a reply refuses the command itself, rather than the probe's key.
func lacks(reply resp.Reply) bool {
	return reply.HasCode("ERR") || (reply.HasCode("NOPERM") && bytes.Contains(reply, []byte("to run the")))
}

// judgeSurvey takes in the replies. BUSY or LOADING settles nothing: the next tick tries again.
func (l *SharedConn) judgeSurvey(replies []resp.Reply, track bool, now time.Duration) {
	a, m, n := l.account, l.Cache, l.node
	// safeguard: field-ttls
	fieldTTLs := !isUnknownCommand(replies[askHPTTL]) || !isUnknownCommand(replies[askHEXPIRE])
	m.Server = coherence.Server{Ordered: n.Ordered(), InCluster: n.InCluster(), FieldTTLs: fieldTTLs}
	tracks := track && !replies[askTracking].IsError()
	if replies[askPing].HasCode("BUSY") || replies[askPing].HasCode("LOADING") {
		m.Tracking, l.resurvey = m.Tracking && track, now
		l.changedMode(replies[askTracking], track)
		return
	}
	l.afterSurvey(replies[askTracking], track)
	var lacking [len(surveyed)]bool
	for i, reply := range replies {
		lacking[i] = lacks(reply) && (m.Server.FieldTTLs || (i != askHPTTL && i != askHKEYS))
	}
	lacking[askExec] = a.stuckInMulti || (replies[askExec].IsError() && !lacking[askMulti])
	lacking[askEpoch] = lacking[askEpoch] && n.server.atomicMoves // or it was only a PING
	a.noPing, a.noTouch, a.noTime = lacking[askPing], lacking[askTouch], lacking[askTime]
	a.grants.NoFills, a.grants.NoHashes = a.noPing || lacking[askPTTL], lacking[askHPTTL] || lacking[askHKEYS]
	l.ownership.epoch = cmp.Or(l.ownership.epoch, epochIn(replies[askEpoch]))
	a.exists = abilityIf(!lacking[askExists])
	a.transactions = abilityIf(!lacking[askMulti] && !lacking[askExec])
	if m.Tracking && !tracks {
		l.Cache.Clear(status.CauseConfig)
	}
	m.Tracking, l.tracked, l.resurvey, a.notes = tracks, track, 0, nil
	for i, s := range surveyed {
		if lacking[i] && s.without != "" {
			a.notes = append(a.notes, fmt.Sprintf("%s for user %q, who needs the grant %s: %s", s.without, a.name, s.grant, replies[i].Text()))
		}
	}
	if lacking[askTracking] && !replies[askTracking].HasCode("NOPERM") {
		l.resurvey = now + retryRefusedAfter
	}
	if !l.link.login.RESP3 && n.env.Config.Cache.AnyTracked() {
		a.notes = slices.Insert(a.notes, 0, "Redis refuses HELLO 3, so nothing is cached but by consistency: timed: tracking needs Redis 6 or later")
	}
	if note := n.trustNote(); note != "" {
		a.notes = append(a.notes, note)
	}
	if !n.IsSentinel() {
		for _, note := range a.notes {
			n.env.WarnOnce(note)
		}
	}
}

// selectNotes names a missing +select. No survey tries that, since only a user who chooses a
// database needs it: it shows for as long as Redis has lately refused a client.
func (a *UserPool) selectNotes(now time.Duration) []string {
	for _, g := range a.greetings {
		if strings.HasPrefix(g.kind, "select ") && g.reply.HasCode("NOPERM") && now-g.sent < 6*retryRefusedAfter {
			return []string{fmt.Sprintf("no database can be chosen for user %q, who needs the grant +select: %s", a.name, g.reply.Text())}
		}
	}
	return nil
}

func (l *SharedConn) wantsTracking() bool {
	n := l.node
	if u, known := n.tableUsage(); known && u.Spent() && !n.selectsTracking() {
		return false // there is no other way to stop adding to the table
	}
	return n.mayTrack() && l.RESP3()
}

// retune surveys an open line again, if that is due.
func (l *SharedConn) retune(now time.Duration) {
	track := l.wantsTracking()
	if l.surveying || (track == l.tracked && (l.resurvey == 0 || now < l.resurvey)) {
		return
	}
	l.surveying = true
	requests, count := l.surveyRequests(track)
	l.beforeSurvey(track)
	l.SendOwn(requests, count, func(replies []resp.Reply, err error) {
		if l.surveying = false; err == nil {
			l.judgeSurvey(replies, track, l.node.env.Host.Now())
		}
	})
}
