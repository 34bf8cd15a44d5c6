package session

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/proxy/internal/shared"
)

func TestAPanicClosesOneClientAlone(t *testing.T) {
	for path, ahead := range map[string][]string{"AnswerHits": nil, "Receive": {"PING"}} {
		t.Run(path, func(t *testing.T) {
			r := start(t, at(redistest.Start(t)), "")
			victim, s := r.dial()
			other, _ := r.dial()
			victim.Want("GET k", "nil")
			r.warm(other, "GET k")
			before := r.hits()
			r.driver.Do(func() {
				r.keepHot(s)
				s.shared.Hits = shared.Hits{}
			})
			victim.Send(append(ahead, "GET k")...)
			victim.ExpectClosed()
			other.Want("GET k", "nil")
			r.holds("one client is left, and the other counts as dropped", func() bool {
				status := r.frontend.Status()
				return status.Clients == 1 && status.DroppedClients == 1
			})
			if hits := r.hits() - before; hits != 1 {
				t.Errorf("%d hits", hits)
			}
		})
	}
}

const denied = "-DENIED Nearside is in protected mode…"

func TestProtectedModeKeepsOtherHostsFromAPasswordlessRedis(t *testing.T) {
	open, guarded := at(redistest.Start(t)), at(redistest.Start(t, "requirepass secret"))
	lending := guarded + ", password: secret, login-clients: true"
	for _, c := range []struct{ upstream, setting, command, want string }{
		{open, "", "PING", denied},
		{open, "", "AUTH default anything", denied},
		{open, "", "HELLO 3 AUTH default anything", denied},
		{open, "protected-mode: false", "PING", "PONG"},
		{guarded, "", "PING", "-NOAUTH…"},
		{guarded, "", "AUTH secret", "OK"},
		{lending, "", "PING", denied},
		{lending, "protected-mode: false", "PING", "PONG"},
	} {
		r := start(t, c.upstream, c.setting)
		client, _ := r.connect(r.frontend.Accept, wire.Peer{Trusted: false})
		if client.Want(c.command, c.want); c.want == denied {
			client.ExpectClosed()
			local, _ := r.dial()
			local.Want("PING", "PONG")
		}
	}
}

// From Valkey 9 on, the proxy's certificate can log its connections in as a user.
func TestProtectedModeKeepsOtherHostsFromTheCertificatesUser(t *testing.T) {
	certificate, port := redistest.NewCertificate(t, t.TempDir()), redistest.FreePort()
	user := certificate.Client.Certificates[0].Leaf.Subject.CommonName
	settings := []string{
		fmt.Sprint("tls-port ", port), "tls-cert-file " + certificate.CertFile, "tls-key-file " + certificate.KeyFile,
		"tls-ca-cert-file " + certificate.CertFile, "requirepass secret", "user " + user + " on ~* +@all",
	}
	lent := "-NOAUTH…"
	if redistest.AtLeast(9) {
		settings, lent = append(settings, "tls-auth-clients-user CN"), user
	}
	redistest.Start(t, settings...)
	upstream := fmt.Sprintf("url: 'rediss://%s', tls: {cert-file: %[2]q, key-file: %[3]q, ca-file: %[2]q}",
		redistest.Loopback(port), certificate.CertFile, certificate.KeyFile)
	for _, c := range []struct {
		setting string
		trusted bool
		want    string
	}{
		{"", false, "-NOAUTH…"},
		{"", true, "-NOAUTH…"},
		{", login-clients: true", false, denied},
		{", login-clients: true", true, lent},
	} {
		r := start(t, upstream+c.setting, "")
		client, _ := r.connect(r.frontend.Accept, wire.Peer{Trusted: c.trusted})
		client.Want("ACL WHOAMI", c.want)
	}
}

func TestCommandsInFlightOnADedicatedConnectionAreBounded(t *testing.T) {
	server := redistest.Start(t)
	r := start(t, at(server), "limits: {max-in-flight: 10}")
	client, s := r.dial()
	client.SendBytes(append(redistest.Requests("XREAD BLOCK 0 STREAMS q 0"), bytes.Repeat(redistest.Requests("WATCH k"), 100)...))
	r.holds("the session waits with ten commands out", func() bool {
		sent := 0
		for req := s.queue.Head(); req != nil; req = req.Next() {
			if req.State() == request.OnDedicated {
				sent++
			}
		}
		return s.reader.isFull() && len(s.dedicated.All()) == 1 && sent == 10
	})
	server.Do("XADD", "q", "1-1", "f", "v")
	client.Expect(append([]string{"[[q [[1-1 [f v]]]]]"}, slices.Repeat([]string{"OK"}, 100)...)...)
}

func TestAClientsStateSurvivesJSONAndImport(t *testing.T) {
	server := redistest.Start(t, "requirepass secret", "user ann on >pw ~* +@all")
	from, to := start(t, at(server), ""), start(t, at(server), "")
	client, s := from.dial()
	client.Run("HELLO 3 AUTH ann pw SETNAME worker", "SELECT 2", "HSET h f v")
	get := redistest.Requests("HGET h f")
	client.SendBytes(get[:7])

	var text []byte
	var err error
	from.holds("the client has been exported", func() bool {
		return !s.reader.isEmpty() && from.frontend.Export(func(_ wire.Conn, state clientstate.Client) bool {
			text, err = json.Marshal(state)
			return true
		}) == 0
	})
	var state clientstate.Client
	if err != nil || json.Unmarshal(text, &state) != nil {
		t.Fatalf("%s: %v", text, err)
	}

	client, imported := to.connect(to.frontend.Import(state), wire.Peer{})
	client.SendBytes(get[7:])
	client.Expect("v") // which is in database 2 alone
	client.Want("ACL WHOAMI", "ann")
	client.Want("CLIENT GETNAME", "worker")
	if reply := client.Do("HGETALL", "h"); reply[0] != '%' || imported.login.ID != s.login.ID {
		t.Errorf("client %d has become %d, and gets %q for a map", s.login.ID, imported.login.ID, reply)
	}
	to.warm(client, "HGET h f")
}
