package upstream

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/internal/scripted"
)

func handshakeOf(words string) Handshake {
	raw := resp.Command(strings.Fields(words)...)
	args := resp.Split(nil, raw)
	return Handshake{
		Role:    command.Lookup(args).Role,
		Echo:    Is(args[0], "echo"),
		Request: resp.Request{Raw: raw, Args: args},
	}
}

func TestACachedHandshakeAnswersOnlyWhatRedisWouldTreatAlike(t *testing.T) {
	cases := []struct {
		stored, reply string
		asked, want   string // want is empty if Redis has to be asked
	}{
		{"CLIENT SETNAME a", "+OK", "CLIENT SETNAME b", "OK"},
		{"CLIENT SETNAME a", "+OK", "CLIENT SETNAME né", ""},
		{"CLIENT SETNAME a", "-NOPERM no", "CLIENT SETNAME a", "NOPERM no"},
		{"CLIENT SETNAME a", "-NOPERM no", "CLIENT SETNAME b", ""},
		{"SELECT 1", "+OK", "SELECT 1", "OK"},
		{"SELECT 1", "+OK", "SELECT 2", ""},
		{"SELECT 1", "-BUSY wait", "SELECT 1", ""},
		{"HELLO 3 AUTH app secret", "+hello", "HELLO 3", "hello"},
		{"HELLO 3", "+hello", "HELLO 2", ""},
		{"HELLO 3", "+hello", "HELLO 3 UNKNOWN option", ""},
		{"ECHO a", "$a", "ECHO b", "b"},
	}
	for _, c := range cases {
		var cache handshakeCache
		cache.store(handshakeOf(c.stored), scripted.Frame(c.reply), 1)
		got := ""
		asked := handshakeOf(c.asked)
		entry := cache.use(asked, 2)
		if entry != nil {
			got = string(entry.replyTo(asked).Text())
		}
		if got != c.want {
			t.Errorf("after %s got %s, %s gets %q, want %q", c.stored, c.reply, c.asked, got, c.want)
		}
	}
}

func TestNoPasswordIsKeptWithACachedHandshake(t *testing.T) {
	var cache handshakeCache
	cache.store(handshakeOf("HELLO 3 AUTH app secret"), scripted.Frame("+hello"), 1)
	if got := scripted.Requests(cache.entries[0].request); got != "HELLO 3" {
		t.Errorf("it keeps %q", got)
	}
}
