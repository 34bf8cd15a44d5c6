package monitor_test

import (
	"iter"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/redisconn"
)

// watchdogScript is a server with one connection.
type watchdogScript struct {
	script
	conn     *redisconn.Conn
	endProbe func(redisconn.Answer)
}

// newWatchdogScript returns one whose connection has been silent for long enough to be probed.
func newWatchdogScript(t *testing.T) *watchdogScript {
	s := &watchdogScript{script: newScript(t)}
	s.settings.Upstream.Timeout = 5 * time.Second
	watchdog := monitor.NewWatchdog(s.env, s, monitor.NewReach(s.env, nil))
	s.conn = redisconn.Dial(s.host, wire.Target{}, redisconn.Options{})
	s.conn.Exchange(redisconn.Command("GET", "key"), 0, func([]resp.Reply, error) {})

	s.host.Pass(2 * time.Second)
	watchdog.Tick(s.host.Now())
	s.expect("")
	s.host.Pass(2500 * time.Millisecond)
	watchdog.Tick(s.host.Now())
	s.expect("PING; PFCOUNT nearside:probe; INFO clients")
	return s
}

func (s *watchdogScript) Conns() iter.Seq2[*redisconn.Conn, bool] {
	return func(yield func(*redisconn.Conn, bool) bool) { yield(s.conn, true) }
}

func (s *watchdogScript) Probe(batch redisconn.Batch, done func(redisconn.Answer)) {
	s.log.Addf("%s", scripted.Requests(batch.Requests))
	s.endProbe = done
}

func answer(frames ...string) redisconn.Answer {
	return redisconn.Answer{Replies: scripted.Frames(frames...)}
}

func TestASilentConnectionIsClosedOnlyIfRedisCannotBeHoldingItUp(t *testing.T) {
	cases := []struct {
		name   string
		answer redisconn.Answer
		closed bool
	}{
		{"Redis answers another", answer("+PONG", ":0", "$"), true},
		{"Redis is silent to all", redisconn.Answer{Err: monitor.ErrNoAnswer}, false},
		{"Redis is in a script", answer("-BUSY", "-BUSY", "-BUSY"), false},
		{"Redis says that it is paused", answer("+PONG", "-NOPERM", "$paused_actions:write\r\n"), false},
		{"Redis says that it is not", answer("+PONG", "-NOPERM", "$paused_actions:none\r\n"), true},
		{"Redis does not say", answer("+PONG", "-NOPERM", "$"), false},
	}
	for _, c := range cases {
		s := newWatchdogScript(t)
		s.endProbe(c.answer)
		s.host.Pass(time.Second)
		if s.conn.Closed() != c.closed {
			t.Errorf("%s: the connection is closed: %t", c.name, s.conn.Closed())
		}
	}
}

func TestAConnectionThatIsAnsweredJustAfterTheProbeStaysOpen(t *testing.T) {
	s := newWatchdogScript(t)
	s.endProbe(answer("+PONG", ":0", "$"))
	s.host.Pass(100 * time.Millisecond)
	s.host.Sockets[0].Receive("$value")
	s.host.Pass(time.Second)
	if s.conn.Closed() {
		t.Error("it is closed")
	}
}
