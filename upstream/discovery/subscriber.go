package discovery

import (
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
)

const (
	// resubscribeAfter is the pause between a subscription's end and the next attempt.
	resubscribeAfter = time.Second
	// pingAfter is how long a subscription may be silent before it is tested.
	pingAfter = time.Second
)

// subscriber stays subscribed to one sentinel's announcements of failovers. It only makes
// the next poll come sooner, so its errors are not reported. Its timer says where it stands:
//
//	subscribe ── confirmed ──▶ awaitFrame ── silence ──▶ ping ── a frame ──▶ awaitFrame
//	any of them ── an error, or no reply ──▶ subscribeLater ── a pause ──▶ subscribe
type subscriber struct {
	env        Env
	address    string
	onFailover func()

	client   *client
	settings *config.Upstream // under which it has subscribed
	timer    timer
}

func startSubscriber(env Env, address string, onFailover func()) *subscriber {
	s := &subscriber{env: env, address: address, onFailover: onFailover}
	s.subscribe()
	return s
}

func (s *subscriber) subscribe() {
	s.client = newClient(s.env.Host)
	s.settings = &s.env.Config().Upstream
	target := s.settings.SentinelTarget(s.address)
	s.client.ask(target, sentinelLogins(s.settings), s.takeConfirmation, "SUBSCRIBE", "+switch-master")
}

func (s *subscriber) takeConfirmation(_ resp.Reply, err error) {
	if err != nil || s.hasOldPassword() {
		s.subscribeLater()
		return
	}
	s.client.conn.listen(s.takeFrame, s.subscribeLater)
	s.awaitFrame()
}

func (s *subscriber) takeFrame(frame resp.Reply) {
	if frame.IsError() || s.hasOldPassword() {
		s.subscribeLater()
		return
	}
	s.awaitFrame()
	if string(frame.At(0).Text()) == "message" {
		s.onFailover()
	}
}

// hasOldPassword reports whether the password has changed. A subscriber cannot send AUTH, so
// that takes a new connection.
func (s *subscriber) hasOldPassword() bool {
	return s.env.Config().Upstream.Sentinel.Password != s.settings.Sentinel.Password
}

func (s *subscriber) awaitFrame() { s.timer.set(s.env.Host, pingAfter, s.ping) }

func (s *subscriber) ping() {
	if s.env.isResting() {
		s.awaitFrame() // the poller's own checks find a failover that is not announced
		return
	}
	s.client.conn.ping()
	s.timer.set(s.env.Host, s.settings.Timeout, s.subscribeLater)
}

func (s *subscriber) subscribeLater() {
	s.client.close()
	s.timer.set(s.env.Host, resubscribeAfter, s.subscribe)
}

func (s *subscriber) stop() {
	s.client.close()
	s.timer.stop()
}
