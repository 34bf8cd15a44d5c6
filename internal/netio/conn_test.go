package netio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/nearside/nearside/internal/wire"
)

const beyondKernel = 12 << 20 // more bytes than a loopback socket buffers

func TestWritesAndGivenBytesArriveInOrder(t *testing.T) {
	want := digits(beyondKernel)
	onEveryTransport(t, func(r rig) {
		client, s := r.connect(echo)
		for rest, i := want, 1; len(rest) > 0; i++ {
			piece := rest[:min(len(rest), i*i*i%100_003)]
			rest = rest[len(piece):]
			r.Do(func() {
				if i%2 == 0 {
					give(s, piece)
					return
				}
				lent := bytes.Clone(piece)
				s.Write(lent)
				clear(lent)
			})
		}
		r.Do(s.Close)
		r.expectLast(client, string(want))
	})
}

func TestWhatAnswerLeavesGoesToReceive(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		client, s := r.connect(echo)
		r.send(client, "qqq12")
		r.expect(client, "QQQ12")
		if !s.peer.Trusted || s.LocalAddr() == nil || s.RemoteAddr() == nil {
			r.Errorf("a local client is %+v, from %v to %v", s.peer, s.RemoteAddr(), s.LocalAddr())
		}
		sameRemote := s.RemoteAddr().String() == client.LocalAddr().String()
		sameLocal := s.LocalAddr().String() == client.RemoteAddr().String()
		if r.kind == "tcp" && (!sameRemote || !sameLocal) {
			r.Errorf("the client at %v is seen from %v to %v", client.LocalAddr(), s.RemoteAddr(), s.LocalAddr())
		}
	})
}

func TestCallbacksRunOneAtATime(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		const clients, requests = 6, 200
		count := 0
		var all sync.WaitGroup
		for range clients {
			client, _ := r.connect(func(s *script, _ []byte) {
				r.Soon(func() { r.After(0, func() { count++; s.Write([]byte("1")) }) })
			})
			all.Go(func() {
				for range requests {
					r.send(client, "q0")
					r.expect(client, "Q1")
				}
			})
		}
		all.Wait()
		r.Do(func() {
			if count != clients*requests {
				r.Errorf("counted %d requests", count)
			}
		})
	})
}

func TestBackPressureBoundsTheBacklog(t *testing.T) {
	want := digits(beyondKernel)
	onEveryTransport(t, func(r rig) {
		most := 0
		client, s := r.connect(func(s *script, p []byte) {
			s.Write(p)
			most = max(most, s.Backlog())
			s.SetReading(false)
			s.AwaitDrain()
		})
		r.Do(func() {
			s.drained = func(s *script) {
				if s.Backlog() != 0 {
					r.Errorf("drained with %d bytes left", s.Backlog())
				}
				s.SetReading(true)
			}
		})
		go func() { _, _ = client.Write(want) }()
		r.expect(client, string(want))
		r.Do(func() {
			if most > 2*readSize {
				r.Errorf("the backlog reached %d bytes", most)
			}
		})
	})
}

func TestAPeerThatHasFinishedWritingStillGetsReplies(t *testing.T) {
	on(t, func(r rig) {
		client, s := r.connect(echo)
		r.send(client, "1")
		r.check(client.(interface{ CloseWrite() error }).CloseWrite())
		if err := next(r, s.ended); !errors.Is(err, io.EOF) {
			r.Fatalf("ended with %v", err)
		}
		r.Do(func() { s.Write([]byte("2")); s.Close() })
		r.expectLast(client, "12")
		r.eventually("release", func() bool { return r.openConns() == 0 })
	}, "tcp", "unix", "tls")
}

func TestAFailedWriteEndsTheConnectionOnceMore(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		client, s := r.connect(echo)
		r.send(client, "1")
		r.expect(client, "1")
		r.check(client.Close())
		first := next(r, s.ended)
		r.eventually("a failed write", func() bool {
			r.Do(func() { s.Write([]byte("2")) })
			return len(s.ended) > 0
		})
		second := <-s.ended
		if !errors.Is(first, io.EOF) || errors.Is(second, io.EOF) || r.openConns() > 0 {
			r.Errorf("ended with %v, then %v, leaving %d connections", first, second, r.openConns())
		}
	})
}

func TestCloseWriteLeavesTheOtherDirectionOpen(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		got := make(chan string, 1)
		client, s := r.connect(func(_ *script, p []byte) { got <- string(p) })
		r.Do(func() { s.Write([]byte("1")); s.CloseWrite() })
		r.expectLast(client, "1")
		r.send(client, "2")
		if next(r, got) != "2" {
			r.Error("the input changed")
		}
	})
}

// An upgrade relies on it, to find a busy client between two requests.
func TestWhatAReplyPromptsIsNotReadIfAPauseCameWithTheReply(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		received := ""
		client, s := r.connect(func(s *script, p []byte) {
			received += string(p)
			s.Write(p)
		})
		other, _ := r.connect(echo)
		r.send(client, "1")
		r.expect(client, "1")
		r.Do(func() {
			s.Write([]byte("reply"))
			s.SetReading(false)
		})
		r.expect(client, "reply")
		r.send(client, "2")
		for range 20 { // which gives the driver every chance to read it
			r.send(other, "x")
			r.expect(other, "x")
		}
		r.Do(func() {
			if received != "1" {
				r.Errorf("it has received %q", received)
			}
			s.SetReading(true)
		})
		r.expect(client, "2")
	})
}

func TestUnreadInputDoesNotCostTheLastReply(t *testing.T) {
	want := digits(1 << 20)
	onEveryTransport(t, func(r rig) {
		client, s := r.connect(func(s *script, _ []byte) { s.SetReading(false); give(s, want); s.Close() })
		r.send(client, string(digits(beyondKernel)))
		r.expectLast(client, string(want))
		r.check(client.Close())
		r.eventually("release", func() bool { return r.openConns() == 0 })
		if len(s.ended) > 0 {
			r.Error("the handler was called after Close")
		}
	})
}

func TestCloseGivesUpOnAPeerThatDoesNotRead(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		r.closeTimeout = 10 * time.Millisecond
		_, s := r.connect(echo)
		r.Do(func() { give(s, digits(beyondKernel)); s.Close() })
		r.eventually("release", func() bool { return r.openConns() == 0 })
	})
}

func TestAbortDropsTheBacklog(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		client, s := r.connect(echo)
		r.Do(func() { give(s, digits(beyondKernel)); s.Abort() })
		// A write that was under way may take the first bytes.
		if got, _ := io.Copy(io.Discard, client); got >= beyondKernel {
			r.Errorf("all %d bytes arrived", got)
		}
	})
}

func TestAPanicEndsOnlyItsConnectionAndIsLoggedWithoutItsValue(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		core, logs := observer.New(zap.ErrorLevel)
		r.Do(func() { r.log = zap.New(core) })
		neighbour, _ := r.connect(echo)
		for _, request := range []string{"!", "1"} { // in AnswerHits, then in Receive
			client, s := r.connect(func(*script, []byte) { panic("secret") })
			r.send(client, request)
			if !errors.Is(next(r, s.ended), wire.ErrPanic) {
				r.Error("the handler was not told")
			}
			r.expectLast(client, "")
		}
		r.Do(func() { r.Soon(func() { panic("secret") }) })
		r.send(neighbour, "1")
		r.expect(neighbour, "1")
		if text := fmt.Sprint(logs.All()); logs.Len() != 3 || strings.Contains(text, "secret") {
			r.Errorf("logged %s", text)
		}
	})
}

func TestAClientThatNeverPausesDoesNotStarveAnother(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		flood := digits(readSize)
		for range 4 {
			client, s := r.connect(func(*script, []byte) {})
			r.Do(func() {
				s.drained = func(s *script) { give(s, flood); s.AwaitDrain() }
				s.AwaitDrain()
			})
			go func() { _, _ = io.Copy(io.Discard, client) }()
			go func() {
				for err := error(nil); err == nil; {
					_, err = client.Write(flood)
				}
			}()
		}
		client, _ := r.connect(echo)
		for range 5 {
			r.send(client, "1")
			r.expect(client, "1")
		}
	})
}

func TestAConnectionMovesBetweenDriversWithoutLosingAByte(t *testing.T) {
	want := digits(1 << 20)
	on(t, func(r rig) {
		other := New(zap.NewNop())
		defer other.Close()
		client, s := r.connect(echo)
		from, to := r.Driver, other
		for piece := range bytes.Lines(bytes.ReplaceAll(want[:20_000], []byte("00"), []byte("\n"))) {
			go func() { _, _ = client.Write(piece) }()
			accepted := make(chan *script, 1)
			var files []*os.File
			r.eventually("Detach", func() bool {
				from.Do(func() { files = from.Detach(s.Conn) })
				return files != nil
			})
			r.check(to.Adopt(files[0], acceptor(echo, accepted)))
			r.expect(client, string(piece))
			if len(s.ended) > 0 {
				r.Fatal(<-s.ended)
			}
			s = <-accepted
			from, to = to, from
		}
	}, "tcp", "unix")
}

func TestDetachRefusesWhatCannotMove(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		backlog := map[string]string{"tcp": "-", "unix": "-"}[r.kind] // the others can never move
		client, s := r.connect(echo)
		for range 2 {
			r.Do(func() {
				s.Write([]byte(backlog))
				if r.Detach(s.Conn) != nil {
					r.Error("detached")
				}
			})
			r.send(client, "1")
			r.expect(client, backlog+"1")
		}
	})
}

func TestDetachRefusesWhileInputIsOnItsWayToTheHandler(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		client, _ := r.connect(func(s *script, p []byte) {
			if r.Detach(s.Conn) != nil {
				r.Error("detached")
			}
			s.Write(p)
		})
		r.send(client, "1")
		r.expect(client, "1")
	})
}

func TestASocketCarriesOnIfTheOneToBeDetachedWithItCannotMove(t *testing.T) {
	onBothDrivers(t, func(r rig) {
		client, movable := r.connect(echo)
		_, busy := r.connect(echo)
		r.Do(func() {
			busy.Write([]byte("a backlog"))
			if r.Detach(movable.Conn, busy.Conn) != nil {
				r.Error("detached")
			}
		})
		r.send(client, "1")
		r.expect(client, "1")
	})
}

func TestClosingTheDriverSendsLastRepliesAndEndsEveryone(t *testing.T) {
	onEveryTransport(t, func(r rig) {
		idle, _ := r.connect(echo)
		leaving, s := r.connect(echo)
		var read sync.WaitGroup
		read.Go(func() { r.expectLast(leaving, "1") })
		r.Do(func() { s.Write([]byte("1")); s.Close() })
		r.Close()
		read.Wait()
		r.expectLast(idle, "")
		if r.kind != "pipe" {
			if _, err := net.Dial(idle.RemoteAddr().Network(), idle.RemoteAddr().String()); err == nil {
				r.Error("the listener is still open")
			}
		}
	})
}
