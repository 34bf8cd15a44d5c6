package login_test

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/login"
	"github.com/nearside/nearside/proxy/internal/parttest"
	"github.com/nearside/nearside/proxy/internal/request"
)

// start returns a client whose handshakes are answered. Any other command gets its Access as a number.
func start(t *testing.T, server *redistest.Server, trusted bool) (*parttest.Rig, *login.Client) {
	rig := parttest.Start(t, server)
	var who login.Client
	rig.Do(func() { who = login.New(rig.Backend, &rig.Queue, 77, trusted) })
	rig.Use(func(req *request.Request) request.Outcome {
		if who.Access() == login.Unchecked {
			if outcome := who.CheckAccess(req); outcome.Stops() {
				return outcome
			}
		}
		if !req.IsHandshake() {
			return req.Answer(resp.AppendInt(nil, int64(who.Access())))
		}
		return who.Handshake(req, func(*request.Request, resp.Reply) bool { return false })
	})
	return rig, &who
}

const (
	needsPassword = "1"
	admitted      = "2"
)

func TestOnlyALoginThatRedisAcceptsAdmitsAClient(t *testing.T) {
	t.Parallel()
	rig, _ := start(t, redistest.Start(t, "requirepass secret"), true)
	rig.Want("PING", needsPassword)
	rig.Want("AUTH wrong", "-WRONGPASS…")
	rig.Want("PING", needsPassword)
	rig.Want("AUTH secret", "OK")
	rig.Want("PING", admitted)
	rig.Want("RESET", "RESET")
	rig.Want("PING", needsPassword)
}

func TestALoginKeepsWhatRedisAcceptsAndNothingElse(t *testing.T) {
	t.Parallel()
	rig, who := start(t, redistest.Start(t), true)
	rig.Send("SELECT 3", "SELECT 99", "CLIENT SETNAME worker")
	rig.Expect("OK", "-ERR…", "OK")
	rig.Do(func() {
		if who.DB != 3 || who.Name != "worker" {
			t.Errorf("it is in database %d, and named %q", who.DB, who.Name)
		}
	})
}

func TestProtectedModeClosesAnotherHostsClientUnlessRedisWantsAPassword(t *testing.T) {
	t.Parallel()
	rig, _ := start(t, redistest.Start(t), false)
	rig.Want("AUTH default anything", "-DENIED…")
	rig.Await("the client is closing", func() bool { return rig.Queue.Status() == request.Closing })

	rig, _ = start(t, redistest.Start(t, "requirepass secret"), false)
	rig.Want("AUTH secret", "OK")
}
