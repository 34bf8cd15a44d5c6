package netio

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func TestAnAnswerThroughAPipeAllocatesNothing(t *testing.T) {
	on(t, func(r rig) {
		r.newUnreadConn(nil, new(tally)) // so that there is a priority connection to check
		client, _ := r.connect(echo)
		request, reply := []byte("q"), make([]byte, 16)
		allocs := testing.AllocsPerRun(1000, func() {
			r.check(client.SetDeadline(time.Now().Add(wait)))
			_, _ = client.Write(request)
			if n, _ := client.Read(reply); string(reply[:n]) != "Q" {
				r.Fatalf("got %q", reply[:n])
			}
		})
		if allocs != 0 {
			r.Errorf("%v allocations", allocs)
		}
	}, "pipe")
}

func TestAPipeTakesALongPipelineBeforeItIsRead(t *testing.T) {
	want := digits(8 << 20)
	on(t, func(r rig) {
		client, s := r.connect(func(s *script, p []byte) { s.Write(p); s.SetReading(false); s.AwaitDrain() })
		s.drained = func(s *script) { s.SetReading(true) }
		r.send(client, string(want))
		if backlog := r.backlogOf(s); backlog > readSize {
			r.Errorf("a backlog of %d bytes", backlog)
		}
		r.expect(client, string(want))
	}, "pipe")
}

func TestAPipeRefusesInputPastItsLimit(t *testing.T) {
	on(t, func(r rig) {
		client, _ := r.connect(func(s *script, p []byte) { s.Write(p); s.SetReading(false) })
		r.send(client, "1")
		p := client.(*pipe)
		p.change(func() { p.held.size += pipeLimit - 1 })
		r.send(client, "2")
		if _, err := client.Write([]byte("3")); !errors.Is(err, errPipeFull) {
			r.Errorf("got %v", err)
		}
	}, "pipe")
}

func TestAPipeWaitsOnlyUntilItsDeadlineOrItsClose(t *testing.T) {
	on(t, func(r rig) {
		client, s := r.connect(echo)
		r.Do(func() { s.SetReading(false) })
		r.check(client.SetWriteDeadline(time.Now().Add(10 * time.Millisecond)))
		if n, err := client.Write(digits(1 << 20)); n > readSize || !errors.Is(err, os.ErrDeadlineExceeded) {
			r.Errorf("wrote %d bytes to a handler that is not reading: %v", n, err)
		}
		failed := make(chan error)
		read := func() { _, err := client.Read(make([]byte, 1)); failed <- err }
		go read()
		r.check(client.SetReadDeadline(time.Now().Add(time.Millisecond)))
		if err := next(r, failed); !errors.Is(err, os.ErrDeadlineExceeded) {
			r.Errorf("got %v", err)
		}
		r.check(client.SetDeadline(time.Time{}))
		go read()
		r.check(client.Close())
		if err := next(r, failed); !errors.Is(err, net.ErrClosed) {
			r.Errorf("got %v", err)
		}
	}, "pipe")
}

func TestAPipeThatIsClosedWithRepliesUnreadEndsItsInputOnce(t *testing.T) {
	on(t, func(r rig) {
		client, s := r.connect(echo)
		r.send(client, "1")
		p := client.(*pipe)

		// This is Close, stopped short of the callback that would abort the conn.
		closer := worker{driver: r.Driver}
		defer closer.finish()
		p.endpoint.loop.enter(&closer)
		p.change(func() {
			p.closedByClient = true
			p.delivering = true // the test delivers in place of deliverHeld
		})
		p.endpoint.fail(&closer, io.ErrClosedPipe)
		p.endpoint.loop.leave(&closer)

		p.deliver(&p.writer.worker, nil, io.EOF)
		if err := next(r, s.ended); !errors.Is(err, io.EOF) {
			r.Errorf("ended with %v", err)
		}
		p.change(func() {
			if p.canDeliverHeld() {
				r.Error("the end of the input would be delivered again")
			}
		})
	}, "pipe")
}
