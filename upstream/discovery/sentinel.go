package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
)

const (
	// sentinelPoll is how often each sentinel is asked, in case its announcement is lost.
	sentinelPoll = 250 * time.Millisecond
	// sentinelOverdue is how long a sentinel's last answer counts while the next is awaited.
	sentinelOverdue = time.Second
	// firstAnswersGrace is how long the first answer waits for the others, which may
	// outvote it.
	firstAnswersGrace = 250 * time.Millisecond
)

var errNotPrimary = errors.New("it is not a primary")

// Primary is what the sentinels have shown.
type Primary struct {
	Address string   // the announced host:port; empty while none is known
	Trouble string   // why none is known, and what to do
	Notes   []string // the grants that are missing
}

// sentinels follows the primary that a group of sentinels names. Each sentinel has a
// goroutine that keeps its latest answer, and one more goroutine decides from those.
type sentinels struct {
	settings Settings
	log      *zap.Logger
	report   func(Primary)
	updated  chan struct{} // signalled after each answer

	mu      sync.Mutex
	answers []sentinelAnswer // guarded by mu; one for each sentinel

	// Owned by the goroutine that decides.
	graceEnds   time.Duration  // until when the sentinels that have yet to answer are waited for
	followed    candidate      // as it was last chosen; zero until then
	roleRefused *config.Config // the settings under which ROLE was refused, if it was the last time
	reported    Primary
}

// sentinelAnswer is the outcome of the last question to one sentinel. Until there has
// been one, it has neither an opinion nor a trouble.
type sentinelAnswer struct {
	opinion *opinion
	trouble string        // why there is no opinion
	asked   time.Duration // when the next question went out; zero if none is out
}

func (a sentinelAnswer) isAwaited() bool { return a.opinion == nil && a.trouble == "" }

func (a sentinelAnswer) isOverdue() bool {
	return a.asked != 0 && clock.Now()-a.asked > sentinelOverdue
}

// FollowSentinels reports each change of the Primary until ctx ends. It returns at
// once, and keeps to the list of sentinels that is in force then.
func FollowSentinels(ctx context.Context, settings Settings, log *zap.Logger, report func(Primary)) {
	addresses := settings().Upstream.Sentinel.Addresses
	s := &sentinels{
		settings: settings,
		log:      log,
		report:   report,
		updated:  make(chan struct{}, 1),
		answers:  make([]sentinelAnswer, len(addresses)),
	}
	for i, address := range addresses {
		announced := make(chan struct{}, 1)
		go s.listen(ctx, address, announced)
		go s.watch(ctx, i, address, announced)
	}
	go s.decide(ctx)
}

// listen passes on one sentinel's announcements. A subscriber cannot send AUTH, so
// a new password takes a new connection.
func (s *sentinels) listen(ctx context.Context, address string, announced chan<- struct{}) {
	for alive := true; alive; alive = sleep(ctx, retryAfter) {
		var l link
		u := &s.settings().Upstream
		reply, err := l.askSentinel(ctx, u, address, "SUBSCRIBE", "+switch-master")
		for err == nil && s.settings().Upstream.Sentinel.Password == u.Sentinel.Password {
			if string(reply.At(0).Text()) == "message" {
				signal(announced)
			}
			_ = l.client.SetDeadline(time.Now().Add(retryAfter))
			reply, err = l.client.next()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				reply, err = l.client.Do("PING")
			}
		}
		l.close()
	}
}

// watch asks one sentinel whenever it announces a switch, and on a timer.
func (s *sentinels) watch(ctx context.Context, i int, address string, announced <-chan struct{}) {
	l := sentinelLink{address: address}
	for ctx.Err() == nil {
		s.mu.Lock()
		s.answers[i].asked = clock.Now()
		s.mu.Unlock()

		answer := s.ask(ctx, &l)
		s.mu.Lock()
		s.answers[i] = answer
		s.mu.Unlock()
		signal(s.updated)

		select {
		case <-announced:
		case <-time.After(sentinelPoll):
		case <-ctx.Done():
		}
	}
}

func (s *sentinels) ask(ctx context.Context, l *sentinelLink) sentinelAnswer {
	o, err := l.askOpinion(ctx, &s.settings().Upstream)
	if err == nil {
		return sentinelAnswer{opinion: &o}
	}
	s.log.Debug("a sentinel named no primary", zap.String("sentinel", l.address), zap.Error(err))
	trouble := fmt.Sprintf("sentinel %s: %s (%s)", l.address, cause(err), SentinelRemedy(err))
	if !answered(err) {
		trouble = noSentinel + trouble
	}
	return sentinelAnswer{trouble: trouble}
}

func (s *sentinels) latestAnswers() []sentinelAnswer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.answers)
}

// decide chooses the primary anew after each answer.
func (s *sentinels) decide(ctx context.Context) {
	s.graceEnds = clock.Now() + firstAnswersGrace
	heardOpinion := false
	for ctx.Err() == nil {
		answers := s.latestAnswers()
		opinions := presentOpinions(answers)
		if len(opinions) > 0 && !heardOpinion {
			heardOpinion = true
			s.graceEnds = clock.Now() + firstAnswersGrace // all of the sentinels may be far away
		}
		var graceOver <-chan time.Time
		if s.isTooEarly(answers) {
			graceOver = time.After(s.graceEnds - clock.Now())
		} else {
			s.conclude(ctx, answers, opinions)
		}
		select {
		case <-s.updated:
		case <-graceOver:
		case <-ctx.Done():
		}
	}
}

// conclude follows the primary that the opinions point to, and reports the outcome.
func (s *sentinels) conclude(ctx context.Context, answers []sentinelAnswer, opinions []opinion) {
	candidates := rank(opinions, len(answers), s.followed)
	roleTrouble := s.choose(ctx, candidates)
	p := Primary{Address: s.followed.address}
	if p.Address == "" {
		p.Trouble = cmp.Or(roleTrouble, mostTellingTrouble(answers))
	} else {
		p.Notes = s.missingGrants(opinions)
	}
	s.publish(ctx, p)
}

// isTooEarly reports whether a new proxy should wait for more answers, so that it does
// not follow whichever sentinel is quickest.
func (s *sentinels) isTooEarly(answers []sentinelAnswer) bool {
	return slices.ContainsFunc(answers, sentinelAnswer.isAwaited) && clock.Now() < s.graceEnds
}

func presentOpinions(answers []sentinelAnswer) []opinion {
	var opinions []opinion
	for _, a := range answers {
		if a.opinion != nil && !a.isOverdue() {
			opinions = append(opinions, *a.opinion)
		}
	}
	return opinions
}

// mostTellingTrouble prefers a sentinel's refusal to another's silence.
func mostTellingTrouble(answers []sentinelAnswer) string {
	silence := ""
	for _, a := range answers {
		if a.trouble != "" && !strings.HasPrefix(a.trouble, noSentinel) {
			return a.trouble
		}
		silence = cmp.Or(silence, a.trouble)
	}
	return silence
}

// choose follows the first candidate that is not a replica. If it follows none, it says
// what is wrong with the likeliest, and the primary stays as it was.
func (s *sentinels) choose(ctx context.Context, candidates []candidate) (trouble string) {
	undisputed := len(candidates) == 1 && candidates[0].address == s.followed.address
	if undisputed && !s.isRoleGrantDue() {
		s.follow(candidates[0])
		return ""
	}
	for _, c := range candidates {
		err := s.checkCandidate(ctx, c)
		if err == nil {
			s.follow(c)
			return ""
		}
		s.log.Debug("a server cannot be followed", zap.String("node", c.address), zap.Error(err))
		if len(c.backers) == 0 {
			continue // it was only remembered, and is gone or demoted
		}
		fault := fmt.Sprintf("sentinel %s names %s: %s (%s)", c.backers[0].sentinel, c.address, cause(err), primaryRemedy(err))
		trouble = cmp.Or(trouble, fault)
		if !errors.Is(err, errNotPrimary) {
			break // that a primary is out of reach gives no other server its place
		}
	}
	return trouble
}

// checkCandidate returns why a candidate cannot be followed.
func (s *sentinels) checkCandidate(ctx context.Context, c candidate) error {
	if s.followed.address == "" || len(c.backers) == 0 {
		return s.checkRole(ctx, c.address)
	}
	// Writes may be going to a deposed primary meanwhile. So the wait is short, and the
	// sentinels are believed about a server that they can reach and the proxy cannot.
	brief, cancel := context.WithTimeout(ctx, sentinelPoll)
	defer cancel()
	err := s.checkRole(brief, c.address)
	if errors.Is(err, errNotPrimary) || c.isDown() {
		return err
	}
	return nil
}

func (s *sentinels) follow(c candidate) {
	if c.address != s.followed.address {
		s.log.Info("following the primary that the sentinels name", zap.String("node", c.address))
	}
	s.followed = c
}

// isRoleGrantDue reports whether to see if a refused ROLE has been granted. That waits for
// a reload, since each refusal is an entry in Redis's ACL LOG.
func (s *sentinels) isRoleGrantDue() bool {
	return s.roleRefused != nil && s.roleRefused != s.settings()
}

// checkRole takes the sentinels' word if the server will not tell its role to the
// housekeeping credentials.
func (s *sentinels) checkRole(ctx context.Context, address string) error {
	var l link
	defer l.close()
	u := &s.settings().Upstream
	reply, err := l.ask(ctx, u.Target(config.Address{Network: "tcp", Addr: address}), []Login{OwnLogin(u)}, "ROLE")
	if !answered(err) {
		return err
	}
	if lasting(err) {
		s.roleRefused = s.settings()
		return nil
	}
	s.roleRefused = nil
	if err == nil && string(reply.At(0).Text()) != "master" {
		return errNotPrimary
	}
	return nil
}

func (s *sentinels) missingGrants(opinions []opinion) []string {
	var notes []string
	if s.roleRefused != nil {
		notes = append(notes, "the primary's role cannot be checked: put credentials with +role under upstream")
	}
	if slices.ContainsFunc(opinions, func(o opinion) bool { return o.replicas.withheld }) {
		notes = append(notes, "a sentinel with a stale epoch cannot be outvoted: grant +sentinel|replicas to upstream.sentinel.username")
	}
	return notes
}

// publish reports what has changed.
func (s *sentinels) publish(ctx context.Context, p Primary) {
	if ctx.Err() != nil || reflect.DeepEqual(p, s.reported) {
		return
	}
	s.reported = p
	s.report(p)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
