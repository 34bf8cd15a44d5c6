package integration

import (
	"strings"
	"testing"
)

// A transaction of reads, of which the cache has only some.

// execReads sends reads as a transaction, and returns EXEC's reply.
func execReads(c *conn, reads ...string) string {
	c.Send(append(append([]string{"MULTI"}, reads...), "EXEC")...)
	return execReply(c, len(reads))
}

func execReply(c *conn, reads int) string {
	c.Expect("OK")
	for range reads {
		c.Expect("QUEUED")
	}
	return c.Next().String()
}

func TestRedisRunsOnlyTheReadsOfATransactionThatTheCacheLacks(t *testing.T) {
	const known = 300
	server, p := setUp(t, "self-check: 0")
	for _, protocol := range []string{"2", "3"} {
		c := p.dial("HELLO "+protocol, "FLUSHALL", "HSET word0 spam 7", "HSET new spam 9", "SET text v")
		reads := strings.Split(repeated(known, "HGET word# spam", ";"), ";")
		want := "[7" + strings.Repeat(" nil", known-1)
		eventually(t, "the transaction hits", func() bool {
			before := p.Status().Hits
			equal(t, "the reply", execReads(c, reads...), want+"]")
			return p.Status().Hits-before == known
		})

		calls := server.Calls("hget")
		before := p.Status()
		got := execReads(c, append(reads, "HGET new spam", "HGET text spam")...)
		contains(t, got, want+" 9 -WRONGTYPE")
		equal(t, "the number of HGETs", server.Calls("hget")-calls, 2)
		after := p.Status()
		equal(t, "the number of hits", after.Hits-before.Hits, known)
		equal(t, "the number of added trips", after.AddedRoundTrips, before.AddedRoundTrips)
	}
}

func TestAPartlyCachedTransactionIsOneSnapshot(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c := p.dial("MSET a 1 b 1")
	p.warm(c, "GET a", "1")
	link := sharedConnOf(t, network)

	link.Requests.Hold()
	c.Send("MULTI", "GET a", "GET b", "EXEC")
	awaitHeld(t, link.Requests, "EXEC")
	if strings.Contains(string(link.Requests.Held()), "GET\r\n$1\r\na") {
		t.Fatal("the cached read was sent")
	}
	server.Do("MSET", "a", "2", "b", "2")
	link.Requests.Release()
	equal(t, "the reply", execReply(c, 2), "[2 2]")
}

func TestALaterWriteDoesNotOvertakeAPartlyCachedTransaction(t *testing.T) {
	_, network, p := setUpRelayed(t)
	c := p.dial("MSET a 1 b 1")
	p.warm(c, "GET a", "1")
	link := sharedConnOf(t, network)

	link.Requests.Hold()
	c.Send("MULTI", "GET a", "GET b", "EXEC")
	awaitHeld(t, link.Requests, "EXEC")
	c.Send("MSET a 2 b 2", "GET a")
	awaitHeld(t, link.Requests, "MSET")
	link.Requests.Release()
	equal(t, "the reply", execReply(c, 2), "[1 1]")
	c.Expect("OK", "2")
}

func TestAPartlyCachedTransactionIsRefusedAsRedisRefusesTheWhole(t *testing.T) {
	server, p := setUp(t)
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~a", "+@all")
	c := p.dial("AUTH ann pw")
	p.warm(c, "GET a", "nil")
	for range 3 {
		c.Send("MULTI", "GET a", "GET secret", "EXEC")
		c.Expect("OK", "QUEUED", "-NOPERM…", "-EXECABORT…")
	}
}

func TestATransactionOfReadsOutlivesTheLossOfItsConnection(t *testing.T) {
	_, network, p := setUpRelayed(t)
	c := p.dial("MSET a 1 b 2")
	p.warm(c, "GET a", "1")
	link := sharedConnOf(t, network)
	link.Requests.Hold()
	c.Send("MULTI", "GET a", "GET b", "EXEC")
	awaitHeld(t, link.Requests, "EXEC")
	link.Cut()
	equal(t, "the reply", execReply(c, 2), "[1 2]")
}
