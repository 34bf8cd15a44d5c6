package integration

import (
	"strconv"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// After CLIENT CAPA redirect, a Valkey that is a replica redirects reads and writes. Redis refuses the command.

// demote makes a server the replica of one that never sends it anything, so that it keeps its data.
func demote(t *testing.T, server *redistest.Server) {
	t.Helper()
	primary := redistest.Start(t, "requirepass unknown")
	equal(t, "the reply to REPLICAOF", server.Do("REPLICAOF", "127.0.0.1", strconv.Itoa(primary.Port)).String(), "OK")
}

func refusalOfAWrite(redirects bool) string {
	if redirects {
		return "-REDIRECT …"
	}
	return "-READONLY …"
}

func TestReadsAfterClientCapaHitUntilTheServerIsAReplica(t *testing.T) {
	server, p := setUp(t)
	answer := server.Do("CLIENT", "CAPA", "redirect")
	redirects := !answer.IsError()
	reader, writer, reset := p.dial(), p.dial(), p.dial()
	for _, c := range []*conn{reader, writer, reset} {
		c.Want("CLIENT CAPA redirect", answer.String())
	}
	reset.Run("RESET")
	writer.Run("SET k 1")
	p.warm(reader, "GET k", "1")
	writer.Run("SET k 2")
	reader.Want("GET k", "2")
	for _, c := range []*conn{reader, writer, reset} {
		p.warm(c, "GET k", "2")
	}

	demote(t, server)
	readsAsOnRedis := func(c *conn) bool { return strings.HasPrefix(c.Do("GET", "k").String(), "-REDIRECT ") == redirects }
	eventually(t, "a client that only reads is redirected", func() bool { return readsAsOnRedis(reader) })
	for _, c := range []*conn{writer, reset} {
		c.Want("SET k 3", refusalOfAWrite(redirects))
		equal(t, "the redirect of a read", readsAsOnRedis(c), true)
		c.Close()
	}
	for range 4 { // more than the pool keeps
		other := p.dial("WATCH k")
		other.Want("GET k", "2")
		other.Want("SET k 3", "-READONLY …")
	}

	server.Do("REPLICAOF", "NO", "ONE")
	p.warm(reader, "GET k", "2")
}

func TestARedirectedWriteEndsTheClientsHitsAtOnce(t *testing.T) {
	server, p := setUp(t)
	c := p.dial("SET k v")
	redirects := !c.Do("CLIENT", "CAPA", "redirect").IsError()
	p.warm(c, "GET k", "v")
	demote(t, server)
	c.Want("SET k w", refusalOfAWrite(redirects))
	if redirects {
		p.miss(c, "GET k", "-REDIRECT …")
	} else {
		p.warm(c, "GET k", "v")
	}
}
