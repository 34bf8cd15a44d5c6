package ordering_test

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/tracking"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/ordering"
)

const roundTrip = time.Millisecond

// script is a Group with one member, whose connection it plays. The replies come on dedicated connections.
type script struct {
	t      *testing.T
	host   *scripted.Host
	node   *coherence.NodeState
	group  *ordering.Group
	member ordering.Member
	log    scripted.Log

	timestampPending bool
}

func newScript(t *testing.T) *script {
	store := &coherence.Store{Cache: localcache.New(localcache.Config{}), Counts: new(status.Snapshot)}
	t.Cleanup(store.Cache.Close)
	s := &script{t: t, host: scripted.NewHost(), node: store.NewNodeState(false)}
	s.group = ordering.NewGroup(s.host, s.node)
	s.group.ObserveRoundTrip(roundTrip)

	// A fill in flight gives the partition something that a reply could outdate.
	cache := store.NewPartition(s.node, new(coherence.Grants), new(tracking.Budget))
	cache.Tracking = true
	cache.Server.Ordered = true
	settings := config.Default()
	request := resp.Command("GET", "key")
	args := resp.Split(nil, request)
	var read coherence.Read
	cache.Plan(&read, command.Lookup(args), args, &settings.Cache)
	new(coherence.Fill).BeginReplacing(cache, &read, request, localcache.Info{}, s.host.Now())

	s.member.Conn = s
	s.member.Cache = cache
	return s
}

func (s *script) Open() bool               { return true }
func (s *script) LastHeard() time.Duration { return 0 }
func (s *script) MayRunTime() bool         { return true }
func (s *script) TimestampPending() bool   { return s.timestampPending }
func (s *script) SendBarrier()             { s.log.Addf("barrier") }
func (s *script) CatchUp(time.Duration)    {}
func (s *script) Released()                { s.log.Addf("released") }

func (s *script) SendTimestamp() {
	s.timestampPending = true
	s.log.Addf("TIME")
}

// readSteadily has the member serve a hit in each round trip, for a tenth of a second.
func (s *script) readSteadily() {
	for range 101 {
		s.host.Pass(roundTrip)
		s.member.CountRead()
		if !s.member.ReadLately(s.host.Now()) {
			s.group.NoteRead(&s.member, s.host.Now())
		}
	}
}

func (s *script) order(reply ordering.Reply) {
	hold := s.group.Order(reply, s.host.Now())
	if hold != nil {
		s.log.Addf("held")
		hold.Add(s)
	}
}

func (s *script) message() { s.order(ordering.Reply{Unprompted: true}) }

// replyWithTimestamp has a request answered, whose TIME has given that many microseconds.
func (s *script) replyWithTimestamp(micros int64) {
	s.t.Helper()
	sent := s.host.Now()
	planned := s.group.PlanTimestamp(nil, sent)
	if !planned {
		s.t.Fatal("no TIME is wanted beside a hot connection")
	}
	s.host.Pass(roundTrip)
	s.order(ordering.Reply{Timestamp: coherence.Timestamp{Micros: micros, Sent: sent}})
}

func (s *script) timeAnswered(micros int64) {
	s.timestampPending = false
	s.member.Cache.NoteTimestamp(coherence.Timestamp{Micros: micros, Sent: s.host.Now()})
	s.group.Review(&s.member)
}

func (s *script) barrierAnswered() {
	s.member.Cache.Answered(s.host.Now(), s.node.Sequence())
	s.group.Review(&s.member)
}

// spendPauses has as many messages come as may pause steady hits in a row.
func (s *script) spendPauses() {
	s.t.Helper()
	for range 8 {
		s.message()
		s.expect("barrier, behind")
		s.barrierAnswered()
	}
}

// expect checks what has happened, and then whether the member is behind.
func (s *script) expect(want string) {
	s.t.Helper()
	got := s.log.Take()
	if s.member.Cache.Behind() {
		got += ", behind"
	}
	if got != want {
		s.t.Fatalf("got %q, want %q", got, want)
	}
}

func TestAConnectionThatIsNotBeingReadFallsBehindAndHoldsNothingUp(t *testing.T) {
	s := newScript(t)
	s.message()
	s.expect(", behind")
}

func TestALaterTimestampReleasesAReplyWithoutAPauseOfHits(t *testing.T) {
	s := newScript(t)
	s.readSteadily()
	s.replyWithTimestamp(100)
	s.expect("TIME; held")
	s.timeAnswered(101)
	s.expect("released")
}

func TestAnEqualTimestampLeavesTheConnectionBehind(t *testing.T) {
	s := newScript(t)
	s.readSteadily()
	s.replyWithTimestamp(100)
	s.expect("TIME; held")
	s.timeAnswered(100)
	s.expect("barrier; released, behind")
}

func TestMessagesPauseSteadyHitsEightTimesInARowAndThenOnceInTenTrips(t *testing.T) {
	s := newScript(t)
	s.readSteadily()
	s.spendPauses()
	s.message()
	s.expect("barrier; held")
	s.barrierAnswered()
	s.expect("released")

	s.host.Pass(11 * roundTrip)
	s.message()
	s.expect("barrier, behind")
	s.barrierAnswered()
	s.message()
	s.expect("barrier; held")
}

func TestAHoldThatGivesUpLeavesTheConnectionBehindAndIsNotRepeated(t *testing.T) {
	s := newScript(t)
	s.readSteadily()
	s.spendPauses()
	s.message()
	s.expect("barrier; held")
	s.host.Pass(100 * time.Millisecond)
	s.expect("barrier; released, behind")
	s.message()
	s.expect(", behind")
}

// runJob has a job come on a dedicated connection, and then the worker write and read on the shared one.
func (s *script) runJob() {
	s.message()
	s.barrierAnswered()
	s.order(ordering.Reply{Source: &s.member})
	s.member.CountRead()
}

func TestAConnectionWhoseOwnTrafficComesFirstSendsNoBarrierUntilAReadNeedsOne(t *testing.T) {
	s := newScript(t)
	s.host.Pass(time.Second)
	s.group.NoteRead(&s.member, s.host.Now())
	for range 16 {
		s.runJob()
		s.expect("barrier")
	}
	s.runJob()
	s.expect("")
	if s.group.PlanTimestamp(nil, s.host.Now()) {
		t.Error("a TIME is still wanted")
	}

	s.message()
	s.expect(", behind")
	s.member.CountRead()
	s.barrierAnswered()
	s.runJob()
	s.expect("barrier")
}
