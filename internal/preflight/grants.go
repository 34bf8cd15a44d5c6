package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/upstream/discovery"
)

// grant is the ACL's permission for a command that the proxy sends of its own accord.
type grant struct {
	rule    string // as ACL SETUSER takes it
	probe   string // a harmless use of the command
	without Grade
	purpose string // completes "it is needed"
}

const (
	toCache        = "to cache for clients that log in as this user"
	toTransactions = "to answer read-only transactions from the cache"
)

// These are needed by each user as whom clients' commands run.
var (
	trackingGrant     = grant{"+client|tracking", "CLIENT TRACKING ON", Fail, toCache}
	applicationGrants = []grant{
		{"+ping", "PING", Fail, toCache},
		{"+pttl", "PTTL nearside:probe", Fail, toCache},
		{"+touch", "TOUCH nearside:probe", Warn, "to keep hot keys from being evicted upstream"},
		{"+time", "TIME", Warn, "to order replies from different connections without a second round trip"},
		{"+select", "SELECT 0", Warn, "to use any database but 0"},
	}
	fieldTTLGrants = []grant{
		{"+hpttl", "HPTTL nearside:probe FIELDS 1 f", Warn, "to cache hashes, whose fields can expire on this server"},
		{"+hkeys", "HKEYS nearside:probe", Warn, "to cache reads of a whole hash"},
	}
	atomicMigrationGrants = []grant{
		{"+cluster|info", "CLUSTER INFO", Warn, "to notice at once that a slot has been migrated atomically"},
	}
	// MULTI is tried last of all, since a user without +exec could not leave it.
	transactionGrants = []grant{
		{"+exec", "EXEC", Warn, toTransactions},
		{"+multi", "MULTI", Warn, toTransactions},
	}
)

// These are needed by any one user. The proxy replaces the polls of pollGrants by sampling if it must.
var (
	pollGrants = []grant{
		{
			"+info", "INFO commandstats", Warn,
			"to keep the tracking table within its budget, and to notice an outside SWAPDB",
		},
		{
			"+acl|getuser", "ACL GETUSER default", Warn,
			"to answer TTL locally, to share entries between GET and MGET, and to notice ACL changes",
		},
	}
	clusterGrants = []grant{
		{"+cluster|nodes", "CLUSTER NODES", Fail, "to follow the slots"},
		{"+cluster|slots", "CLUSTER SLOTS", Warn, "to dial nodes as the Cluster prefers"},
	}
)

// roleGrant is needed by the user under upstream.
var roleGrant = grant{"+role", "ROLE", Warn, "to check that the sentinels name a primary"}

func (g grant) args() []string  { return strings.Fields(g.probe) }
func (g grant) subject() string { return "grant " + g.rule }

// finding judges the outcome of the grant's probe. user is the one to give a missing grant to.
func (g grant) finding(user string, err error) Finding {
	if showsGrant(err) {
		return Finding{Grade: OK, Subject: g.subject(), Detail: "needed " + g.purpose}
	}
	return Finding{Grade: g.without, Subject: g.subject(), Detail: err.Error(), Remedy: g.remedy(user, err)}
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
	if slices.Contains(pollGrants, g) {
		remedy += "; until then, such a change shows only by sampling: " +
			"one cached key of each key pattern and command is read again once a second, " +
			"and a mismatch or a refusal empties that user's entries"
	}
	return remedy
}

// showsGrant reports whether the outcome of a probe shows that the user may run its command.
// Redis checks that first, so some errors do.
func showsGrant(err error) bool {
	switch {
	case err == nil:
		return true
	case hasCode(err, "MOVED", "ASK", "CLUSTERDOWN", "WRONGTYPE"):
		return true // Redis has got as far as the key
	case hasCode(err, "NOPERM"):
		return strings.Contains(err.Error(), "to access") // only the probe's key is denied
	}
	return strings.Contains(err.Error(), "EXEC without MULTI")
}

// checkHousekeepingGrants tries each grant as the proxy does: with its own credentials, and
// failing those with an application's.
func checkHousekeepingGrants(srv *server) {
	grants := pollGrants
	if srv.inCluster {
		grants = slices.Concat(grants, clusterGrants)
	}
	for _, g := range grants {
		_, err := srv.askAnyUser(g.args()...)
		srv.findings = append(srv.findings, g.finding(srv.sessions[0].name(), err))
	}
}

// checkRoleGrant tries ROLE, which the proxy sends before any client has come, and so never
// with an application's credentials.
func checkRoleGrant(srv *server) {
	if !srv.usesSentinels() {
		return
	}
	s := srv.sessions[0]
	if !s.isOwn {
		s = session{conn: dial(srv.driver, srv.target())}
		defer s.close()
	}
	_, err := s.do(roleGrant.args()...)
	if isDialFailure(err) {
		srv.addUnreachable(err)
		return
	}
	srv.findings = append(srv.findings, roleGrant.finding(s.name(), err))
}

// checkApplicationGrants tries what the proxy sends on a user's shared connection.
func checkApplicationGrants(srv *server, s session) {
	forWhom := "" // the end of each finding's subject
	if len(srv.users) > 0 {
		forWhom = fmt.Sprintf(" for %q", s.name())
	}
	grants := applicationGrants
	if serverHas(s.conn, "HPTTL") {
		grants = slices.Concat(grants, fieldTTLGrants)
	}
	if srv.inCluster && dialect.MigratesAtomically(srv.hello) {
		grants = slices.Concat(grants, atomicMigrationGrants)
	}

	if srv.hello != nil {
		checkTrackingGrant(srv, s, forWhom)
	}
	for _, g := range slices.Concat(grants, transactionGrants) {
		_, err := s.do(g.args()...)
		finding := g.finding(s.name(), err)
		finding.Subject += forWhom
		srv.findings = append(srv.findings, finding)
		if !discovery.Answered(err) {
			return // the connection has closed
		}
	}
}

func checkTrackingGrant(srv *server, s session, forWhom string) {
	_, err := s.do(trackingGrant.args()...)
	if isRefusal(err) {
		srv.addNoTracking(trackingGrant.subject()+forWhom, err, trackingGrant.remedy(s.name(), err))
		return
	}
	finding := trackingGrant.finding(s.name(), err)
	finding.Subject += forWhom
	srv.findings = append(srv.findings, finding)
	_, _ = s.do("CLIENT", "TRACKING", "OFF") // or Redis would track the key of the probes that follow
}

// checkFieldTTLs warns of a server whose hash fields can expire, and that cannot say when.
func checkFieldTTLs(srv *server) {
	c := srv.sessions[0].conn
	if serverHas(c, "HPTTL") || !serverHas(c, "HEXPIRE") {
		return
	}
	srv.findings.add(Warn, "hashes",
		"the server has HEXPIRE and no HPTTL, so a field could expire unseen, and hashes are not cached",
		"have HPTTL enabled on the server, if it has that command")
}

// serverHas reports whether the server knows a command. The command is sent without its
// arguments, so it never runs.
func serverHas(c *conn, command string) bool {
	_, err := c.do(command)
	unknown := hasCode(err, "ERR") && strings.Contains(err.Error(), "unknown command")
	return !unknown
}
