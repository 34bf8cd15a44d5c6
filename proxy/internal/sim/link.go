package sim

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// link is a connection to Redis whose replies are not judged, and go to callbacks.
type link struct {
	conn wire.Conn
	// onMessage takes what is published to it, and onEnd why it has ended.
	onMessage func(resp.Reply)
	onEnd     func(error)

	in        []byte
	scanner   resp.Scanner
	questions []*question // oldest first
	closed    bool
}

// question is some requests that were sent together.
type question struct {
	count   int
	replies []resp.Reply
	done    func([]resp.Reply)
}

func dialLink(host wire.Host, address string, timeout time.Duration) *link {
	l := &link{}
	l.conn = host.Dial(wire.Target{Network: "tcp", Addr: address, Timeout: timeout}, l)
	return l
}

// ask sends requests, and calls done when all have their replies.
func (l *link) ask(requests [][]byte, done func([]resp.Reply)) {
	l.questions = append(l.questions, &question{count: len(requests), done: done})
	l.conn.Write(slices.Concat(requests...))
}

func (l *link) close() {
	l.closed = true
	l.conn.Close()
}

func (l *link) Receive(p []byte) {
	l.in = append(l.in, p...)
	for !l.closed {
		n, _ := l.scanner.Next(l.in) // the model's frames are well formed
		if n == 0 {
			return
		}
		frame := resp.Reply(l.in[:n:n])
		l.in = l.in[n:]
		l.take(frame)
	}
}

func (l *link) take(frame resp.Reply) {
	if isMessage(frame) {
		l.onMessage(frame)
		return
	}
	if len(l.questions) == 0 {
		return // it is a second reply
	}
	q := l.questions[0]
	q.replies = append(q.replies, frame)
	if len(q.replies) == q.count {
		l.questions = l.questions[1:]
		q.done(q.replies)
	}
}

func isMessage(frame resp.Reply) bool {
	return bytes.HasPrefix(frame[1:], []byte("3\r\n$7\r\nmessage\r\n"))
}

func (l *link) Drained() {}

func (l *link) Ended(err error) {
	l.close()
	l.onEnd(err)
}
