package integration

import (
	"testing"

	"github.com/nearside/nearside/internal/resp"
)

// A script that has written can return an error that Redis gives for a command it has not run.

var refusalCodes = []string{"NOPERM", "NOAUTH", "EXECABORT"}

func writeAndRefuse(code string) []byte {
	return resp.Command("EVAL", "redis.call('SET', 'k', 'new') return redis.error_reply(ARGV[1])", "0", code+" no")
}

func TestAScriptsWriteIsSeenWhateverItsError(t *testing.T) {
	_, network, p := setUpRelayed(t)
	reader := p.dial()
	for _, code := range refusalCodes {
		reader.Run("SET k old")
		writer := p.dial("WATCH other") // so that the script takes a dedicated connection
		p.warm(reader, "GET k", "old")
		shared := sharedConnOf(t, network)
		shared.Replies.Hold()
		writer.SendBytes(writeAndRefuse(code))
		writer.Expect("-" + code + " no")
		reader.Send("GET k")
		reader.ExpectSilence()
		shared.Replies.Release()
		reader.Expect("new")
	}
}

func TestAScriptsTimedWriteIsSeenWhateverItsError(t *testing.T) {
	server, p := setUp(t, "consistency: timed")
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all")
	reader := p.dial("AUTH ann pw")
	for _, code := range refusalCodes {
		for _, state := range []string{"PING", "WATCH other"} {
			writer := p.dial("SET k old", "EVAL return(1) 0", state)
			server.Do("CLIENT", "PAUSE", "10000", "WRITE")
			writer.SendBytes(writeAndRefuse(code))
			awaitBlocked(t, server, "1")
			p.warm(reader, "GET k", "old")
			server.Do("CLIENT", "UNPAUSE")
			writer.Expect("-" + code + " no")
			reader.Want("GET k", "new")
		}
	}
}
