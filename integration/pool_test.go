package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

// Nothing that a client does to a pooled connection reaches the next borrower, and no
// request keeps the proxy from the others.

func TestAWrongPasswordAmidMessagesIsRefused(t *testing.T) {
	p, outsider := withUsers(t, "ann on >pw ~* &* +@all", "bob on >pw ~* +@all")
	c := p.dial("HELLO 3 AUTH ann pw", "SUBSCRIBE news")
	const messages = 150
	for range messages {
		outsider.Do("PUBLISH", "news", strings.Repeat("m", 100_000))
	}
	c.Send("AUTH bob wrong", "PING", "ACL WHOAMI")
	var replies []string
	for range messages + 3 {
		if next := c.Next(); next[0] != resp.Push {
			replies = append(replies, strings.Fields(next.String())[0])
		}
	}
	equal(t, "the replies", strings.Join(replies, " "), "-WRONGPASS PONG ann")
	p.dial().Want("AUTH bob wrong", "-WRONGPASS…")
}

func TestAHelloThatFailsHalfWayLeavesNoConnectionToAnotherUser(t *testing.T) {
	p, _ := withUsers(t, "ann on >pw ~* +@all", "bob on >pw ~* +@all")
	bob := p.dial("AUTH bob pw")
	for range 3 {
		p.dial().Want("HELLO 2 AUTH ann pw AUTH bob wrong", "-WRONGPASS…")
		bob.Want("ACL WHOAMI", "bob")
	}
}

func TestAScriptCannotPassOffAConnectionAsReset(t *testing.T) {
	p, _ := withUsers(t, "ann on >pw ~* +@all", "bob on >pw ~* +@all")
	c := p.dial("AUTH ann pw", "MULTI", "SELECT 0", "EXEC")
	c.Send("EVAL return{ok='RESET'} 0", "BLPOP none 0.3", "RESET")
	c.Expect("RESET")
	p.dial().Want("AUTH bob wrong", "-WRONGPASS…")
	p.dial("AUTH bob pw").Want("ACL WHOAMI", "bob")
}

func TestALargeFirstRequestDuringAnOutageGetsItsError(t *testing.T) {
	server, p := setUp(t, staleForLong)
	p.dial("PING")
	server.Kill()
	eventually(t, "the outage is noticed", func() bool { return !p.Status().Ready })
	c := p.dial()
	c.Want("SET k "+strings.Repeat("v", 20_000), "-ERR nearside: cannot reach Redis…")
	c.Want("DEL a b c d e f g h i j k l", "-ERR nearside: cannot reach Redis…")
}

func TestAClientThatLosesItsWelcomeInsideATransactionIsRefused(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	c := p.dial("MULTI")
	for _, node := range cluster.Primaries {
		redistest.Dial(t, node.Addr).Run("CONFIG SET requirepass secret", "CLIENT KILL TYPE normal")
	}
	eventually(t, "the shared connections have closed", func() bool { return p.sharedConns() == 0 })
	c.Want("NOSUCH k", "-NOAUTH…")
}

func TestARedirectedReadIsNotHeldUpByTheRepliesBehindIt(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	moving, large, value := cluster.Tag(0), cluster.Tag(2), strings.Repeat("v", 200_000)
	c := p.dial("SET "+moving+" a", "SET "+large+" "+value)
	p.warm(c, "GET "+large, value)
	redistest.BeginMigration(hashslot.Of([]byte(moving)), cluster.Primaries[0], cluster.Primaries[1]).Finish()
	c.Send(append([]string{"GET " + moving}, slices.Repeat([]string{"GET " + large}, 12)...)...)
	c.Expect(append([]string{"a"}, slices.Repeat([]string{value}, 12)...)...)
}
