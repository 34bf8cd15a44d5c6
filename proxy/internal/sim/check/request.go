package check

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// request is one that awaits its reply. Its session then uses it again for another, slices and all.
type request struct {
	session *Session
	raw     []byte
	args    [][]byte // they point into raw
	kind    kind
	queued  bool // it was sent inside MULTI
	sent    time.Duration
	shown   shownSteps // what its proxy had shown when it was sent

	writes    []*write   // one for each part, if it changes something
	execution execution  // if it neither reads nor writes data
	body      []*request // for EXEC and DISCARD, the requests that were queued
}

// keys returns the request's keys, or for EXEC its transaction's.
func (r *request) keys() [][]byte {
	keys := model.Keys(r.args)
	for _, queued := range r.body {
		keys = append(keys, model.Keys(queued.args)...)
	}
	return keys
}

// bodyBytes returns the queued requests as they were sent.
func (r *request) bodyBytes() []byte {
	var all []byte
	for _, queued := range r.body {
		all = append(all, queued.raw...)
	}
	return all
}

func (r *request) bodyWrites() bool {
	return slices.ContainsFunc(r.body, func(queued *request) bool { return queued.kind.isWrite() })
}

// isWriteThatRan reports whether it is a write, and Redis has run all of its parts.
func (r *request) isWriteThatRan() bool {
	for _, w := range r.writes {
		if !w.ran {
			return false
		}
	}
	return len(r.writes) > 0
}

// usesDatabase reports whether it matters in which database a write runs.
func (r *request) usesDatabase() bool {
	return string(r.args[0]) != "ACL" && string(r.args[0]) != "PUBLISH"
}

// credentials returns those of "AUTH user password" or "HELLO version AUTH user password".
func (r *request) credentials() (c credentials, given bool) {
	n := len(r.args)
	if (r.kind == auth && n == 3) || (r.kind == hello && n == 5) {
		return credentials{user: string(r.args[n-2]), password: string(r.args[n-1])}, true
	}
	return credentials{}, false
}

// loginAfter returns what a login becomes if the request succeeds.
func (r *request) loginAfter(l login) login {
	if c, given := r.credentials(); given {
		l.user = c.user
	}
	if r.kind == selectDB {
		db, _ := resp.ParseInt(r.args[1])
		l.db = int(db)
	}
	return l
}

// widestScope returns the most that the reply can order on a Cluster. A reply from which a client can learn
// something to act on, such as that it has a lock, orders every node. A mere acknowledgement or a read orders
// only its own.
func (r *request) widestScope() scope {
	switch string(r.args[0]) {
	case "INFO", "PING", "SETEX", "MSET", "PUBLISH":
		return ownNode
	case "EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT":
		if len(r.args) == 3 { // it has no condition
			return ownNode
		}
	case "SET":
		if !slices.ContainsFunc(r.args[3:], isDecidingSetOption) {
			return ownNode
		}
	}
	if r.kind.isRead() {
		return ownNode
	}
	return everyNode
}

// isDecidingSetOption reports whether an option makes SET's reply depend on the key's old value.
func isDecidingSetOption(option []byte) bool {
	switch string(option) {
	case "NX", "XX", "GET":
		return true
	}
	return bytes.HasPrefix(option, []byte("IF"))
}

// write is a session's request that changes something, or a whole transaction that does. On a Cluster it may
// be one slot's part of a request. It outlives its request, since the versions that it made point to it.
type write struct {
	request      string // the bytes that Redis is to run
	session      *Session
	keys         [][]byte      // they point into the request, so they are dropped when it is answered
	answered     time.Duration // when its reply was delivered, or 0
	disconnected bool          // its session was closed by the other end before that

	// ran says that Redis has run it. The fields below it are then set.
	ran          bool
	call         model.Call
	step         int
	node         int
	onOldPrimary bool // the server had been replaced by then
}

// precedes reports whether promise 3 puts the write before a request that is being answered.
func (w *write) precedes(req *request) bool {
	proxy := req.session.proxy
	switch {
	case w.answered == 0:
		return false // no client knows that it has run
	case w.session.proxy != proxy:
		return false // the promise is made for each proxy alone
	case proxy.processesMayDisagree(req.sent):
		return false
	case w.session == req.session:
		return true // a client's commands keep their order, even in a pipeline
	}
	return w.answered < req.sent
}

// execution says where Redis may have run a request that neither reads nor writes data. Several such requests
// may have the same bytes, so any call with those bytes may be the one that is answered.
type execution struct {
	seen bool // there has been such a call
	step int  // of the earliest
	node int  // unknownNode if they were on several
}

func (e *execution) add(step, node int) {
	if !e.seen {
		*e = execution{seen: true, step: step, node: node}
		return
	}
	e.step = min(e.step, step)
	if e.node != node {
		e.node = unknownNode
	}
}
