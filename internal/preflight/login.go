package preflight

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"strings"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/discovery"
)

// user is a login, with what the proxy would use it for.
type user struct {
	login         discovery.Login
	isOwn         bool // it has the credentials under upstream
	servesClients bool // clients' commands would run as this user
}

func (u user) name() string { return cmp.Or(u.login.User, "default") }

// session is a connection on which a user has logged in.
type session struct {
	*conn
	user
}

// usersToTry returns the user under upstream, and then the application's.
func usersToTry(settings *config.Upstream, applications []discovery.Login) []user {
	var users []user
	own := user{
		login:         discovery.OwnLogin(settings),
		isOwn:         true,
		servesClients: len(applications) == 0 || settings.LoginClients,
	}
	// Without credentials of its own, the proxy borrows the application's for its housekeeping.
	if own.servesClients || own.login != (discovery.Login{}) {
		users = append(users, own)
	}
	for _, login := range applications {
		users = append(users, user{login: login, servesClients: true})
	}
	return users
}

// logInAll opens a session for each user whom the server lets in. It reports false if it
// has stopped because the server does not answer.
func logInAll(srv *server) bool {
	target := srv.target()
	for i, user := range usersToTry(&srv.config.Upstream, srv.users) {
		s := session{conn: dial(srv.driver, target), user: user}
		shaken, err := shakeHands(s)
		if isDialFailure(err) {
			srv.addUnreachable(err)
			return false
		}
		if i == 0 {
			srv.findings.ok("reachability", config.Address{Network: target.Network, Addr: target.Addr}.String())
		}
		if shaken.needlessPassword {
			srv.findings.add(Warn, "credentials", "a password is given, and Redis asks for none",
				"set requirepass in Redis, or leave the password out")
		}
		if err == nil {
			keepSession(srv, s, shaken)
			continue
		}
		srv.findings = append(srv.findings, loginFailure(user, err))
		if !isRefusal(err) {
			return false
		}
	}
	return true
}

// handshake is what AUTH and HELLO 3 have shown.
type handshake struct {
	needlessPassword bool
	hello            resp.Reply // nil if HELLO 3 was refused
	noRESP3          error      // that refusal
}

// shakeHands logs a session's user in. An error means that the user cannot use the server.
func shakeHands(s session) (handshake, error) {
	var shaken handshake
	err := s.logIn(s.login)
	shaken.needlessPassword = err != nil && strings.Contains(err.Error(), "without any password configured")
	if err != nil && !shaken.needlessPassword {
		return shaken, err
	}

	shaken.hello, err = s.do("HELLO", "3")
	if !hasCode(err, "ERR", "NOPROTO", "NOPERM") {
		return shaken, err
	}
	shaken.noRESP3 = err

	// HELLO would have shown whether the server wants a login, so PING has to.
	_, err = s.do("PING")
	if hasCode(err, "NOPERM") {
		return shaken, nil // the user is logged in, and the grant has its own finding
	}
	return shaken, err
}

// keepSession records a login that has succeeded. What holds for all users is said with the first.
func keepSession(srv *server, s session, shaken handshake) {
	isFirst := len(srv.sessions) == 0
	srv.sessions = append(srv.sessions, s)
	if shaken.hello != nil {
		srv.hello = shaken.hello
	}
	// In TLS 1.3 only a reply shows that the server has accepted the client's certificate.
	if isFirst && s.target.TLS != nil {
		srv.findings = append(srv.findings, describeTLS(srv.config.Upstream.TLS, uint16(s.tlsVersion.Load())))
	}
	srv.findings.ok("credentials", fmt.Sprintf("logged in as %q", s.name()))
	if isFirst && shaken.noRESP3 != nil {
		srv.addNoTracking("version", shaken.noRESP3, "tracking needs RESP3: use Redis 6.2 or later, or Valkey")
	}
}

func loginFailure(u user, err error) Finding {
	failure := Finding{Grade: Fail, Detail: err.Error()}
	switch {
	case config.TLSRemedy(err) != "":
		failure.Subject = "TLS"
		failure.Remedy = config.TLSRemedy(err)
	case !isRefusal(err):
		failure.Subject = "handshake"
		failure.Remedy = "if Redis expects TLS, use rediss://, " +
			"with cert-file and key-file under upstream.tls if it asks for a client certificate"
	case hasCode(err, "DENIED"):
		failure.Subject = "credentials"
		failure.Detail = "Redis is in protected mode"
		failure.Remedy = "give Redis a password, or run the proxy on its host"
	case !isAboutCredentials(err):
		failure.Subject = "handshake"
		failure.Remedy = "try again when Redis takes new clients"
	case u.isOwn:
		failure.Subject = "credentials"
		failure.Remedy = "set upstream.username and upstream.password to those of a Redis user, " +
			"or try the application's with --user"
	default:
		failure.Subject = fmt.Sprintf("credentials of %q", u.name())
		failure.Remedy = "give the password that the application logs in with"
	}
	return failure
}

func isAboutCredentials(refusal error) bool {
	return hasCode(refusal, "NOAUTH", "WRONGPASS") || strings.Contains(strings.ToUpper(refusal.Error()), "AUTH")
}

func describeTLS(settings *tls.Config, version uint16) Finding {
	name := tls.VersionName(version)
	switch {
	case !settings.InsecureSkipVerify:
		return Finding{OK, "TLS", name + ", certificate verified", ""}
	case settings.VerifyConnection != nil:
		return Finding{OK, "TLS", name + ", certificate verified but for its name", ""}
	}
	const remedy = "set ca-file, with verify: full or ca, under upstream.tls"
	return Finding{Warn, "TLS", name + ", certificate not verified", remedy}
}
