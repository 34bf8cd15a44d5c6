package preflight

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/discovery"
)

// server is what the checks have learnt of one server. open and examine list the checks,
// each of which adds to its findings.
type server struct {
	setup
	address   config.Address
	announced bool // a Cluster has named it

	// These are filled in by open.
	sessions  []session  // of the users who were let in; the one under upstream comes first
	hello     resp.Reply // to HELLO 3; nil if the server refuses that
	info      resp.Reply // to INFO server; nil if no user may run that
	inCluster bool

	findings findings
}

// open logs every user in, and reports whether there is a server to examine.
func (srv *server) open() bool {
	answers := logInAll(srv)
	if !answers || len(srv.sessions) == 0 {
		return false
	}
	return identify(srv)
}

// examine makes the checks that need a login, and closes the connections.
func (srv *server) examine() {
	checkHousekeepingGrants(srv)
	checkRoleGrant(srv)
	checkTrackingTable(srv)
	checkFieldTTLs(srv)
	checkModuleReads(srv)
	// This is measured first, since the last check may leave a session inside MULTI.
	roundTrip := measureRoundTrip(srv.sessions[0].conn)
	for _, s := range srv.sessions {
		if s.servesClients {
			checkApplicationGrants(srv, s)
		}
		s.close()
	}
	srv.findings = append(srv.findings, roundTrip)
}

func (srv *server) target() wire.Target { return srv.config.Upstream.Target(srv.address) }

// askAnyUser returns the first outcome that is no refusal, or else the first refusal.
func (srv *server) askAnyUser(args ...string) (resp.Reply, error) {
	var refusal error
	for _, s := range srv.sessions {
		reply, err := s.do(args...)
		if !isRefusal(err) {
			return reply, err
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, refusal
}

// addUnreachable records a dial that has failed.
func (srv *server) addUnreachable(err error) {
	remedy := "check upstream.url, that Redis is running, and any firewall between"
	if srv.announced || srv.usesSentinels() {
		remedy = "open the way to it, correct the address that it announces, " +
			"or name a reachable one in upstream.address-map"
	}
	srv.findings.add(Fail, "reachability", err.Error(), remedy)
}

// addNoTracking records a refusal that rules out tracking.
func (srv *server) addNoTracking(subject string, err error, remedy string) {
	grade := gradeIfCachedOnly(&srv.config.Cache, keySettings.isTimed)
	if grade == OK {
		srv.findings.ok(subject, "not needed with consistency: timed ("+err.Error()+")")
		return
	}
	remedy += "; or set consistency: timed under cache, which needs no tracking, " +
		"but may show others' writes up to max-staleness late, and so is not for locks or what they guard"
	srv.findings.add(grade, subject, err.Error(), remedy)
}

func measureRoundTrip(c *conn) Finding {
	const subject = "round trip"
	trips := make([]time.Duration, 21)
	for i := range trips {
		start := time.Now()
		_, err := c.do("PING")
		if !discovery.Answered(err) { // a refusal takes as long as PONG does
			return Finding{Fail, subject, err.Error(), "check Redis's load, and the network to it"}
		}
		trips[i] = time.Since(start)
	}
	slices.Sort(trips)
	median := trips[len(trips)/2].Round(time.Microsecond)
	return Finding{OK, subject, fmt.Sprintf("%v (median of %d), which is what each hit saves", median, len(trips)), ""}
}
