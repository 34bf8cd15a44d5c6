package netio

import (
	"slices"
	"testing"
)

// sendLog is a transport that takes everything, and keeps each send.
type sendLog struct {
	transport
	sends  []string
	closed bool
}

func (s *sendLog) send(p []byte) (int, error) {
	s.sends = append(s.sends, string(p))
	return len(p), nil
}

func (s *sendLog) setReading(bool) error { return nil }
func (s *sendLog) close()                { s.closed = true }

// loggedConn returns a conn on a loop that has no goroutine, and what is sent for it.
func (r rig) loggedConn() (*conn, *loop, *sendLog) {
	c := &conn{driver: r.Driver}
	log := new(sendLog)
	e := newEndpoint(c, newLoop())
	e.transport = log
	r.Do(func() { c.attach(e, nil, nil) })
	return c, e.loop, log
}

func (r rig) expectSends(log *sendLog, want ...string) {
	r.Helper()
	if !slices.Equal(log.sends, want) {
		r.Fatalf("sent %q, want %q", log.sends, want)
	}
}

func TestAnIdleLoopIsRunByWhoeverMailsIt(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		c, _, log := r.loggedConn()
		r.Do(func() { c.Write([]byte("1")) })
		r.expectSends(log, "1")
	})
}

func TestABusyLoopSendsItsMailTogetherBeforeItStops(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		c, owner, log := r.loggedConn()
		w := worker{driver: r.Driver}
		owner.enter(&w)
		r.Do(func() { c.Write([]byte("1")) })
		r.Do(func() { c.Write([]byte("2")) })
		r.expectSends(log)
		owner.leave(&w)
		r.expectSends(log, "12")
	})
}

func TestMailIsReadByTheGoroutineThatWasWaitingToEnter(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		c, owner, log := r.loggedConn()
		first := worker{driver: r.Driver}
		owner.enter(&first)
		found := make(chan int)
		go func() {
			second := worker{driver: r.Driver}
			owner.enter(&second)
			defer owner.leave(&second)
			found <- len(log.sends)
		}()
		r.eventually("the wait", func() bool {
			owner.mu.Lock()
			defer owner.mu.Unlock()
			return owner.waiting == 1
		})
		r.Do(func() { c.Write([]byte("1")) })
		owner.leave(&first)
		if sends := next(r, found); sends != 1 {
			r.Errorf("it found %d sends", sends)
		}
	})
}

func TestAnAbortDoesNotOvertakeAnEarlierCallbacksWrite(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		c, owner, log := r.loggedConn()
		w := worker{driver: r.Driver}
		owner.enter(&w)
		r.Do(func() { c.Write([]byte("1")) })
		r.Do(c.Abort)
		owner.leave(&w)
		r.expectSends(log, "1")
		if !log.closed {
			r.Error("the transport is open")
		}
	})
}
