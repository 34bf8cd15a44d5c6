package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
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

// answerTwice has a client commit an offence. It may get anything, so its replies are not
// judged. The second reply may come late, when its connection has been lent again.
func (s *saboteur) answerTwice(d time.Duration) {
	for _, srv := range s.primaries() {
		srv.AnswersTwice = isOffence
		srv.SecondReplyDelay = pick(s.stage, []time.Duration{0, d / 10, d})
	}
	n := pick(s.stage, s.nodes)
	conn := s.machine.Dial(wire.Target{Addr: n.address}, deaf{})
	session := n.judge.Session("the offender") // so that the checker expects its writes
	conn.Write(resp.Command("AUTH", s.scenario.anyUser(s.stage), "pw"))
	serial := strconv.Itoa(s.count)
	trip := 2 * (s.Link.Delay + s.Link.Jitter)
	var at time.Duration
	for _, pipeline := range pick(s.stage, offences).steps {
		at += s.world.Between(0, 3*trip)
		s.machine.After(at, func() {
			for _, words := range pipeline {
				request := resp.Command(withSerial(words, serial)...)
				session.Sent(request)
				conn.Write(request)
			}
		})
	}
	s.machine.After(at+s.world.Between(trip, 10*trip), func() {
		session.Closed()
		conn.Close()
	})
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

type deaf struct{}

func (deaf) Receive([]byte) {}
func (deaf) Drained()       {}
func (deaf) Ended(error)    {}
