package discovery

import (
	"testing"

	"github.com/nearside/nearside/internal/resp"
)

func TestADescriptionIsReadAgainUnlessOnlyItsPingTimesHaveChanged(t *testing.T) {
	reply := func(line string) resp.Reply { return resp.AppendBulk(nil, []byte(line+"\n")) }
	first := reply("a h:1@2 master - 0 100 1 connected 0-9")
	for _, c := range []struct {
		line   string
		slots  resp.Reply
		reused bool
	}{
		{line: "a h:1@2 master - 150 200 1 connected 0-9", reused: true},
		{line: "b h:1@2 master - 0 100 1 connected 0-9"},
		{line: "a g:1@2 master - 0 100 1 connected 0-9"},
		{line: "a h:1@2 master,fail? - 0 100 1 connected 0-9"},
		{line: "a h:1@2 master - 0 100 2 connected 0-9"},
		{line: "a h:1@2 master - 0 100 1 connected 0-8"},
		{line: "a h:1@2 master - 0 100 1 connected 0-9 [9->-b]"},
		{line: "a h:1@2 master - 0 100 1 connected 0-9", slots: resp.Reply("*0\r\n")},
	} {
		var cache parseCache
		before := cache.members(first, nil, "h:1")
		after := cache.members(reply(c.line), c.slots, "h:1")
		reused := &before[0] == &after[0]
		if reused != c.reused {
			t.Errorf("%q with slots %q: reused is %v", c.line, c.slots, reused)
		}
	}
}
