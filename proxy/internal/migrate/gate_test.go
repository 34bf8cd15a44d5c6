package migrate

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/wire"
)

// socket is a client's connection, and the clock.
type socket struct {
	wire.Conn
	wire.Host
	reading bool
	now     time.Duration
}

func (s *socket) Write([]byte)       {}
func (s *socket) Backlog() int       { return 0 }
func (s *socket) SetReading(on bool) { s.reading = on }
func (s *socket) Now() time.Duration { return s.now }

func TestABusyClientIsLeftUnreadOnlyBetweenAReplyAndItsNextRequest(t *testing.T) {
	s := &socket{reading: true, now: time.Hour}
	gate := NewGate(s, s)
	const busy, atRest = true, false
	for i, event := range []struct {
		what    string
		happens func()
		reading bool
	}{
		{"a reply outside an upgrade", func() { gate.Write(nil) }, true},
		{"an offer while it is busy", func() { gate.TryAgain(busy, s.now) }, true},
		{"its reply", func() { gate.Write(nil) }, false},
		{"the end of back-pressure", func() { gate.SetReading(true) }, false},
		{"an offer while it is still busy", func() { gate.TryAgain(busy, s.now) }, false},
		{"an offer that fails at rest", func() { gate.TryAgain(atRest, s.now) }, true},
		{"an offer and a reply in its respite", func() { gate.TryAgain(busy, s.now); gate.Write(nil) }, true},
		{"the same later", func() { s.now += maxRespite; gate.TryAgain(busy, s.now); gate.Write(nil) }, false},
		{"an offer after too long", func() { s.now += 2 * maxClosed; gate.TryAgain(busy, s.now) }, true},
		{"back-pressure, and the upgrade's end", func() { gate.Shut(); gate.SetReading(false); gate.Open() }, false},
	} {
		event.happens()
		if s.reading != event.reading {
			t.Fatalf("after event %d, %s, it is being read: %v", i, event.what, s.reading)
		}
	}
}
