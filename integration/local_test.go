package integration

import (
	"testing"

	"github.com/nearside/nearside/internal/status"
)

// What is answered without Redis, beside cached reads.

func TestSettingsChooseWhatIsAnsweredLocally(t *testing.T) {
	t.Parallel()
	steps := []string{"PING", "AUTH secret", "SELECT 0", "HELLO 2", "ECHO a", "CLIENT SETNAME a", "MULTI; GET k; EXEC", "GET k"}
	for setting, trips := range map[string][]int{
		"mode: cache":                    {1, 0, 0, 0, 0, 0, 0, 0},
		"answer-locally: []":             {1, 1, 1, 1, 1, 1, 1, 0},
		"answer-locally: [ping]":         {0, 1, 1, 1, 1, 1, 1, 0},
		"answer-locally: [transactions]": {1, 1, 1, 1, 1, 1, 0, 0},
	} {
		t.Run(setting, func(t *testing.T) {
			d := setUpFar(t, setting)
			_, s := d.stages(t)
			for i, step := range steps {
				if got := d.medianTrips(s, "GET k", step); got != trips[i] {
					t.Errorf("%s takes %d trips, want %d", step, got, trips[i])
				}
			}
		})
	}
}

func TestLocalAnswersAreRedisOwn(t *testing.T) {
	d := setUpDistant(t)
	d.outsider.Run("ACL SETUSER bob on >pw ~* +@all -select -echo -client -multi", "SET k v")
	d.network.Delay(0, 0)
	direct, proxied := d.stages(t)
	for range 3 { // from the second time on, the answers are known
		for _, login := range []string{"AUTH secret", "AUTH bob pw", "AUTH wrong"} {
			got, want := proxied.connect(""), direct.connect("")
			for _, commands := range [][]string{
				{login}, {"SELECT 1"}, {"SELECT 99"}, {"SELECT x"}, {"SELECT 0"}, {"ECHO a"}, {"ECHO b"}, {"CLIENT SETNAME a"},
				{"CLIENT SETNAME \x01"}, {"CLIENT GETNAME"}, {"CLIENT SETINFO lib-name a"}, {"CLIENT SETINFO lib-name \x01"},
				{"CLIENT SETINFO other a"}, {"GET k"}, {"MULTI", "GET k", "GET none", "EXEC"}, {"HELLO 4"}, {"HELLO 3"},
				{"MULTI", "GET k", "GET none", "EXEC"}, {"HELLO 2 SETNAME b"}, {"CLIENT GETNAME"},
			} {
				got.Send(commands...)
				want.Send(commands...)
				for _, command := range commands {
					equal(t, "after "+login+", the reply to "+command, withoutID(got.Next()), withoutID(want.Next()))
				}
			}
		}
	}
}

func withoutID(r reply) string { return connectionID.ReplaceAllString(string(r), "id") }

func TestAReadUnderWatchGoesToRedis(t *testing.T) {
	_, p := setUp(t)
	c := p.dial("SET k v")
	p.warm(c, "GET k", "v")
	c.Run("WATCH k")
	p.miss(c, "GET k", "v")
	p.dial("SET k v")
	p.warm(p.dial(), "GET k", "v")
	c.Send("MULTI", "GET k", "EXEC")
	c.Expect("OK", "QUEUED", "nil")
}

func TestEveryLoginGoesToRedisUnderStrict(t *testing.T) {
	d := setUpDistant(t, "consistency: strict")
	d.dial("AUTH ann pw", "GET k", "AUTH ann pw")
	d.outsider.Run("ACL SETUSER ann resetpass >new")
	d.dial().Want("AUTH ann pw", "-WRONGPASS…")
}

func TestAProvisionalLoginEndsIfItsCheckIsRefused(t *testing.T) {
	d := setUpDistant(t)
	checked := d.dial("AUTH ann pw", "GET k")
	provisional := d.logInBehindAPartition(d.network, "AUTH ann pw")
	d.outsider.Run("ACL SETUSER ann resetpass >new")
	d.network.Partition(false)
	provisional.ExpectClosed()
	d.dial().Want("AUTH ann pw", "-WRONGPASS…")
	checked.Want("GET k", "nil") // as on Redis, a client that was in before the change stays in
}

func TestKnownLoginsAreForgotten(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		login  string
		change func(*distant)
	}{
		"ACL SETUSER": {"AUTH ann pw", func(d *distant) { d.dial("AUTH secret", "ACL SETUSER ann off") }},
		"ACL DELUSER": {"HELLO 3 AUTH ann pw", func(d *distant) { d.dial("AUTH secret", "ACL DELUSER ann") }},
		"requirepass": {"AUTH secret", func(d *distant) { d.dial("AUTH secret", "CONFIG SET requirepass new") }},
		"a closed shared connection": {"AUTH ann pw", func(d *distant) {
			d.outsider.Run("ACL SETUSER ann resetpass >new", "CLIENT KILL USER ann")
			eventually(d.t, "the shared connection has closed", func() bool { return d.Status().Flushes[status.CauseDisconnect] > 0 })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			d := setUpDistant(t)
			d.warm(d.dial(c.login), "GET k", "nil")
			d.dial(c.login).Want("AUTH ann other", "-WRONGPASS…")
			c.change(d)
			d.dial().Want(c.login, "-WRONGPASS…")
		})
	}
}
