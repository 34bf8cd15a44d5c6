package integration

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/status"
)

func TestHandshakesAreAnsweredWhileBlockedWorkersFillRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxclients 20")
	network := startRelay(t, server.Addr)
	network.Delay(time.Millisecond, 0)
	p := startProxy(t, upstreamAt(network.Addr), cacheWith("answer-locally: []"))
	p.dial("SET k v")
	for range 40 {
		p.dial().Send("BLPOP q 0", "BLPOP q 0")
	}
	p.finds(status.StateFull)

	var clients []*conn
	for i := range 40 {
		clients = append(clients, p.dial())
		clients[i].Send(numbered("SELECT ", i%4), "CLIENT SETNAME a", "HELLO 3", "SELECT 0", "GET k")
	}
	for _, c := range clients {
		c.Expect("OK", "OK", "[server…", "OK", "v")
	}
}

func TestWorkersThatBlockAtOnceAreDialledAFewAtATime(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c := p.dial("RPUSH q job", "BLPOP q 0") // a user's first pop waits for a question of the proxy's
	var workers []*conn
	for range 200 {
		workers = append(workers, p.dial("INCR n"))
	}

	before := network.Dials()
	network.Partition(true)
	for _, worker := range workers {
		worker.Send("BLPOP q 0")
	}
	eventually(t, "the dials have begun", func() bool { return network.Dials() >= before+30 })
	workers[0].ExpectSilence()
	atMost(t, "the number of unanswered dials", network.Dials()-before, 40)

	network.Partition(false)
	awaitBlocked(t, server, "200")
	c.Want("RPUSH q "+repeated(200, "job", " "), "200")
	for _, worker := range workers {
		worker.Expect("[q job]")
	}
}
