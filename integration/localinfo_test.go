package integration

import (
	"strings"
	"testing"
)

// localInfo repeats an INFO until the proxy answers it, and returns that reply.
func (p *nearside) localInfo(c *conn, args ...string) (got reply) {
	p.t.Helper()
	eventually(p.t, "INFO is answered locally", func() bool {
		before := p.Status().SavedRoundTrips
		got = c.Do(append([]string{"INFO"}, args...)...)
		return p.Status().SavedRoundTrips > before
	})
	return got
}

func TestALocalInfoIsRedisOwn(t *testing.T) {
	server, p := setUp(t, "answer-locally: [info]")
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all", "-info")
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		c := p.dial(hello)
		for _, section := range []string{"cluster", "nosuch"} { // whose texts never change
			c.Run("WATCH k") // so that Redis answers
			want := c.Do("INFO", section)
			c.Run("UNWATCH")
			equal(t, "after "+hello+", INFO "+section, string(p.localInfo(c, section)), string(want))
		}
		contains(t, p.localInfo(c).Text(), "redis_version:", "# Keyspace")

		c.Want("MULTI", "OK")
		c.Want("INFO", "QUEUED")
		c.Want("DISCARD", "OK")
		p.dial("AUTH ann pw").Want("INFO", "-NOPERM…")
	}

	c := p.dial("SET k v")
	eventually(t, "INFO shows the key", func() bool { return strings.Contains(p.localInfo(c).Text(), "keys=1") })
}
