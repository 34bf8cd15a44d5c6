package discovery

import (
	"fmt"
	"time"

	"go.uber.org/zap"
)

const (
	// sentinelInterval is the pause between two polls of a sentinel. Polls find a failover
	// whose announcement has been lost.
	sentinelInterval = 250 * time.Millisecond
	// restingSentinelInterval is the longest pause while the proxy rests.
	restingSentinelInterval = time.Second
	// viewLife is how long a sentinel's last view counts while the next is awaited.
	viewLife = time.Second
)

// sentinelStatus is the outcome of the latest poll of a sentinel that has ended.
type sentinelStatus uint8

const (
	notHeardYet  sentinelStatus = iota // the first poll has not ended
	namesPrimary                       // it has given a view
	refuses                            // it has replied with an error
	unreachable                        // it has given no reply, or none that makes sense
)

// sentinelAnswer is that outcome in full.
type sentinelAnswer struct {
	status  sentinelStatus
	view    SentinelView // if it names a primary
	problem string       // if it refuses or is unreachable: why, and what to do
}

// sentinelPoller keeps one sentinel's latest answer. It polls on a timer, and at once when
// the sentinel announces a failover. While the proxy rests it only asks for the primary's address,
// and polls if that has changed.
type sentinelPoller struct {
	env        Env
	client     *sentinelClient
	subscriber *subscriber
	onAnswer   func()

	answer sentinelAnswer
	timer  timer         // begins the next poll
	asked  time.Duration // when the poll that is outstanding began; 0 if none is
	// outdated says that another must follow at once, as when a failover has been announced meanwhile.
	outdated bool
}

func startSentinelPoller(env Env, address string, onAnswer func()) *sentinelPoller {
	p := &sentinelPoller{env: env, client: newSentinelClient(env.Host, address), onAnswer: onAnswer}
	p.subscriber = startSubscriber(env, address, p.pollSoon)
	p.poll()
	return p
}

// pollSoon has a poll begin that starts no earlier than this call.
func (p *sentinelPoller) pollSoon() {
	if p.asked != 0 {
		p.outdated = true
		return
	}
	p.poll()
}

func (p *sentinelPoller) poll() {
	p.timer.stop()
	p.asked = p.env.Host.Now()
	p.outdated = false
	p.client.poll(&p.env.Config().Upstream, p.takeOutcome)
}

func (p *sentinelPoller) takeOutcome(view SentinelView, err error) {
	p.asked = 0
	p.answer = sentinelAnswer{status: namesPrimary, view: view}
	if err != nil {
		p.env.Log.Debug("a sentinel named no primary", zap.String("sentinel", p.client.address), zap.Error(err))
		p.answer = failedAnswer(p.client.address, err)
	}
	if p.outdated {
		p.poll()
	} else {
		p.pause()
	}
	p.onAnswer() // last, since it may lead to stop
}

func (p *sentinelPoller) pause() {
	if !p.env.isResting() {
		p.timer.set(p.env.Host, sentinelInterval, p.poll)
		return
	}
	// The read that ends the rest must not go to a primary that was replaced more than max-staleness ago.
	interval := min(max(p.env.Config().Cache.MaxStaleness, sentinelInterval), restingSentinelInterval)
	p.timer.set(p.env.Host, interval, p.checkAddress)
}

// checkAddress stands in for a poll while the proxy rests.
func (p *sentinelPoller) checkAddress() {
	if p.answer.status != namesPrimary || !p.env.isResting() {
		p.poll()
		return
	}
	p.asked = p.env.Host.Now()
	p.client.askAddress(&p.env.Config().Upstream, func(primary string) {
		p.asked = 0
		if p.outdated || primary != p.answer.view.Primary {
			p.poll()
		} else {
			p.pause()
		}
	})
}

func failedAnswer(sentinel string, err error) sentinelAnswer {
	problem := fmt.Sprintf("sentinel %s: %s (%s)", sentinel, stableText(err), SentinelRemedy(err))
	if Answered(err) {
		return sentinelAnswer{status: refuses, problem: problem}
	}
	return sentinelAnswer{status: unreachable, problem: "no sentinel answers: " + problem}
}

// hasCurrentView reports whether the sentinel names a primary, and has not hung since.
func (p *sentinelPoller) hasCurrentView(now time.Duration) bool {
	hung := p.asked != 0 && now-p.asked > viewLife
	return p.answer.status == namesPrimary && !hung
}

func (p *sentinelPoller) stop() {
	p.timer.stop()
	p.client.close()
	p.subscriber.stop()
}
