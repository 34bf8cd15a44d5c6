package session

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

func TestAModuleReadTakesTheQuickPathAndIsNeverTakenForARefill(t *testing.T) {
	r := start(t, at(redistest.Start(t, redistest.Loading(redistest.Module(t))...)), "")
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		client, s := r.dial()
		client.Run(hello, "NEARSIDE CONFIG SET module-reads TEST.GET")
		for _, value := range []string{"1", "2"} {
			client.Run("SET k " + value) // which reads a key again that has had hits
			for range 3 {
				r.warm(client, "TEST.GET k")
			}
			r.holds("the quick path answers", func() bool {
				r.keepHot(s)
				_, reply := s.AnswerHits(redistest.Requests("test.get k"), nil)
				return redistest.Reply(reply).Text() == value
			})
		}
	}
}
