package sim

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// offences are what a client sends that has Redis answer twice: on the shared connection,
// on a pooled one and on a dedicated one. Here N is a number that is used only once.
var offences = habits([]habit{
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

func isOffence(args [][]byte, _ bool) bool {
	if len(args) < 2 || string(args[1]) != "twice" {
		return false
	}
	return slices.Contains([]string{"GET", "SET", "INFO", "BLPOP", "WATCH", "UNSUBSCRIBE"}, string(args[0]))
}

// offender is a client that may get anything, so its replies are not judged.
type offender struct {
	conn    *world.Conn
	session *check.Session // so that the checker expects its writes
}

func (st *stage) dialOffender(n *node) *offender {
	o := &offender{session: n.judge.NewSession("the offender")}
	o.conn = n.clients.Dial(wire.Target{Addr: n.address}, o).(*world.Conn)
	return o
}

func (o *offender) send(words []string) {
	request := resp.Command(words...)
	o.session.Sent(request)
	o.conn.Write(request)
}

func (o *offender) close() {
	o.session.Closed()
	o.conn.Close()
}

func (o *offender) Receive([]byte) {}
func (o *offender) Drained()       {}
func (o *offender) Ended(error)    {}

// answerTwice has a client commit an offence. The second reply may come late, when its
// connection could have been lent again.
func (s *saboteur) answerTwice(d time.Duration) {
	for _, srv := range s.primaries() {
		srv.AnswersTwice = isOffence
		srv.SecondReplyDelay = pick(s.stage, []time.Duration{0, d / 10, d})
	}
	n := pick(s.stage, s.nodes)
	o := s.dialOffender(n)
	o.send([]string{"AUTH", s.scenario.anyUser(s.stage), "pw"})
	serial := s.unique()
	trip := 2 * (s.Link.Delay + s.Link.Jitter)
	var at time.Duration
	for _, pipeline := range pick(s.stage, offences).steps {
		at += s.world.Between(0, 3*trip)
		n.clients.After(at, func() {
			for _, words := range pipeline {
				o.send(withSerial(words, serial))
			}
		})
	}
	n.clients.After(at+s.world.Between(trip, 10*trip), o.close)
}

func withSerial(words []string, serial string) []string {
	filled := slices.Clone(words)
	for i, word := range words[1:] {
		if word[len(word)-1] == 'N' {
			filled[i+1] = word[:len(word)-1] + serial
		}
	}
	return filled
}
