package preflight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
)

// grant is a command that the proxy sends of its own accord.
type grant struct {
	rule    string
	try     string
	without Grade
	purpose string
}

const toCache = "to cache for clients that log in as this user"

// sampled are the grants for a poll that the proxy can replace by sampling.
var sampled = []string{"+info", "+acl|getuser"}

const sampling = "until then, such a change shows only by sampling: one cached key of each key pattern and command is read again " +
	"once a second, and a mismatch or a refusal empties that user's entries"

var (
	toTrack   = grant{"+client|tracking", "CLIENT TRACKING ON", Fail, toCache}
	forEpochs = grant{"+cluster|info", "CLUSTER INFO", Warn, "to notice at once that a slot has been migrated atomically"}
	forHashes = []grant{
		{"+hpttl", "HPTTL nearside:probe FIELDS 1 f", Warn, "to cache hashes, whose fields can expire on this server"},
		{"+hkeys", "HKEYS nearside:probe", Warn, "to cache reads of a whole hash"},
	}
	forApplications = []grant{
		{"+ping", "PING", Fail, toCache},
		{"+pttl", "PTTL nearside:probe", Fail, toCache},
		{"+touch", "TOUCH nearside:probe", Warn, "to keep hot keys from being evicted upstream"},
		{"+time", "TIME", Warn, "to order replies from different connections without a second round trip"},
		{"+select", "SELECT 0", Warn, "to use any database but 0"},
	}
	// MULTI comes last, since a user without +exec could not leave it.
	forTransactions = []grant{
		{"+exec", "EXEC", Warn, "to answer read-only transactions from the cache"},
		{"+multi", "MULTI", Warn, "to answer read-only transactions from the cache"},
	}
	forHousekeeping = []grant{
		{"+info", "INFO commandstats", Warn, "to keep the tracking table within its budget, and to notice an outside SWAPDB"},
		{"+acl|getuser", "ACL GETUSER default", Warn, "to answer TTL locally, to share entries between GET and MGET, and to notice ACL changes"},
	}
	forClusters = []grant{
		{"+cluster|nodes", "CLUSTER NODES", Fail, "to follow the slots"},
		{"+cluster|slots", "CLUSTER SLOTS", Warn, "to dial nodes as the Cluster prefers"},
	}
	role = grant{"+role", "ROLE", Warn, "to check that the sentinels name a primary"}
)

// tryHousekeeping tries each grant as the proxy does: with its own credentials, and
// failing those with an application's. ROLE is asked before any client has come.
func (n *node) tryHousekeeping() {
	grants, first := forHousekeeping, n.sessions[0]
	if n.inCluster {
		grants = slices.Concat(grants, forClusters)
	}
	for _, g := range grants {
		_, err := askAny(n.sessions, strings.Fields(g.try)...)
		n.judge(g, "", first.user, err)
	}
	if n.run.config.Upstream.Sentinel.Name == "" {
		return
	}
	if !first.own {
		if first = (session{Client: n.reach(false), user: "default"}); first.Client == nil {
			return
		}
	}
	_, err := first.Do(role.try)
	n.judge(role, "", first.user, err)
}

func (n *node) tryApplication(s session) {
	whose := ""
	if len(n.run.users) > 0 {
		whose = fmt.Sprintf(" for %q", s.user)
	}
	grants := forApplications
	if s.serverHas("HPTTL") {
		grants = slices.Concat(grants, forHashes)
	}
	if n.inCluster && dialect.MigratesAtomically(n.hello) {
		grants = append(slices.Clone(grants), forEpochs)
	}
	if n.hello != nil {
		_, err := s.Do(strings.Fields(toTrack.try)...)
		if refused(err) {
			n.untracked("grant "+toTrack.rule+whose, err, toTrack.remedy(s.user, err))
		} else {
			n.judge(toTrack, whose, s.user, err)
			_, _ = s.Do("CLIENT", "TRACKING", "OFF") // or Redis would remember the probe's key
		}
	}
	for _, g := range slices.Concat(grants, forTransactions) {
		_, err := s.Do(strings.Fields(g.try)...)
		if n.judge(g, whose, s.user, err); err != nil && !refused(err) {
			return
		}
	}
}

// serverHas reports whether the server knows a command. It is sent without its arguments,
// so it never runs.
func (s session) serverHas(command string) bool {
	_, err := s.Do(command)
	return !hasCode(err, "ERR") || !strings.Contains(err.Error(), "unknown command")
}

// checkFieldTTLs warns of a server whose hash fields can expire, and that cannot say when.
func (n *node) checkFieldTTLs() {
	s := n.sessions[0]
	if s.serverHas("HPTTL") || !s.serverHas("HEXPIRE") {
		return
	}
	n.add(Warn, "hashes", "the server has HEXPIRE and no HPTTL, so a field could expire unseen, and hashes are not cached",
		"have HPTTL enabled on the server, if it has that command")
}

// askAny returns the first reply that is no refusal, or else the first refusal.
func askAny(sessions []session, args ...string) (_ resp.Reply, refusal error) {
	for _, s := range sessions {
		reply, err := s.Do(args...)
		if !refused(err) {
			return reply, err
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, refusal
}

func (n *node) judge(g grant, whose, user string, err error) {
	// Redis checks the grant first, so a redirect, a refusal of the probe's key alone
	// and a complaint about a missing MULTI all show that the command is allowed.
	if err == nil || hasCode(err, "MOVED", "ASK", "CLUSTERDOWN", "WRONGTYPE") ||
		(hasCode(err, "NOPERM") && strings.Contains(err.Error(), "to access")) || strings.Contains(err.Error(), "EXEC without MULTI") {
		n.add(OK, "grant "+g.rule+whose, "needed "+g.purpose, "")
	} else {
		n.add(g.without, "grant "+g.rule+whose, err.Error(), g.remedy(user, err))
	}
}

func (g grant) remedy(user string, err error) string {
	how := "try again when Redis answers"
	switch {
	case strings.Contains(err.Error(), "NOPERM"): // EXEC's comes inside an EXECABORT
		how = fmt.Sprintf("ACL SETUSER %s %s", user, g.rule)
	case hasCode(err, "NOAUTH"):
		how = "put credentials with " + g.rule + " under upstream"
	case hasCode(err, "ERR"):
		how = "have the command enabled on the server"
	}
	remedy := fmt.Sprintf("it is needed %s: %s", g.purpose, how)
	if slices.Contains(sampled, g.rule) {
		remedy += "; " + sampling
	}
	return remedy
}

// untracked records a refusal that rules out tracking.
func (n *node) untracked(subject string, err error, remedy string) {
	if grade := n.run.gradeIfCachedOnly(isTimed); grade == OK {
		n.add(OK, subject, "not needed with consistency: timed ("+err.Error()+")", "")
	} else {
		n.add(grade, subject, err.Error(), remedy+"; or set consistency: timed under cache, which needs no tracking, "+
			"but may show others' writes up to max-staleness late, and so is not for locks or what they guard")
	}
}
