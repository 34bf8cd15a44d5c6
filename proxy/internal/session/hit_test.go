package session

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

func TestAClientWithAConnectionOfItsOwnTakesTheQuickPathUnlessItsStateBearsOnReads(t *testing.T) {
	r := start(t, at(redistest.Start(t)), "")
	for _, c := range []struct {
		state []string
		quick bool
	}{
		{[]string{"CLIENT ID"}, true},
		{[]string{"HELLO 3", "SUBSCRIBE news"}, true},
		{[]string{"CLIENT CAPA redirect"}, true},
		{[]string{"SUBSCRIBE news"}, false},
		{[]string{"HELLO 3", "SUBSCRIBE news", "WATCH k"}, false},
		{[]string{"HELLO 3", "SUBSCRIBE news", "CLIENT TRACKING ON"}, false},
		{[]string{"HELLO 3", "SUBSCRIBE news", "MULTI"}, false},
	} {
		client, s := r.dial()
		r.warm(client, "GET k")
		for _, command := range c.state {
			client.Send(command)
			client.Next()
		}
		other, _ := r.dial()
		other.Run("DEL other") // after which the cache has caught up with those replies
		r.warm(other, "GET k")
		r.holds("the quick path is as it should be", func() bool {
			r.keepHot(s)
			taken, _ := s.AnswerHits(redistest.Requests("GET k"), nil)
			return (taken > 0) == c.quick
		})
	}
}
