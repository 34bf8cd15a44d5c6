package upstream

import (
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/redisconn"
)

// requestKind is what a connection is wanted for.
type requestKind uint8

const (
	// These take a pooled connection if there is one, and give it back at once.

	ownQuestion  requestKind = iota // the proxy asks something, and fails if it cannot log in
	userQuestion                    // it asks as a user whom Redis has let in, whose password may have changed since
	loginCheck                      // Redis is to judge credentials, even if a connection of that user is at hand

	// These take a pooled connection if there is one, and lend it to a client.

	briefLoan  // for one command that leaves no state
	longLoan   // for any time
	lockedLoan // to a client that has yet to log in, so one that is not logged in will do

	// These dial.

	newShared  // it is to be a shared connection
	newSpare   // it is to wait in a user's pool
	trialDial  // it shows which process the address leads to
	reachProbe // it shows whether the server answers, so it goes ahead in an outage, and its failure is proof
)

// dials reports whether the request needs a new connection.
func (k requestKind) dials() bool {
	return k == newShared || k == newSpare || k == trialDial || k == reachProbe
}

// isUrgent reports whether the request dials without waiting its turn. There are only ever a few of these.
func (k requestKind) isUrgent() bool { return k == newShared || k == trialDial || k == reachProbe }

// keeps reports whether the request adds to the connections that are in use, for any length of time.
func (k requestKind) keeps() bool { return k == longLoan || k == newSpare }

// lends reports whether a client will see the connection, which then must show no other's library name.
func (k requestKind) lends() bool { return k == briefLoan || k == longLoan || k == lockedLoan }

// verifies reports whether Redis has to judge the request's own credentials.
func (k requestKind) verifies() bool { return k == loginCheck || k == lockedLoan }

// isAdmitted reports whether Redis has let the user in before. If it refuses the password, the request
// makes do with the user's open connections, as a client of Redis outlives a change of its password.
func (k requestKind) isAdmitted() bool {
	switch k {
	case userQuestion, briefLoan, longLoan, newShared, newSpare:
		return true
	default:
		return false
	}
}

// connRequest asks for a connection that is in a login. Redis confirms that in one round trip.
type connRequest struct {
	kind  requestKind
	login Login
	// needsDB says that the connection must be in the login's database. Otherwise any will do.
	needsDB bool
	// auth is the request to log in with, in place of an AUTH made from the login. It may be nil.
	auth []byte

	// batch goes along with the handshake. It must be harmless for any user to run, and safe to repeat.
	batch redisconn.Batch
	// fromClient says that a client wrote the batch, so the connection has to prove that it is in step.
	fromClient bool
	// endsWithReset says that the batch leaves the connection logged out.
	endsWithReset bool
	// mayBePaused says that CLIENT PAUSE may hold the batch up, so it has no timeout.
	mayBePaused bool
}

// question returns a request that only carries a batch for a user, in any database.
func question(kind requestKind, credentials Credentials, batch redisconn.Batch) connRequest {
	return connRequest{kind: kind, login: Login{Credentials: credentials}, batch: batch}
}

// emptyQuestion is question with no batch, for a request whose handshake is all that it needs.
func emptyQuestion(kind requestKind, credentials Credentials) connRequest {
	return question(kind, credentials, redisconn.Batch{})
}

// connResult is how a connRequest has ended.
type connResult struct {
	redisconn.Answer // to its batch

	conn      *nodeConn  // nil if there is an error
	authReply resp.Reply // nil if it did not log in
	outOfStep bool       // the replies may not be those of the requests
}

func failed(err error) connResult { return connResult{Answer: redisconn.Answer{Err: err}} }
