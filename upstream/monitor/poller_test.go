package monitor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/redisconn"
)

// pollerScript is a server with the user "own" under upstream, and clients of the user "app", whom it plays too.
type pollerScript struct {
	script
	node    *coherence.NodeState
	poller  *monitor.Poller
	endAsk  func(redisconn.Answer)
	aclRead bool
}

const bothQuestions = "INFO commandstats; ACL GETUSER app"

// settingsQuestion is answered by the script itself, and left out of its log.
const settingsQuestion = "CONFIG GET tracking-table-max-keys; CONFIG GET client-output-buffer-limit; " +
	"CONFIG GET maxmemory*; CONFIG GET timeout; "

func newPollerScript(t *testing.T) *pollerScript {
	s := &pollerScript{script: newScript(t)}
	s.settings.Cache.Mode = config.ModeBypass // so that the tracking table is not measured
	s.node = new(coherence.Store).NewNodeState(false)
	s.poller = monitor.NewPoller(s.env, s, s.node, monitor.NewTrackingTable(s.env))
	return s
}

func (s *pollerScript) PolledUsers(time.Duration) []monitor.PolledUser {
	return []monitor.PolledUser{s}
}
func (s *pollerScript) OwnCredentials() redisconn.Credentials {
	return redisconn.NewCredentials("own", "p")
}
func (s *pollerScript) IsConnected(redisconn.Credentials) bool { return false }
func (s *pollerScript) IsSentinel() bool                       { return false }
func (s *pollerScript) WarnOnce(string)                        {}
func (s *pollerScript) Clear(status.Cause)                     { s.log.Addf("clear") }
func (s *pollerScript) PollEnded()                             {}

func (s *pollerScript) PollCredentials() []redisconn.Credentials {
	return []redisconn.Credentials{s.OwnCredentials(), redisconn.NewCredentials("app", "p")}
}

func (s *pollerScript) Ask(as redisconn.Credentials, batch redisconn.Batch, done func(redisconn.Answer)) {
	requests, asksSettings := strings.CutPrefix(scripted.Requests(batch.Requests), settingsQuestion)
	s.log.Addf("%s: %s", as.User, requests)
	s.endAsk = func(given redisconn.Answer) {
		if asksSettings && given.Err == nil {
			given.Replies = append(answer("*0", "*0", "*0", "*0").Replies, given.Replies...)
		}
		done(given)
	}
}

func (s *pollerScript) LogInAndAsk(as redisconn.Credentials, batch redisconn.Batch, done func(redisconn.Answer)) {
	s.log.Addf("log in")
	s.Ask(as, batch, done)
}

func (s *pollerScript) Name() string           { return "app" }
func (s *pollerScript) ReliesOnPolls() bool    { return s.aclRead }
func (s *pollerScript) LoseACL()               { s.log.Addf("rules lost") }
func (s *pollerScript) NotePoll(time.Duration) {}

func (s *pollerScript) TakeACL(reply resp.Reply, _ time.Duration) {
	s.aclRead = true
	s.log.Addf("%s", reply.Text())
}

func (s *pollerScript) nextPoll(want string) {
	s.t.Helper()
	s.host.Pass(monitor.PollInterval)
	s.poller.Tick(s.host.Now())
	s.expect(want)
}

func (s *pollerScript) reply(frames ...string) { s.endAsk(answer(frames...)) }

func stats(infos, swaps int) string {
	return fmt.Sprintf("$cmdstat_info:calls=%d,usec=1\r\ncmdstat_swapdb:calls=%d,usec=1\r\n", infos, swaps)
}

func TestTheCacheIsClearedWhenSwapdbMayHaveRun(t *testing.T) {
	s := newPollerScript(t)
	for _, poll := range []struct{ stats, want string }{
		{stats(1, 0), "clear; rules"}, // there is nothing to compare with
		{stats(2, 0), "rules"},
		{stats(3, 1), "clear; rules"},
		{stats(4, 1), "rules"},
		{stats(4, 1), "clear; rules"}, // a reset has taken the last poll's INFO from the count
	} {
		s.nextPoll("own: " + bothQuestions)
		s.reply(poll.stats, "$rules")
		s.expect(poll.want)
	}
}

func TestWhatTheACLRefusesGoesToTheNextUserAndIsNotAskedAgain(t *testing.T) {
	s := newPollerScript(t)
	s.nextPoll("own: " + bothQuestions)
	s.reply(stats(1, 0), "-NOPERM")
	s.expect("clear; app: ACL GETUSER app")
	s.reply("-NOPERM")
	if len(s.poller.Notes()) != 1 {
		t.Fatalf("the notes are %q", s.poller.Notes())
	}
	s.host.Pass(time.Hour)
	s.nextPoll("own: INFO commandstats")
	s.reply(stats(2, 0))
	s.expect("")

	s.poller.ForgetRefusals()
	s.nextPoll("own: " + bothQuestions)
}

func TestRulesThatUsedToBeReadableAreAskedForAtEachPoll(t *testing.T) {
	s := newPollerScript(t)
	s.aclRead = true
	s.nextPoll("own: " + bothQuestions)
	s.reply(stats(1, 0), "-NOPERM")
	s.reply("-NOPERM")
	s.expect("clear; app: ACL GETUSER app; rules lost")
	s.nextPoll("own: " + bothQuestions)
}

func TestBusyIsNoRefusal(t *testing.T) {
	s := newPollerScript(t)
	s.aclRead = true
	s.nextPoll("own: " + bothQuestions)
	s.reply("-BUSY", "-BUSY")
	s.expect("")
	s.nextPoll("own: " + bothQuestions)
}

func TestRulesFromBeforeAChangeAreNotUsed(t *testing.T) {
	s := newPollerScript(t)
	s.nextPoll("own: " + bothQuestions)
	s.poller.After(func() { s.log.Addf("told") })
	s.reply(stats(1, 0), "$old rules")
	s.expect("clear; own: " + bothQuestions)
	s.reply(stats(2, 0), "$new rules")
	s.expect("new rules; told")
}

func TestCredentialsThatRedisHasDeniedAreJudgedAgainLater(t *testing.T) {
	s := newPollerScript(t)
	s.nextPoll("own: " + bothQuestions)
	s.endAsk(redisconn.Answer{Err: &redisconn.Refusal{Reply: scripted.Frame("-WRONGPASS"), OfCredentials: true}})
	s.reply(stats(1, 0), "$rules")
	s.expect("app: " + bothQuestions + "; clear; rules")
	if s.poller.Denial() == nil {
		t.Fatal("the denial is not reported")
	}

	s.host.Pass(monitor.RetryRefusedAfter)
	s.nextPoll("log in; own: " + bothQuestions)
	s.reply(stats(2, 0), "$rules")
	if s.poller.Denial() != nil {
		t.Error("the denial is still reported")
	}
}
