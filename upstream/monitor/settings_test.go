package monitor_test

import (
	"fmt"
	"testing"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/redisconn"
)

// configuredScript is a pollerScript that leaves the settings to its test.
type configuredScript struct{ *pollerScript }

func (s configuredScript) Ask(_ redisconn.Credentials, batch redisconn.Batch, done func(redisconn.Answer)) {
	s.log.Addf("%d requests", batch.Count)
	s.endAsk = done
}

func newConfiguredScript(t *testing.T) configuredScript {
	s := configuredScript{newPollerScript(t)}
	s.poller = monitor.NewPoller(s.env, s, s.node, monitor.NewTrackingTable(s.env))
	return s
}

// replyWithSettings answers the four CONFIG GETs, and then any other questions.
func (s configuredScript) replyWithSettings(normal, maxmemory, clients string, others ...string) {
	settings := []resp.Reply{
		resp.Command("tracking-table-max-keys", "1000000"),
		resp.Command("client-output-buffer-limit", "normal "+normal+" slave 1000 100 60 pubsub 1000 100 60"),
		resp.Command("maxmemory", maxmemory, "maxmemory-clients", clients),
		resp.Command("timeout", "0"),
	}
	s.endAsk(redisconn.Answer{Replies: append(settings, answer(others...).Replies...), Sent: s.host.Now()})
	s.log.Take()
}

func TestTheOutputLimitIsTheTightestOfRedisSettings(t *testing.T) {
	for _, c := range []struct {
		normal, maxmemory, clients string
		want                       int
	}{
		{"0 0 0", "0", "0", 0},
		{"1048576 0 0", "0", "", 1048576},
		{"1048576 500000 10", "0", "0", 500000},
		{"0 500000 10", "0", "400000", 400000},
		{"9000000 0 0", "100000000", "5%", 5000000},
		{"0 0 0", "0", "5%", 0},
		{"0 0 0", "0", "1", 128 << 10},
	} {
		s := newConfiguredScript(t)
		s.nextPoll("6 requests")
		s.replyWithSettings(c.normal, c.maxmemory, c.clients, stats(1, 0), "$rules")
		if got, known := s.poller.OutputLimit(); got != c.want || !known {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestTheSettingsAreReadAgainInThePollThatShowsAConfigSet(t *testing.T) {
	s := newConfiguredScript(t)
	s.nextPoll("6 requests")
	s.replyWithSettings("0 0 0", "0", "0", stats(1, 0), "$rules")
	s.nextPoll("2 requests")
	s.reply(fmt.Sprint(stats(2, 0), "cmdstat_config|set:calls=1,usec=1\r\n"), "$rules")
	s.expect("rules; 4 requests")
	s.replyWithSettings("1000000 0 0", "0", "0")
	if got, _ := s.poller.OutputLimit(); got != 1000000 {
		t.Errorf("the limit is %d", got)
	}
	s.nextPoll("2 requests")
}
