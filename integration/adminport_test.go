package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// sessionID has no digit and no separator, so only its rarity shows that it is a secret.
const sessionID = "qzjxkvwpfh"

// startAdminPort starts a proxy with further settings under admin.
func startAdminPort(t *testing.T, server *redistest.Server, admin string) *daemon {
	t.Helper()
	d := &daemon{
		t:         t,
		file:      filepath.Join(t.TempDir(), "nearside.yaml"),
		addr:      redistest.Loopback(redistest.FreePort()),
		adminAddr: redistest.Loopback(redistest.FreePort()),
	}
	text := fmt.Sprintf("%s\n%s\nadmin: {listen: '%s', pprof: true, %s}", upstreamAt(server.Addr), cacheWith(), d.adminAddr, admin)
	err := os.WriteFile(d.file, []byte(text), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	d.Process = spawn(t, "--config", d.file, "--listen", d.addr)
	if !d.Prints(t, "ready for clients") {
		t.Fatal(d.Output())
	}
	return d
}

// useSessions reads and writes the keys of one busy session, and those of many others.
func useSessions(c *conn) {
	for n := range 100 {
		c.Run(fmt.Sprint("GET sess:", n))
		for _, key := range []string{sessionID, "sess:" + sessionID, fmt.Sprint(sessionID, ":part", n%5)} {
			c.Run("GET "+key, "EXPIRE "+key+" 60")
		}
	}
}

// fetchWith gets a route of the admin port.
func (d *daemon) fetchWith(header http.Header, path string) (code int, body string) {
	d.t.Helper()
	request, err := http.NewRequestWithContext(d.t.Context(), http.MethodGet, "http://"+d.adminAddr+path, nil)
	if err != nil {
		d.t.Fatal(err)
	}
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		d.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (d *daemon) showsPatternsOnly(header http.Header) {
	d.t.Helper()
	for _, path := range []string{"/", "/status.json", "/metrics", "/healthz", "/readyz"} {
		_, body := d.fetchWith(header, path)
		if strings.Contains(body, sessionID) {
			d.t.Errorf("%s shows a session's id: %s", path, body)
		}
	}
	_, data := d.fetchWith(header, "/status.json")
	contains(d.t, data, "sess:*", "admin.token")
	code, _ := d.fetchWith(header, "/debug/pprof/heap")
	equal(d.t, "the status of a profile", code, http.StatusForbidden)
}

// showsNames waits, since a question that a busy machine answers late counts as a no.
func (d *daemon) showsNames(header http.Header) {
	d.t.Helper()
	eventually(d.t, "the page names a key", func() bool {
		_, data := d.fetchWith(header, "/status.json")
		return strings.Contains(data, "sess:"+sessionID)
	})
}

func TestTheAdminPortNamesKeysOnLoopbackWhileAnyoneIsAnAdmin(t *testing.T) {
	t.Parallel()
	d := startAdminPort(t, redistest.Start(t), "")
	c := d.dial()
	useSessions(c)
	c.Do("NEARSIDE", "INFO") // this ends the last round trip
	before := c.Do("NEARSIDE", "INFO")
	d.showsNames(nil)
	after := c.Do("NEARSIDE", "INFO")
	for _, field := range []string{"round_trips", "hits", "misses", "rejected_clients", "dropped_clients"} {
		equal(t, field+" after a look at the page", after.Info(field), before.Info(field))
	}
	d.showsPatternsOnly(http.Header{"X-Forwarded-For": {"192.0.2.7"}})
}

func TestTheAdminPortShowsPatternsWhereAClientNeedsALoginToBeAnAdmin(t *testing.T) {
	for name, test := range map[string]struct{ redis, admin string }{
		"Redis has a password":      {redis: "ACL SETUSER default >secret"},
		"default may see no key":    {redis: "ACL SETUSER default -@all resetkeys"},
		"default may see some keys": {redis: "ACL SETUSER default resetkeys ~public:*"},
		"admin.users is set":        {redis: "PING", admin: "users: [app]"},
		"the proxy has a warning":   {redis: "ACL SETUSER app -touch", admin: "users: []"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			redistest.Dial(t, server.Addr).Run("ACL SETUSER app on >secret ~* +@all", test.redis)
			d := startAdminPort(t, server, test.admin)
			useSessions(d.dial("AUTH app secret"))
			d.showsPatternsOnly(nil)
		})
	}
}

func TestTheAdminPortStopsNamingKeysOnceTheDefaultUserLosesThem(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	d := startAdminPort(t, server, "")
	useSessions(d.dial())
	d.showsNames(nil)
	server.Do("ACL", "SETUSER", "default", "resetkeys")
	eventually(t, "the page says that a login is needed", func() bool {
		_, data := d.fetchWith(nil, "/status.json")
		return strings.Contains(data, "is not an admin")
	})
	d.showsPatternsOnly(nil)
}

func TestTheTokenGivesNamesWhoeverIsAnAdmin(t *testing.T) {
	t.Parallel()
	d := startAdminPort(t, redistest.Start(t, "requirepass secret"), "token: sesame")
	useSessions(d.dial("AUTH secret"))
	d.showsNames(http.Header{"Authorization": {"Bearer sesame"}, "X-Forwarded-For": {"192.0.2.7"}})
}
