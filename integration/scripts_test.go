package integration

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

func TestAScriptsHiddenWritesAreSeen(t *testing.T) {
	_, p := setUp(t)
	c, reader := p.dial(), p.dial()
	for i := range 20 {
		key := numbered("k", i)
		p.warm(reader, "GET "+key, "nil")
		c.Do("EVAL", "return redis.call('SET', ARGV[1], 'v')", "0", key)
		reader.Want("GET "+key, "v")
	}
	if redistest.AtLeast(7) {
		c.Do("FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function() return redis.call('DEL', 'k0') end)")
		p.warm(reader, "GET k0", "v")
		c.Want("FCALL f 0", "1")
		reader.Want("GET k0", "nil")
	}
}

func TestScriptKillWorksWhileAScriptRuns(t *testing.T) {
	server, p := setUp(t)
	server.Do("CONFIG", "SET", "lua-time-limit", "20")
	c, other := p.dial("PING"), p.dial("PING")
	c.SendBytes([]byte("EVAL 'while true do end' 0\r\n"))
	eventually(t, "Redis is busy", func() bool { return server.Do("PING").IsError() })
	other.Want("GET k", "-BUSY…") // sent behind the script, most likely
	other.Want("SET k v", "-BUSY…")
	p.dial().Want("SCRIPT KILL", "OK")
	contains(t, c.Next().String(), "killed")
	other.Want("GET k", "nil")
}

func TestHitsGoOnWhileAScriptRuns(t *testing.T) {
	server, p := setUp(t)
	server.Do("CONFIG", "SET", "lua-time-limit", "100")
	c, other := p.dial("SET k v"), p.dial()
	p.warm(other, "GET k", "v")
	c.SendBytes([]byte("EVAL 'while true do end' 0\r\n"))
	eventually(t, "Redis is busy", func() bool { return server.Do("PING").IsError() })
	p.hit(other, "GET k", "v")
	other.Want("SCRIPT KILL", "OK")
}

func TestLineBreaksInAScriptsErrorReachNoOtherClient(t *testing.T) {
	server, p := setUp(t)
	c := p.dial("SET k v")
	for _, script := range []string{
		"error('bad: '..ARGV[1])", "assert(false, ARGV[1])", "error(redis.error_reply(ARGV[1]))", "error({err=ARGV[1]})",
		"return redis.error_reply(ARGV[1])", "return redis.status_reply(ARGV[1])", "return {err=ARGV[1]}", "return _G[ARGV[1]]",
	} {
		for _, text := range []string{"ERR list\r\n- milk", "ERR first\nsecond"} {
			p.warm(c, "GET k", "v")
			equal(t, script, p.dial().Do("EVAL", script, "0", text), redistest.Dial(t, server.Addr).Do("EVAL", script, "0", text))
			p.hit(c, "GET k", "v")
		}
	}
}

func TestAScriptsErrorNeverLeavesItsClientInTheWrongDatabase(t *testing.T) {
	server, p := setUp(t)
	for range 100 { // the SET races with the reply to SELECT
		c := p.dial()
		c.SendBytes(append(resp.Command("EVAL", "error(ARGV[1])", "0", "a\r\n- b"), resp.Command("SELECT", "1")...))
		c.Next()
		// These fail if the client has been closed.
		_, _ = c.TryNext(redistest.Patience)
		_, _ = c.TryDo("SET", "k", "v")
		c.Close()
	}
	equal(t, "the key in database 0", server.Do("GET", "k").String(), "nil")
}

func TestAPauseOfWritesDoesNotHoldUpAFirstReadOnlyScript(t *testing.T) {
	server, p := setUp(t)
	c := p.dial("PING")
	server.Do("CLIENT", "PAUSE", "600000", "WRITE")
	equal(t, "the reply", c.Do("EVAL_RO", "return 1", "0"), server.Do("EVAL_RO", "return 1", "0"))
}

func TestScriptsUseTheSharedConnectionUnlessTheServerLeavesLineBreaks(t *testing.T) {
	server, p := setUp(t)
	leaves := strings.Contains(string(server.Do("EVAL", `error('a\rb')`, "0")), "a\rb")
	equal(t, "the reply", p.dial().Do("EVAL", "return 1", "0").String(), "1")
	equal(t, "whether it went on a dedicated connection", p.Status().Writes == 0, leaves)
}

func TestARedirectedScriptIsSentAgainOnADedicatedConnection(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	key := cluster.Tag(0)
	c := p.dial("SET " + key + " 1")
	increment := resp.Command("EVAL", "return {redis.call('INCR', KEYS[1]), false}", "1", key)
	migration := redistest.BeginMigration(hashslot.Of([]byte(key)), cluster.Primaries[0], cluster.Primaries[1])
	migration.MoveKey()
	c.SendBytes(increment)
	equal(t, "the reply after ASK", c.Next(), "*2\r\n:2\r\n$-1\r\n")
	equal(t, "the number of shared connections", p.sharedConns(), 1) // none has been opened to the other node
	migration.Finish()
	c.SendBytes(increment)
	c.Send("GET " + key)
	c.Expect("[3 nil]", "3")
}
