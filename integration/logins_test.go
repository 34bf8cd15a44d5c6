package integration

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

func TestALoginIsAnsweredLocallyAfterManyChangesOfItsPassword(t *testing.T) {
	server, network, p := setUpRelayed(t)
	admin := redistest.Dial(t, server.Addr)
	admin.Run("ACL SETUSER ann on ~* +@all")
	c := p.dial()
	const changes = 1100
	for i := range changes + 1 {
		admin.Run(numbered("ACL SETUSER ann resetpass >token", i))
		c.Run(numbered("AUTH ann token", i))
	}

	login := numbered("AUTH ann token", changes)
	eventually(t, "a login is answered while Redis cannot be asked", func() bool {
		p.dial(login, "INCR n").Close()
		network.Partition(true)
		defer network.Partition(false)
		c = p.dial()
		c.Send(login)
		got, err := c.TryNext(redistest.Patience / 20)
		return err == nil && got.Text() == "OK"
	})
	p.dial().Want("AUTH ann token0", "-WRONGPASS…")
}

func TestAServerThatAcceptsMaintenanceNotificationsIsNotDialledForEachClient(t *testing.T) {
	const on = "CLIENT MAINT_NOTIFICATIONS ON moving-endpoint-type internal-ip"
	for name, settings := range map[string]string{"answered locally": "", "asked each time": "answer-locally: []"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			network, err := relay.StartFramed(redistest.Start(t).Addr)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(network.Close)
			network.ReplaceInReplies(`(?is)^-ERR unknown subcommand.*MAINT_NOTIFICATIONS.*`, "+OK\r\n")
			p := startProxy(t, upstreamAt(network.Addr), cacheWith(settings))
			p.dial("SET k v")

			const clients = 100
			before := network.Dials()
			for range clients {
				p.dial("HELLO 3", on, "GET k").Close()
			}
			atMost(t, "the number of dials", network.Dials()-before, clients/10)
		})
	}
}
