package netio

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
)

func TestTimersFireInOrderAndNeverEarly(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		var order []int
		done := make(chan bool)
		r.Do(func() { r.After(never, func() { r.Error("an endless wait ended") }) })
		r.Do(func() {
			var stopped wire.Timer
			after := func(ms int, f func()) wire.Timer {
				delay := time.Duration(ms) * time.Millisecond
				start := r.Now()
				return r.After(delay, func() {
					order = append(order, ms)
					if r.Now() < start+delay {
						r.Errorf("the timer of %v was early", delay)
					}
					f()
				})
			}
			after(1, func() { stopped.Stop() })
			stopped = after(2, func() {})
			after(3, func() { stopped.Stop() })
			after(9, func() { close(done) })
		})
		next(r, done)
		if !slices.Equal(order, []int{1, 3, 9}) {
			r.Errorf("fired %v", order)
		}
	})
}

func (r rig) dialled(to wire.Target, receive func(*script, []byte)) *script {
	s := &script{receive: receive, ended: make(chan error, 2)}
	r.Do(func() {
		s.Conn = r.Dial(to, s)
		if s.LocalAddr() != nil {
			r.Error("an address before the connection")
		}
		s.Write([]byte("q"))
	})
	return s
}

func TestWhatIsWrittenDuringADialIsSent(t *testing.T) {
	on(t, func(r rig) {
		got := make(chan string)
		to := r.serve(acceptor(echo, nil))
		r.dialled(to, func(s *script, p []byte) { got <- string(p) + s.RemoteAddr().String() })
		if reply := next(r, got); reply != "Q"+to.Addr {
			r.Errorf("got %q", reply)
		}
	}, "tcp", "unix", "tls")
}

func TestADialErrorKeepsItsCause(t *testing.T) {
	on(t, func(r rig) {
		to := r.serve(acceptor(echo, nil))
		to.TLS = &tls.Config{}
		if err := next(r, r.dialled(to, nil).ended); !errors.As(err, new(*tls.CertificateVerificationError)) {
			r.Errorf("an unknown certificate: %v", err)
		}
		silent, err := Listen("tcp", "127.0.0.1:0", 0)
		r.check(err)
		to.Addr = silent.Addr().String()
		to.Timeout = 10 * time.Millisecond
		if err := next(r, r.dialled(to, nil).ended); !errors.Is(err, config.ErrNoHandshake) {
			r.Errorf("no handshake: %v", err)
		}
		r.Serve(silent, nil, acceptor(echo, nil))()
		to.Timeout = wait
		if err := next(r, r.dialled(to, nil).ended); !errors.Is(err, syscall.ECONNREFUSED) {
			r.Errorf("a stopped listener: %v", err)
		}
	}, "tls")
}

func TestOnlyALocalOrVerifiedClientIsTrusted(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		accepted := make(chan *script, 1)
		for _, verified := range []bool{false, true} {
			far := &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} // only a label: nothing is dialled
			near, _ := net.Pipe()
			w := worker{driver: r.Driver}
			r.admit(&w, newClient{
				endpoint: newNetEndpoint(&conn{driver: r.Driver}, near, nil),
				local:    far,
				remote:   far,
				peer:     wire.Peer{Trusted: verified},
			}, acceptor(echo, accepted))
			w.finish()
			if next(r, accepted).peer.Trusted != verified {
				r.Errorf("trust is wrong when verified is %v", verified)
			}
		}
	})
}

func TestListenReplacesOnlyADeadSocket(t *testing.T) {
	r := rig{T: t}
	path := filepath.Join(r.tempDir(), "s")
	first, err := Listen("unix", path, 0o660)
	r.check(err)
	if info, _ := os.Stat(path); info.Mode() != fs.ModeSocket|0o660 {
		t.Errorf("the mode is %v", info.Mode())
	}
	if _, err := Listen("unix", path, 0); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("over a live socket: %v", err)
	}
	first.(*net.UnixListener).SetUnlinkOnClose(false)
	r.check(first.Close())
	second, err := Listen("unix", path, 0)
	r.check(err)
	r.check(second.Close())
	r.check(os.WriteFile(path, nil, 0o600))
	if _, err := Listen("unix", path, 0); err == nil {
		t.Error("a file was replaced")
	}
}

func TestRunningOutOfDescriptorsPausesAccepting(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		core, logs := observer.New(zap.WarnLevel)
		r.Do(func() { r.log = zap.New(core) })
		to := r.serve(acceptor(echo, nil))
		var limit syscall.Rlimit
		r.check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
		restore := func() { r.check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
		defer restore()
		fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
		r.check(err)
		client := os.NewFile(uintptr(fd), "client")
		defer func() { _ = client.Close() }()
		r.check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1, Max: limit.Max}))
		addr, _ := net.ResolveTCPAddr("tcp", to.Addr)
		// An error means that a signal has cut the wait short, and the connection goes ahead all the same.
		_ = syscall.Connect(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: addr.Port})

		if err := next(r, r.dialled(to, nil).ended); !errors.Is(err, syscall.EMFILE) {
			r.Errorf("a dial failed with %v", err)
		}
		r.eventually("a second try", func() bool { return logs.Len() >= 2 })
		if tries := logs.All(); tries[1].Time.Sub(tries[0].Time) < acceptPause/2 {
			r.Error("accepting did not pause")
		}
		restore()
		socket, err := net.FileConn(client)
		r.check(err)
		r.send(r.keep(socket), "1")
		r.expect(socket, "1")
	})
}

func TestCloseLeavesNoGoroutineOrDescriptor(t *testing.T) {
	descriptors := func() int {
		open, _ := os.ReadDir("/dev/fd")
		return len(open)
	}
	r := rig{T: t}
	first, err := Listen("tcp", "127.0.0.1:0", 0) // starts Go's own poller
	r.check(err)
	r.check(first.Close())
	goroutines := runtime.NumGoroutine()
	before := descriptors()
	onEveryTransport(t, func(r rig) {
		_, s := r.connect(echo)
		r.Do(func() { give(s, digits(beyondKernel)); s.SetReading(false); r.After(time.Hour, func() {}) })
		r.dialled(r.serve(acceptor(echo, nil)), func(*script, []byte) {})
	})
	r.eventually("the end of them all", func() bool {
		return runtime.NumGoroutine() <= goroutines && descriptors() <= before
	})
}
