package sim

import (
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// answeredTwiceTemplates make Redis answer twice, on a shared, a pooled or a dedicated connection. Their only
// placeholder is an N at the end of an argument, for a number that is used only once.
var answeredTwiceTemplates = parseTemplates([]*template{
	{text: "GET twice"},
	{text: "SET twice N"},
	{text: "INFO twice"},
	{text: "BLPOP twice {twice}N 0.001"},
	{text: "WATCH twice | UNWATCH"},
	{text: "WATCH other | GET twice | UNWATCH"},
	{text: "MULTI | GET twice | EXEC"},
	{text: "MULTI; GET twice; EXEC"},
	{text: "SUBSCRIBE twice | UNSUBSCRIBE twice"},
})

// isAnsweredTwice is for model.Options.AnswersTwice. It picks one request of each of those templates.
func isAnsweredTwice(args [][]byte) bool {
	if len(args) < 2 || string(args[1]) != "twice" {
		return false
	}
	return slices.Contains([]string{"GET", "SET", "INFO", "BLPOP", "WATCH", "UNSUBSCRIBE"}, string(args[0]))
}

// withSerial returns a command of those templates with its placeholders filled in.
func withSerial(words command, serial string) command {
	filled := slices.Clone(words)
	for i := 1; i < len(filled); i++ {
		if prefix, found := strings.CutSuffix(filled[i], "N"); found {
			filled[i] = prefix + serial
		}
	}
	return filled
}

// uncheckedClient is the client whose request Redis answers twice. It may receive anything, so its replies are
// not checked. What matters is that no other client's are affected.
type uncheckedClient struct {
	conn    *world.Conn
	session *check.Session // is told only of requests, so that the checker expects its writes
}

func dialUnchecked(at *endpoint) *uncheckedClient {
	c := &uncheckedClient{session: at.checker.NewSession("the unchecked client")}
	c.conn = at.clients.Dial(wire.Target{Addr: at.address}, c).(*world.Conn)
	return c
}

func (c *uncheckedClient) send(words command) {
	request := resp.Command(words...)
	c.session.Sent(request)
	c.conn.Write(request)
}

func (c *uncheckedClient) close() {
	c.session.Closed()
	c.conn.Close()
}

func (c *uncheckedClient) Receive([]byte) {}
func (c *uncheckedClient) Drained()       {}
func (c *uncheckedClient) Ended(error)    {}
