package upstream

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/redisconn"
)

// handshakeRun is some handshakes of one client, which Redis answers in one round trip.
type handshakeRun struct {
	all     []Handshake
	carried []Handshake // all but a login with which they start
	request connRequest
}

func newHandshakeRun(login Login, handshakes []Handshake) *handshakeRun {
	run := &handshakeRun{
		all:     handshakes,
		carried: handshakes,
		request: connRequest{kind: userQuestion, login: login, fromClient: true},
	}
	if first := handshakes[0]; LogsIn(first.Role, first.Args) {
		run.carried = handshakes[1:]
		run.request.kind = loginCheck
		run.request.login = login.After(first.Role, first.Args)
		run.request.auth = slices.Clone(first.Raw)
	}
	for _, h := range run.carried {
		run.request.batch.Append(redisconn.Encoded(h.Raw))
	}
	run.request.endsWithReset = handshakes[len(handshakes)-1].Role == command.Reset
	return run
}

// finish takes in how the run's request has ended. It returns the client's replies, and the user if the
// run has logged in.
func (run *handshakeRun) finish(result connResult, node *Node) (replies []resp.Reply, user *UserPool, err error) {
	credentials := run.request.login.Credentials
	logsIn := run.request.auth != nil
	if refusal := Refused(result.Err); logsIn && refusal != nil {
		if refusal.HasCode("WRONGPASS") { // any other error may be about the request, and not the credentials
			node.logins.record(credentials, result.Answer)
		}
		return []resp.Reply{refusal}, nil, nil
	}
	if result.Err != nil {
		return nil, nil, result.Err
	}

	if run.hasUnknownEffect(result.Replies) {
		result.conn.Close() // whatever that has turned on is not for the next borrower
	}
	replies = result.Replies
	if logsIn {
		user = node.logins.record(credentials, result.Answer)
		replies = slices.Insert(replies, 0, result.authReply)
	}
	if !result.outOfStep {
		run.cache(replies, node.admitUser(credentials), result.Sent)
	}
	return replies, user, nil
}

// cache keeps each reply for the protocol that the client spoke by then.
func (run *handshakeRun) cache(replies []resp.Reply, user *UserPool, sent time.Duration) {
	login := run.request.login
	for i, h := range run.all {
		h.RESP3 = login.RESP3
		user.CacheHandshake(h, replies[i], sent)
		if !replies[i].IsError() {
			login = login.After(h.Role, h.Args)
		}
	}
}

// hasUnknownEffect reports whether Redis has accepted a carried request that is not part of a Login, and that
// nothing undoes.
func (run *handshakeRun) hasUnknownEffect(replies []resp.Reply) bool {
	for i, h := range run.carried {
		if h.hasUnknownEffect() && !replies[i].IsError() {
			return true
		}
	}
	return false
}
