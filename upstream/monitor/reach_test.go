package monitor_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/upstream/monitor"
)

type reachScript struct {
	script
	reach   *monitor.Reach
	hasConn bool
	endDial func()
}

// newReachScript returns a server that has answered, and then lost its last connection.
func newReachScript(t *testing.T) *reachScript {
	s := &reachScript{script: newScript(t)}
	s.reach = monitor.NewReach(s.env, s)
	s.reach.Answered()
	s.expect("reachable")
	s.reach.Doubt()
	s.expect("dial")
	return s
}

func (s *reachScript) HasWatchedConn() bool { return s.hasConn }
func (s *reachScript) BackButLoading()      { s.log.Addf("loading") }

func (s *reachScript) Redial(done func()) {
	s.endDial = done
	s.log.Addf("dial")
}

func (s *reachScript) ReachChanged() {
	s.log.Addf("%s", []string{"reachable", "doubted", "undialable", "unreachable"}[s.reach.State()])
}

func (s *reachScript) dialFails() {
	s.reach.DialFailed(syscall.ECONNREFUSED)
	s.endDial()
}

func (s *reachScript) dialAnswered() {
	s.reach.Answered()
	s.endDial()
}

func (s *reachScript) dialAnsweredLoading() {
	s.reach.AnsweredLoading()
	s.endDial()
}

func (s *reachScript) expectDialAfter(pause time.Duration) {
	s.t.Helper()
	s.host.Pass(pause - time.Microsecond)
	s.expect("")
	s.host.Pass(time.Microsecond)
	s.expect("dial")
}

func TestALostConnectionIsNoOutageIfTheNextDialIsAnswered(t *testing.T) {
	s := newReachScript(t)
	s.dialAnswered()
	s.expect("reachable")
	s.host.Pass(time.Minute)
	s.expect("")
}

func TestAnOutageLastsFromAFailedDialToOneThatIsAnswered(t *testing.T) {
	s := newReachScript(t)
	s.dialFails()
	s.expect("unreachable")
	if cause := s.reach.Cause(); !errors.Is(cause, monitor.ErrUnreachable) || !errors.Is(cause, syscall.ECONNREFUSED) {
		t.Fatalf("the cause is %v", cause)
	}
	s.expectDialAfter(10 * time.Millisecond)
	s.dialAnswered()
	s.expect("reachable")
}

func TestThePauseBetweenDialsIsAHundredthOfTheOutageAndAtMostAFifthOfASecond(t *testing.T) {
	s := newReachScript(t)
	s.dialFails()
	s.host.Pass(5 * time.Second)
	s.expect("unreachable; dial")
	s.dialFails()
	s.expectDialAfter(50 * time.Millisecond)
	s.host.Pass(time.Hour)
	s.dialFails()
	s.expectDialAfter(200 * time.Millisecond)
}

func TestFailingDialsAreNoOutageWhileAConnectionServes(t *testing.T) {
	s := newReachScript(t)
	s.hasConn = true
	s.dialFails()
	s.expect("undialable")
	s.hasConn = false
	s.reach.Recheck()
	s.expect("unreachable")
}

func TestAServerThatComesBackLoadingIsDownUntilTheHoldIsOver(t *testing.T) {
	s := newReachScript(t)
	s.settings.Upstream.Hold = time.Second
	s.dialAnsweredLoading()
	s.expect("unreachable")
	s.host.Pass(time.Second)
	s.expect("dial")
	s.dialAnsweredLoading()
	s.expect("loading; reachable")
}

func TestAStoppedReachDialsNoMore(t *testing.T) {
	s := newReachScript(t)
	s.dialFails()
	s.reach.Stop()
	s.host.Pass(time.Minute)
	s.expect("unreachable")
}
