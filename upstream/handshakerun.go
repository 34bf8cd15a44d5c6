package upstream

import (
	"slices"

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
		for i, h := range run.all {
			node.admitUser(credentials).CacheHandshake(h, replies[i], result.Sent)
		}
	}
	return replies, user, nil
}

// hasUnknownEffect reports whether Redis has accepted a carried request that is not part of a Login.
func (run *handshakeRun) hasUnknownEffect(replies []resp.Reply) bool {
	for i, h := range run.carried {
		if h.Role == command.Plain && !replies[i].IsError() {
			return true
		}
	}
	return false
}
