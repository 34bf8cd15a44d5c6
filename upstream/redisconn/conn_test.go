package redisconn_test

import (
	"io"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/redisconn"
)

// script is a connection, with what it has told its callers.
type script struct {
	t      *testing.T
	host   *scripted.Host
	socket *scripted.Socket
	conn   *redisconn.Conn
	log    scripted.Log
}

func newScript(t *testing.T) *script {
	s := &script{t: t, host: scripted.NewHost()}
	s.conn = redisconn.Dial(s.host, wire.Target{}, redisconn.Options{MaxFrame: 1000})
	s.socket = s.host.Sockets[0]
	return s
}

// exchange sends commands of one word each, with a timeout of a second.
func (s *script) exchange(commands ...string) {
	var batch redisconn.Batch
	for _, command := range commands {
		batch.Add(command)
	}
	s.conn.Exchange(batch, time.Second, func(replies []resp.Reply, err error) {
		if err != nil {
			s.log.Addf("failed: %v", err)
			return
		}
		for _, reply := range replies {
			s.log.Addf("%s", reply.Text())
		}
	})
}

// The script is the Reader of a lent connection.
func (s *script) Receive(time.Duration) {
	for frame := s.conn.NextLent(); frame != nil; frame = s.conn.NextLent() {
		s.log.Addf("borrower got %q", frame[:2])
	}
}
func (s *script) Drained()          {}
func (s *script) Ended(cause error) { s.log.Addf("borrower lost it: %v", cause) }

func (s *script) expectTold(want string) {
	s.t.Helper()
	s.host.Pass(0)
	if got := s.log.Take(); got != want {
		s.t.Fatalf("told %q, want %q", got, want)
	}
}

func (s *script) expectSent(want string) {
	s.t.Helper()
	if got := s.socket.TakeWritten(); got != want {
		s.t.Fatalf("sent %q, want %q", got, want)
	}
}

func (s *script) expectStatus(want redisconn.Status) {
	s.t.Helper()
	if got := s.conn.Status(); got != want || s.socket.Closed() != (want == redisconn.Closed) {
		s.t.Fatalf("the status is %d with the socket closed: %t, want %d", got, s.socket.Closed(), want)
	}
}

// lendAndProve has the connection carry a client's request, and then sends the token <1>.
func (s *script) lendAndProve() {
	s.t.Helper()
	s.conn.Lend(s)
	s.conn.TakeBack()
	if !s.conn.Unproven() {
		s.t.Fatal("a connection that has been lent needs no proof")
	}
	s.conn.Prove(redisconn.AsPing)
	s.expectSent("PING <1>")
}

func TestAnExchangeEndsWithItsLastReplyAndPassesOverPushes(t *testing.T) {
	s := newScript(t)
	s.exchange("A", "B")
	s.expectSent("A; B")
	s.socket.Receive("+first", ">key")
	s.expectTold("")
	s.expectStatus(redisconn.Exchanging)
	s.socket.Receive("-ERR second")
	s.expectTold("first; ERR second")

	s.host.Pass(time.Minute)
	s.expectStatus(redisconn.Idle)
	s.expectSent("")
}

func TestAnExchangeThatFailsClosesItsConnection(t *testing.T) {
	cases := map[string]struct {
		event func(*script)
		told  string
	}{
		"a timeout":  {func(s *script) { s.host.Pass(time.Second) }, "i/o timeout"},
		"a hang-up":  {func(s *script) { s.socket.Fail(io.EOF) }, "EOF"},
		"a Close":    {func(s *script) { s.conn.Close() }, redisconn.ErrClosed.Error()},
		"maxclients": {func(s *script) { s.socket.Receive("-ERR max number of clients") }, "ERR max number of clients"},
		"a huge reply": {
			func(s *script) { s.socket.ReceiveBytes([]byte("$5000\r\nstart")) },
			"a reply is longer than 1000 bytes",
		},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.exchange("A")
			c.event(s)
			s.expectTold("failed: " + c.told)
			s.expectStatus(redisconn.Closed)

			s.exchange("B")
			s.expectTold("failed: " + c.told)
		})
	}
}

func TestDiscardedRepliesComeAheadOfAnExchanges(t *testing.T) {
	s := newScript(t)
	s.conn.SendAndDiscard(redisconn.Command("PING"))
	s.exchange("A")
	s.socket.Receive("+PONG", "+mine")
	s.expectTold("mine")
}

func TestAnUnaskedReplyClosesAnIdleConnection(t *testing.T) {
	s := newScript(t)
	s.socket.Receive("+OK")
	s.expectStatus(redisconn.Closed)
}

func TestAConnectionThatGotOneReplyTooManyIsNotReusable(t *testing.T) {
	s := newScript(t)
	s.exchange("A")
	s.socket.Receive("+mine", "+surplus")
	s.expectTold("mine")
	if s.conn.Reusable() {
		t.Error("it is reusable")
	}
}

func TestAMessageThatComesWithTheSubscriptionsReplyIsNotLost(t *testing.T) {
	s := newScript(t)
	s.conn.Do(time.Second, func(resp.Reply, error) {
		s.conn.Listen(
			func(frame resp.Reply) { s.log.Addf("%s", frame.At(2).Text()) },
			func(err error) { s.log.Addf("ended: %v", err) })
	}, "SUBSCRIBE", "news")
	s.socket.Receive("*subscribe news 1", "*message news early")
	s.expectTold("early")
	s.socket.Receive("*message news late")
	s.socket.Fail(io.EOF)
	s.expectTold("late; ended: EOF")
}

func TestOnlyAnAcceptedLoginChangesTheConnections(t *testing.T) {
	s := newScript(t)
	logIn := func(user, password string) {
		s.conn.LogIn(redisconn.NewCredentials(user, password), time.Second, func(err error) {
			s.log.Addf("%s, %v", s.conn.Login.UserName(), err)
		})
	}
	logIn("", "")
	s.expectSent("")
	s.expectTold("default, <nil>")

	logIn("app", "wrong")
	s.expectSent("AUTH app wrong")
	s.socket.Receive("-WRONGPASS no")
	s.expectTold("default, WRONGPASS no")

	logIn("app", "right")
	s.socket.Receive("+OK")
	s.expectTold("app, <nil>")
}

func TestAStrayReplyAheadOfTheTokenClosesAnIdleConnection(t *testing.T) {
	s := newScript(t)
	s.lendAndProve()
	s.socket.Receive("+stray", "$<1>")
	s.expectStatus(redisconn.Closed)
}

func TestTheNextBorrowerGetsNothingThatCameAheadOfTheToken(t *testing.T) {
	s := newScript(t)
	s.lendAndProve()
	s.conn.Lend(s)
	s.socket.Receive("+stray", ">key", "$<1>", ":7")
	s.expectTold(`borrower got ":7"`)
	s.conn.TakeBack()
	if s.conn.Reusable() {
		t.Error("a connection that has been out of step is reusable")
	}
}

func TestATokenThatRedisRefusesIsSentAgainAsAnUnknownCommand(t *testing.T) {
	s := newScript(t)
	s.lendAndProve()
	s.socket.Receive("-BUSY a script is running")
	s.expectSent("nearside:<2>")
	s.socket.Receive("-ERR unknown command 'nearside:<2>'")
	if s.conn.Unproven() || s.conn.Discards() != 0 || !s.conn.Reusable() {
		t.Error("the token has not proved the connection")
	}
}
