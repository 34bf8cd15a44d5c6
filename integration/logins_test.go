package integration

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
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
