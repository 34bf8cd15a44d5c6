package preflight

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/tracking"
	"github.com/nearside/nearside/upstream/discovery"
)

// node is the examination of one server.
type node struct {
	run       *run
	address   config.Address
	announced bool // by a Cluster

	sessions  []session  // the configured user's first, if it was let in
	hello     resp.Reply // nil if the server refuses RESP3
	info      resp.Reply // to INFO server; nil if no user may run that
	inCluster bool
	findings  []Finding
}

// session is a connection on which one user has logged in.
type session struct {
	*discovery.Client
	user        string
	own         bool // it has the credentials under upstream
	application bool
}

func (n *node) add(grade Grade, subject, detail, remedy string) {
	n.findings = append(n.findings, Finding{grade, subject, detail, remedy})
}

// open logs every user in, and reports whether there is anything to examine.
func (n *node) open() bool {
	u, users := &n.run.config.Upstream, n.run.users
	var wanted []discovery.Login
	// Without credentials of its own, housekeeping borrows the application's.
	borrows := len(users) > 0 && u.Username+u.Password == "" && !u.LoginClients
	if !borrows {
		wanted = append(wanted, discovery.OwnLogin(u))
	}
	for i, login := range append(wanted, users...) {
		client := n.reach(i == 0)
		if client == nil {
			return false
		}
		own := i == 0 && !borrows
		s := session{Client: client, own: own, application: !own || len(users) == 0 || u.LoginClients}
		if err := n.logIn(&s, login); err != nil && !refused(err) {
			return false
		}
	}
	return len(n.sessions) > 0 && n.identify()
}

// reach dials the server, and returns nil if that fails.
func (n *node) reach(first bool) *discovery.Client {
	u := &n.run.config.Upstream
	to := u.Target(n.address)
	client, err := discovery.Dial(n.run.ctx, to)
	if failed := new(net.OpError); errors.As(err, &failed) && failed.Op == "dial" {
		remedy := "check upstream.url, that Redis is running, and any firewall between"
		if n.announced || u.Sentinel.Name != "" {
			remedy = "open the way to it, correct the address that it announces, or name a reachable one in upstream.address-map"
		}
		n.add(Fail, "reachability", err.Error(), remedy)
		return nil
	}
	if first {
		n.add(OK, "reachability", config.Address{Network: to.Network, Addr: to.Addr}.String(), "")
	}
	if err != nil {
		n.add(Fail, "TLS", err.Error(), config.TLSRemedy(err))
	}
	return client
}

// logIn tries one user's credentials, and keeps the session.
func (n *node) logIn(s *session, login discovery.Login) error {
	s.user = cmp.Or(login.User, "default")
	err := s.LogIn(login)
	if err != nil && strings.Contains(err.Error(), "without any password configured") {
		n.add(Warn, "credentials", "a password is given, and Redis asks for none", "set requirepass in Redis, or leave the password out")
		err = nil
	}
	var noRESP3 error
	if err == nil {
		var hello resp.Reply
		if hello, err = s.Do("HELLO", "3"); err == nil {
			n.hello = hello
		} else if refused(err) && hasCode(err, "ERR", "NOPROTO", "NOPERM") {
			noRESP3 = err
			if _, err = s.Do("PING"); hasCode(err, "NOPERM") { // HELLO would have shown a missing login
				err = nil
			}
		}
	}
	if err != nil {
		n.findings = append(n.findings, loginFailure(s, err))
		return err
	}
	if secured, ok := s.Conn.(*tls.Conn); ok && len(n.sessions) == 0 { // only now has it accepted our certificate
		n.findings = append(n.findings, describeTLS(n.run.config.Upstream.TLS, secured))
	}
	n.add(OK, "credentials", fmt.Sprintf("logged in as %q", s.user), "")
	if noRESP3 != nil && len(n.sessions) == 0 {
		n.untracked("version", noRESP3, "tracking needs RESP3: use Redis 6.2 or later, or Valkey")
	}
	n.sessions = append(n.sessions, *s)
	return nil
}

func loginFailure(s *session, err error) Finding {
	switch {
	case config.TLSRemedy(err) != "":
		return Finding{Fail, "TLS", err.Error(), config.TLSRemedy(err)}
	case !refused(err):
		return Finding{Fail, "handshake", err.Error(), "if Redis expects TLS, use rediss://, with cert-file and key-file under upstream.tls if it asks for a client certificate"}
	case hasCode(err, "DENIED"):
		return Finding{Fail, "credentials", "Redis is in protected mode", "give Redis a password, or run the proxy on its host"}
	case !hasCode(err, "NOAUTH", "WRONGPASS") && !strings.Contains(strings.ToUpper(err.Error()), "AUTH"):
		return Finding{Fail, "handshake", err.Error(), "try again when Redis takes new clients"}
	case s.own:
		return Finding{Fail, "credentials", err.Error(), "set upstream.username and upstream.password to those of a Redis user, or try the application's with --user"}
	}
	return Finding{Fail, fmt.Sprintf("credentials of %q", s.user), err.Error(), "give the password that the application logs in with"}
}

func describeTLS(settings *tls.Config, conn *tls.Conn) Finding {
	version := tls.VersionName(conn.ConnectionState().Version)
	switch {
	case !settings.InsecureSkipVerify:
		return Finding{OK, "TLS", version + ", certificate verified", ""}
	case settings.VerifyConnection != nil:
		return Finding{OK, "TLS", version + ", certificate verified but for its name", ""}
	}
	return Finding{Warn, "TLS", version + ", certificate not verified", "set ca-file, with verify: full or ca, under upstream.tls"}
}

// examine makes the checks that need a login, and closes the connections.
func (n *node) examine() {
	n.tryHousekeeping()
	n.checkTrackingTable()
	n.checkFieldTTLs()
	trip := roundTrip(n.sessions[0].Client)
	for _, s := range n.sessions {
		if s.application {
			n.tryApplication(s)
		}
		s.Close()
	}
	n.findings = append(n.findings, trip)
}

// checkTrackingTable holds the table against its budget, and against Redis's own limit.
func (n *node) checkTrackingTable() {
	info, err := askAny(n.sessions, "INFO")
	if err != nil {
		return // the missing grant has its own finding
	}
	maxKeys := int64(tracking.DefaultMaxKeys)
	if setting, err := askAny(n.sessions, "CONFIG", "GET", "tracking-table-max-keys"); err == nil && setting.Len() == 2 {
		maxKeys, _ = resp.ParseInt(setting.At(1).Text())
	}
	table, described := tracking.ParseInfo(string(info.Text()), maxKeys)
	if !described {
		return // so has the lack of tracking
	}
	u := table.Usage(n.run.config.Cache.TrackingShare, tracking.UsualNameSize)
	size := fmt.Sprintf("%d keys, about %s of a budget of %s", table.Keys, humanize.IBytes(uint64(u.Bytes)), humanize.IBytes(uint64(u.Budget)))
	switch {
	case u.Spent():
		n.add(Warn, "tracking table", size+", which is spent, so few new keys are cached", u.Remedy())
	case u.Tight():
		n.add(Warn, "tracking table", size+", so a key is cached only once it has been found present", u.Remedy())
	case u.NearMaxKeys():
		n.add(Warn, "tracking table", fmt.Sprintf("%d keys, near the %d at which Redis invalidates unchanged ones", table.Keys, maxKeys),
			"if that costs hits, raise tracking-table-max-keys")
	default:
		n.add(OK, "tracking table", size, "")
	}
}

func roundTrip(client *discovery.Client) Finding {
	trips := make([]time.Duration, 21)
	for i := range trips {
		start := time.Now()
		if _, err := client.Do("PING"); err != nil && !refused(err) { // a refusal takes as long
			return Finding{Fail, "round trip", err.Error(), "check Redis's load, and the network to it"}
		}
		trips[i] = time.Since(start)
	}
	slices.Sort(trips)
	median := trips[len(trips)/2].Round(time.Microsecond)
	return Finding{OK, "round trip", fmt.Sprintf("%v (median of %d), which is what each hit saves", median, len(trips)), ""}
}

func refused(err error) bool { return errors.As(err, new(discovery.Refusal)) }

// hasCode reports whether Redis's error starts with one of these words.
func hasCode(err error, codes ...string) bool {
	if !refused(err) {
		return false
	}
	code, _, _ := strings.Cut(err.Error(), " ")
	return slices.Contains(codes, code)
}
