package netio

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

const (
	roundSize = 128              // the most events between two runs of Soon
	timeSlice = time.Millisecond // how long a busy loop keeps other goroutines waiting
)

// loops are a Driver's epoll loops. The first also accepts, and keeps the time. A nil
// *loops takes no socket.
type loops struct {
	all   []*loop
	alarm descriptor
}

// source is something that a loop watches. It may be called when it is not ready.
type source func(t *turn, events uint32)

// loop waits for its epoll descriptor in Go's own poller, so it holds no thread while
// it is idle. Events are level-triggered, and each gets one read in a round.
type loop struct {
	d     *Driver
	epoll *os.File
	raw   syscall.RawConn // of epoll
	poke  descriptor      // an eventfd, which ends the loop's next wait
	load  atomic.Int32    // its connections
	round round           // belongs to the loop's goroutine

	mu      sync.Mutex
	sources map[int32]source
}

func startLoops(d *Driver) *loops {
	ls := &loops{}
	if err := ls.open(d); err != nil {
		d.log.Warn("cannot start the event loops, so goroutines will serve", zap.Error(err))
		ls.stop()
		return nil
	}
	d.timers.setAlarm = func(in time.Duration) {
		setting := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(min(in, time.Hour)))}
		_, _ = ls.alarm.use(func(fd int) (int, error) { return 0, unix.TimerfdSettime(fd, 0, &setting, nil) })
	}
	for _, l := range ls.all {
		d.spawn(l.run)
	}
	return ls
}

func (ls *loops) open(d *Driver) error {
	for range runtime.GOMAXPROCS(0) {
		fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return err
		}
		_ = unix.SetNonblock(fd, true) // which has NewFile give it to Go's poller
		l := &loop{d: d, epoll: os.NewFile(uintptr(fd), "epoll"), sources: map[int32]source{}}
		l.raw, _ = l.epoll.SyscallConn()
		ls.all = append(ls.all, l)
		if fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
			return err
		}
		l.poke.open(l, fd, func(*turn, uint32) {})
		if err := errors.Join(l.epoll.SetDeadline(time.Time{}), l.poke.want(unix.EPOLLIN|unix.EPOLLET)); err != nil {
			return err
		}
	}
	// Like clock.Now, this clock runs while the host is suspended.
	fd, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return err
	}
	ls.alarm.open(ls.all[0], fd, func(t *turn, _ uint32) { d.timers.ring(t) })
	return ls.alarm.want(unix.EPOLLIN | unix.EPOLLET)
}

func (ls *loops) stop() {
	if ls == nil {
		return
	}
	ls.alarm.close()
	for _, l := range ls.all {
		l.poke.close()
		_ = l.epoll.Close()
	}
}

func (l *loop) run(t *turn) {
	var events [roundSize]unix.EpollEvent
	var ready [roundSize]source
	one := uint64(1)
	t.inRounds = true
	_ = l.raw.Read(func(epoll uintptr) bool {
		for end := l.d.Now() + timeSlice; l.d.Now() < end; {
			n, _ := rawCall(unix.SYS_EPOLL_PWAIT, int(epoll), unsafe.Pointer(&events), roundSize, 0)
			if n == 0 && !t.owes {
				return false
			}
			l.mu.Lock()
			for i := range n {
				ready[i] = l.sources[events[i].Fd]
			}
			l.mu.Unlock()
			for i, source := range ready[:n] {
				if ready[i] = nil; source != nil {
					source(t, events[i].Events)
				}
			}
			l.round.handOver(t)
			t.endRound()
		}
		// Gosched would not do: Go polls the network only when nothing can run.
		_, _ = l.poke.use(func(fd int) (int, error) { return rawCall(unix.SYS_WRITE, fd, unsafe.Pointer(&one), 8, 0) })
		return false
	})
}
