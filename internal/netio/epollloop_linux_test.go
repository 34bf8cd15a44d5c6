package netio

import (
	"errors"
	"net"
	"runtime"
	"testing"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/nearside/nearside/internal/wire"
)

// onOneLoop returns a Driver with a single loop, on the only thread that runs Go code.
func onOneLoop(t *testing.T) rig {
	t.Setenv("NEARSIDE_DRIVER", "")
	before := runtime.GOMAXPROCS(1)
	d := New(zap.NewNop())
	t.Cleanup(func() { d.Close(); runtime.GOMAXPROCS(before) })
	return rig{t, d, "tcp"}
}

func TestIdleClientsCostNoGoroutine(t *testing.T) {
	r := onOneLoop(t)
	to := r.serve(acceptor(echo, nil))
	before := runtime.NumGoroutine()
	for range 100 {
		client := r.dial(to)
		r.send(client, "1")
		r.expect(client, "1")
	}
	r.eventually("as few goroutines as before", func() bool { return runtime.NumGoroutine() <= before })
}

func TestSoonRunsAfterEveryClientThatWasReady(t *testing.T) {
	r := onOneLoop(t)
	const clients = 10
	received := 0
	batch := make(chan int, clients)
	var all []*script
	for range clients {
		client, s := r.connect(func(*script, []byte) { received++; r.Soon(func() { batch <- received }) })
		r.Do(func() { s.SetReading(false) })
		r.send(client, "1")
		all = append(all, s)
	}
	r.Do(func() {
		for _, s := range all {
			s.SetReading(true)
		}
	})
	if first := next(r, batch); first != clients {
		t.Errorf("the first batch held %d requests", first)
	}
}

func TestALoopThatIsNeverIdleLetsOtherGoroutinesUseTheNetwork(t *testing.T) {
	r := onOneLoop(t)
	var again func()
	again = func() { r.Soon(again) }
	client, _ := r.connect(func(s *script, p []byte) { s.Write(p); again() })
	for range 10 {
		r.send(client, "1")
		r.expect(client, "1")
	}
}

func TestAPausedSocketThatHangsUpStopsWakingItsLoop(t *testing.T) {
	r := onOneLoop(t)
	client, s := r.connect(echo)
	r.send(client, "1")
	r.expect(client, "1")
	r.Do(func() { s.SetReading(false) })
	r.check(client.(*net.TCPConn).SetLinger(0))
	r.check(client.Close())
	r.eventually("leaving epoll", func() (left bool) {
		r.inLoop(s.Conn, func(e *endpoint) { left = e.transport.(*epollSocket).watch.events == 0 })
		return left
	})
	r.Do(func() { s.SetReading(true) })
	if err := next(r, s.ended); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("ended with %v", err)
	}
}

func TestAnAcceptedSocketHasTheOptionsAndAddressThatNetWouldGiveIt(t *testing.T) {
	r := onOneLoop(t)
	client, s := r.connect(echo)
	r.send(client, "1")
	r.expect(client, "1")
	var fd int
	r.inLoop(s.Conn, func(e *endpoint) { fd = e.fd })
	options := [][3]int{
		{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15},
	}
	for _, option := range options {
		if got, err := unix.GetsockoptInt(fd, option[0], option[1]); got != option[2] {
			t.Errorf("option %v is %d: %v", option, got, err)
		}
	}
	wildcard := epollListener{addr: &net.TCPAddr{IP: net.IPv6unspecified}}
	if got := wildcard.localAddr(fd); got.String() != client.RemoteAddr().String() {
		t.Errorf("the local address is %v", got)
	}
}

func TestAListenerThatWasMadeBlockingDoesNotHangTheLoop(t *testing.T) {
	r := onOneLoop(t)
	l, err := Listen("tcp", "127.0.0.1:0", 0)
	r.check(err)
	defer r.Serve(l, nil, acceptor(echo, nil))()
	raw, err := l.(*net.TCPListener).SyscallConn()
	r.check(err)
	r.check(raw.Control(func(fd uintptr) { r.check(unix.SetNonblock(int(fd), false)) }))
	client, err := net.Dial("tcp", l.Addr().String())
	r.check(err)
	r.send(r.keep(client), "1")
	r.expect(client, "1")
}

func TestAStaleEventDoesNotReachAHandlerWhoseWatchIsStillBeingStored(t *testing.T) {
	r := onOneLoop(t)
	ep, err := newEpoll()
	r.check(err)
	defer ep.close()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	r.check(err)
	events := []unix.EpollEvent{{Fd: int32(fd), Events: unix.EPOLLIN}}

	watch := ep.newWatch(fd, func(*worker, uint32) {})
	defer watch.close()
	if len(ep.appendHandlers(nil, events)) != 0 {
		t.Error("the handler gets events before it has asked for any")
	}
	r.check(watch.setEvents(unix.EPOLLIN))
	if len(ep.appendHandlers(nil, events)) != 1 {
		t.Error("the handler does not get the events that it has asked for")
	}
}

func TestAReplyGoesBeforeATimerThatIsReadyInTheSameRound(t *testing.T) {
	for _, priority := range []bool{false, true} {
		r := onOneLoop(t)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		r.check(err)
		t.Cleanup(func() { _ = listener.Close() })
		events := make(chan string, 2)
		handler := &script{receive: func(*script, []byte) { events <- "reply" }, ended: make(chan error, 2)}
		target := wire.Target{Network: "tcp", Addr: listener.Addr().String(), Priority: priority}
		r.Do(func() { r.Dial(target, handler).Write([]byte("1")) })
		server, err := listener.Accept()
		r.check(err)
		r.expect(r.keep(server), "1")

		// The loop's goroutine runs this callback, so it finds both ready when it next looks.
		client, _ := r.connect(func(*script, []byte) {
			r.After(0, func() { events <- "timer" })
			r.send(server, "2")
		})
		r.send(client, "1")
		if first := next(r, events); first != "reply" {
			t.Errorf("with priority %v, the %s came first", priority, first)
		}
	}
}
