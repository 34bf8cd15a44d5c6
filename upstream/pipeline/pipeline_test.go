package pipeline_test

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/ordering"
	"github.com/nearside/nearside/upstream/pipeline"
	"github.com/nearside/nearside/upstream/redisconn"
)

// script is a pipeline, with what it has told its calls and its handler. It is that handler, the
// pipeline's Sealer and the connection's Reader.
type script struct {
	t      *testing.T
	host   *scripted.Host
	socket *scripted.Socket
	queue  pipeline.Queue
	writer *pipeline.Writer
	reader *pipeline.Reader
	log    scripted.Log

	sequence uint64
}

func newScript(t *testing.T) *script {
	s := &script{t: t, host: scripted.NewHost()}
	conn := redisconn.Dial(s.host, wire.Target{}, redisconn.Options{})
	s.socket = s.host.Sockets[0]
	s.writer = pipeline.NewWriter(s.host, conn, &s.queue, s)
	s.reader = pipeline.NewReader(conn, &s.queue, s)
	conn.Stream(s)
	return s
}

func (s *script) Receive(now time.Duration) { s.reader.Receive(now) }
func (s *script) Drained()                  {}
func (s *script) Ended(cause error)         { s.queue.Fail(cause) }

func (s *script) Sequence() uint64                 { return s.sequence }
func (s *script) PlanTimestamp(time.Duration) bool { return true }
func (s *script) MayPing() bool                    { return !s.reader.Refusing() }
func (s *script) Heartbeat() []byte                { return resp.Command("PING") }

func (s *script) Invalidate(keys resp.Reply, _ time.Duration) {
	s.log.Addf("drop %s", keys.At(0).Text())
}
func (s *script) InvalidateAll()            { s.log.Addf("drop all") }
func (s *script) NoteOwnReply(resp.Reply)   {}
func (s *script) SendToken()                { s.writer.SendSoon() }
func (s *script) EndBatch(pipeline.Summary) {}
func (s *script) Applied(time.Duration)     {}
func (s *script) MaxReplyDepth() int        { return 10 }

func (s *script) InvalidateAgain(keys resp.Reply, _ time.Duration) {
	s.log.Addf("drop %s again", keys.At(0).Text())
}

func (s *script) BeginBatch(batch pipeline.Summary, _ time.Duration) *ordering.Hold {
	if !batch.Answered {
		s.log.Addf("only errors")
	}
	if batch.Timestamp.Micros != 0 {
		s.log.Addf("at %d", batch.Timestamp.Micros)
	}
	return nil
}

// call logs what becomes of it.
type call struct {
	log  *scripted.Log
	name string
}

func (c call) Reply(reply resp.Reply) { c.log.Addf("%s gets %.10s", c.name, reply.Text()) }

func (c call) Done(_ *ordering.Hold, err error) {
	if err != nil {
		c.log.Addf("%s fails: %v", c.name, err)
	} else {
		c.log.Addf("%s done", c.name)
	}
}

// send sends a command of one word, as a call of that name.
func (s *script) send(name string, load pipeline.Load) {
	load.Replies = 1
	s.writer.Send(call{&s.log, name}, load, nil, resp.Command(name))
}

// sendBatch sends commands as one batch, and checks what ends it.
func (s *script) sendBatch(ending string, names ...string) {
	s.t.Helper()
	for _, name := range names {
		s.send(name, pipeline.Load{})
	}
	s.expectSent(strings.Join(names, "; ") + "; " + ending)
}

func (s *script) expectSent(want string) {
	s.t.Helper()
	s.host.Pass(0)
	if got := s.socket.TakeWritten(); got != want {
		s.t.Fatalf("sent %q, want %q", got, want)
	}
}

func (s *script) expectTold(want ...string) {
	s.t.Helper()
	if got := s.log.Take(); got != strings.Join(want, "; ") {
		s.t.Fatalf("told %q, want %q", got, want)
	}
}

func TestNoReplyIsHandedOutBeforeItsToken(t *testing.T) {
	s := newScript(t)
	s.sendBatch("PING <1>", "A", "B")
	s.socket.Receive("+a", "+b")
	s.expectTold()
	s.socket.Receive("$<1>")
	s.expectTold("A gets a", "A done", "B gets b", "B done")
}

func TestAWriteIsDoneOnlyAfterTheInvalidationThatFollowsItsReply(t *testing.T) {
	s := newScript(t)
	s.sendBatch("PING <1>", "SET", "GET")
	s.socket.Receive(">before", "+OK", ">written", "+value", "$<1>", ">after")
	s.expectTold("drop before", "SET gets OK", "drop written", "SET done", "GET gets value", "GET done", "drop after")
}

func TestAnInvalidationInAnUnfinishedBatchIsAppliedAtOnceAndAgainInItsTurn(t *testing.T) {
	s := newScript(t)
	s.sendBatch("PING <1>", "A", "B")
	s.socket.Receive("+a", ">key")
	s.expectTold("drop key")
	s.socket.Receive("+b")
	s.expectTold()
	s.socket.Receive("$<1>")
	s.expectTold("A gets a", "drop key again", "A done", "B gets b", "B done")
}

func TestRepliesComeInTheSameOrderHoweverTheBytesAreCut(t *testing.T) {
	stream := slices.Concat(scripted.Frames(">key", "$first", "$second", "$<1>")...)
	for cut := range stream {
		s := newScript(t)
		s.sendBatch("PING <1>", "A", "B")
		s.socket.ReceiveBytes(stream[:cut])
		s.socket.ReceiveBytes(stream[cut:])
		s.expectTold("drop key", "A gets first", "A done", "B gets second", "B done")
	}
}

func TestNobodyGetsAReplyOfABatchThatIsOutOfStep(t *testing.T) {
	s := newScript(t)
	s.sendBatch("PING <1>", "A", "B")
	s.socket.Receive("-ERR first half", "+second half", "+b", "$<1>")
	cause := pipeline.ErrOutOfStep.Error()
	s.expectTold("A fails: "+cause, "B fails: "+cause)
}

func TestAnErrorInTheTokensPlaceProvesNothing(t *testing.T) {
	s := newScript(t)
	s.sendBatch("PING <1>", "A")
	s.socket.Receive("-BUSY", "-BUSY")
	s.expectTold()
	s.expectSent("nearside:<2>")
	s.socket.Receive("-ERR unknown command 'nearside:<2>'")
	s.expectTold("only errors", "A gets BUSY", "A done", "only errors")

	// PING is used again once Redis has answered something.
	s.sendBatch("nearside:<3>", "B")
	s.socket.Receive("+b", "-ERR unknown command 'nearside:<3>'")
	s.expectTold("B gets b", "B done")
	s.sendBatch("PING <4>", "C")
}

func TestAReplyThatNothingAskedForClosesTheConnection(t *testing.T) {
	s := newScript(t)
	s.socket.Receive("+OK")
	if !s.socket.Closed() {
		t.Error("it is open")
	}
}

func TestTheReplyToTimeGoesToTheHandlerAndNotToACall(t *testing.T) {
	s := newScript(t)
	s.send("A", pipeline.Load{Traits: pipeline.Traits{Orders: true}})
	s.expectSent("A; TIME; PING <1>")
	s.socket.Receive("+a", "*2 5", "$<1>")
	s.expectTold("at 2000005", "A gets a", "A done")
}

func TestABarrierJoinsTheFirstBatchThatWasSentLateEnough(t *testing.T) {
	s := newScript(t)
	s.sendBatch("PING <1>", "A")
	s.sequence = 1
	s.sendBatch("PING <2>", "B")
	s.sendBatch("PING <3>", "C")
	if s.queue.InFlight(pipeline.Barrier{Sequence: 2}) || s.queue.InFlight(pipeline.Barrier{ChecksSlots: true}) {
		t.Fatal("a batch passes for a barrier that it is not")
	}
	s.queue.Join(pipeline.Barrier{Sequence: 1}, call{&s.log, "barrier"})

	s.socket.Receive("+a", "$<1>")
	s.expectTold("A gets a", "A done")
	s.socket.Receive("+b", "$<2>")
	s.expectTold("B gets b", "B done", "barrier done")
}

func TestALostConnectionFailsEveryCallOnceAndLeavesNoLoad(t *testing.T) {
	s := newScript(t)
	s.send("A", pipeline.Load{Traits: pipeline.Traits{Script: true}})
	s.expectSent("A; PING <1>")
	s.queue.Join(pipeline.Barrier{}, call{&s.log, "barrier"})
	s.send("B", pipeline.Load{Traits: pipeline.Traits{Writes: true}})
	if !s.queue.HasWrite() || !s.queue.HasScript() {
		t.Fatalf("it has a write: %t, and a script: %t", s.queue.HasWrite(), s.queue.HasScript())
	}

	s.socket.Fail(io.EOF)
	s.expectTold("A fails: EOF", "B fails: EOF", "barrier fails: EOF")
	s.expectSent("")
	if s.queue.HasWrite() || s.queue.HasScript() {
		t.Error("the load of failed calls is still counted")
	}
}

func TestFarLargerRepliesThanExpectedEndAConnectionUnlessItCarriesAWrite(t *testing.T) {
	large := "$" + strings.Repeat("x", 33<<20)
	for _, writes := range []bool{false, true} {
		s := newScript(t)
		s.send("A", pipeline.Load{})
		s.send("B", pipeline.Load{Traits: pipeline.Traits{Unbounded: true}})
		s.send("C", pipeline.Load{Traits: pipeline.Traits{Writes: writes}})
		s.expectSent("A; B; C; PING <1>")
		s.socket.Receive(large, large)
		if s.socket.Closed() == writes {
			t.Errorf("with a write: %t, the connection is closed: %t", writes, s.socket.Closed())
		}
	}
}
