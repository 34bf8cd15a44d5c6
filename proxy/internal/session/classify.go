package session

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/proxy/internal/dedicated"
	"github.com/nearside/nearside/proxy/internal/local"
	"github.com/nearside/nearside/proxy/internal/request"
)

// This file chooses a request's path. Its functions are pure: they look at the command and at
// the client's mode, and change nothing. route.go acts on what they say.

// path is the part that takes a request first.
type path uint8

const (
	// toNode is the usual path: the cache, or else a shared or a dedicated connection, as mayShare says.
	toNode path = iota
	// toCluster is toNode, once the request has been given its slot or replaced by its parts.
	toCluster
	toLogin       // AUTH, HELLO, SELECT and their like
	toTransaction // a step of a transaction that the proxy acknowledges itself
	toPinned      // the dedicated connection on which the client's earlier commands have left state

	// The proxy answers these itself, even while Redis is down.

	toLocal    // NEARSIDE and QUIT
	toSentinel // a client's search for the primary
)

func (p path) needsRedis() bool { return p < toLocal }

// mode is what a client's login and its earlier commands mean for its next one.
type mode struct {
	inCluster     bool
	needsPassword bool
	sentinel      local.SentinelMode
	settled       bool // none of its requests is in flight

	queueing    bool // the proxy has acknowledged its MULTI
	watchFailed bool // the proxy has to fail its next transaction
	inMulti     bool // it has a transaction open, here or on Redis
	// modal says that a dedicated connection's state changes the reply to any command at all,
	// as inside MULTI, or while subscribed in RESP2.
	modal bool
	// pinned says that the command has to follow the earlier ones on a dedicated connection.
	pinned bool

	// These are for mayShare.
	usesWait       bool
	needsDedicated bool            // on a Cluster, state that all its commands depend on
	scope          dedicated.Scope // on a single server, the commands that depend on its state

	// context goes with the request, for the parts that take it.
	context request.Context
}

// classify returns a command's path.
func classify(cmd *request.Command, m *mode) path {
	switch {
	case m.sentinel != local.NoSentinel && isForSentinel(cmd, m):
		return toSentinel
	case cmd.Spec.Route == command.Local:
		return toLocal
	case isAcknowledged(cmd, m):
		return toTransaction
	case m.pinned:
		return toPinned
	case cmd.IsHandshake():
		return toLogin
	case m.inCluster:
		return toCluster
	}
	return toNode
}

func isForSentinel(cmd *request.Command, m *mode) bool {
	switch {
	case len(cmd.Args) == 0 || cmd.Spec.Role == command.Quit || cmd.Spec.Role == command.Attack:
		return false // bytes that did not parse, and what else closes any client
	case m.sentinel == local.OnlySentinel:
		return true
	case m.settled && (m.inMulti || m.modal):
		return false // only Redis knows the right answer
	}
	// A sentinel may want no password where Redis does.
	return local.IsDiscovery(cmd) || (m.needsPassword && local.IsOpening(cmd))
}

// isAcknowledged reports whether a command belongs to a transaction that the proxy holds.
func isAcknowledged(cmd *request.Command, m *mode) bool {
	switch {
	case m.queueing:
		return cmd.Spec.Role != command.Reset
	case cmd.Spec.Role == command.Unwatch:
		return m.watchFailed
	case !cmd.IsBareMulti() || m.needsPassword || m.modal:
		return false
	}
	return m.inCluster || m.watchFailed
}

// mayShare reports whether a request may use the cache, and the connection that all clients share.
func mayShare(req *request.Request, m *mode) bool {
	switch {
	case req.Sharing != request.Shareable:
		return false // it leaves state, blocks, is large or unknown, or was in flight when that connection failed
	case req.Diverted:
		return false // it is over its client's share, or the shared connection is stuck or has failed
	case req.Placement == request.PlacedAlone || req.Prefix != nil || m.needsDedicated:
		return false // it depends on a WATCH, or on the client's own tracking
	case m.scope.Covers(req):
		return false // it may send its client a message, or be redirected
	case req.Retry.Asking && req.IsScript():
		return false // both it and its redirect probe need an ASKING
	case m.usesWait && !req.IsRead():
		return false // WAIT counts only the writes of its own connection
	}
	return true
}
