package upstream

import (
	"slices"
	"time"

	"github.com/nearside/nearside/upstream/redisconn"
)

// connList is all of a node's open connections, whatever they are used for.
type connList struct {
	all       []*nodeConn // in the order in which they were opened
	anonymous connPool    // those that are idle, and not logged in

	// Counts of all, kept because a node may have thousands of lent connections.
	lent         int
	unidentified int // Redis has yet to let these in, and may turn them away

	adopted []adoptedConn
}

// adoptedConn is a connection from another process, whose server has yet to be compared with the node's.
type adoptedConn struct {
	conn    *nodeConn
	process Process
}

func (l *connList) add(conn *nodeConn) {
	l.all = append(l.all, conn)
	if !conn.identified {
		l.unidentified++
	}
}

// remove takes out a connection that has closed, and that had that status.
func (l *connList) remove(conn *nodeConn, was redisconn.Status) {
	l.all = slices.DeleteFunc(l.all, func(other *nodeConn) bool { return other == conn })
	if !conn.identified {
		l.unidentified--
	}
	if was == redisconn.Lent {
		l.lent--
	}
}

func (l *connList) markIdentified(conn *nodeConn) {
	conn.identified = true
	l.unidentified--
}

func (l *connList) lend(conn *nodeConn, reader redisconn.Reader) {
	conn.Lend(reader)
	l.lent++
}

// takeBack ends the loan of a connection that is still open.
func (l *connList) takeBack(conn *nodeConn) {
	conn.TakeBack()
	l.lent--
}

func (l *connList) closeAll() {
	for len(l.all) > 0 {
		l.all[0].Close()
	}
}

// hasWatched reports whether a connection is open that the proxy keeps hearing from. A lent one proves
// nothing: it may be blocked, or unread, for a long time after Redis has gone.
func (l *connList) hasWatched() bool {
	return slices.ContainsFunc(l.all, func(c *nodeConn) bool { return c.identified && c.Status() != redisconn.Lent })
}

// anyReachesProcess reports whether a connection is open to the process that the node knows.
func (l *connList) anyReachesProcess() bool {
	return slices.ContainsFunc(l.all, func(c *nodeConn) bool { return c.identified && !c.superseded })
}

// hostAcknowledges reports whether a request that waits for Redis has reached Redis's host.
func (l *connList) hostAcknowledges() bool {
	return slices.ContainsFunc(l.all, func(c *nodeConn) bool {
		return c.WaitingSince() != 0 && c.Socket().Acknowledged()
	})
}

// sharedList is a node's shared connections.
type sharedList struct {
	connected []*SharedConn // set up, and not closed
	// disconnected have closed, but their entries may be served under stale-if-error until Redis next answers.
	disconnected []*SharedConn
}

// all returns a copy of both lists.
func (l *sharedList) all() []*SharedConn { return slices.Concat(l.connected, l.disconnected) }

func (l *sharedList) removeConnected(conn *SharedConn) {
	l.connected = slices.DeleteFunc(l.connected, func(other *SharedConn) bool { return other == conn })
}

// endStaleServing drops the entries of the connections that had closed when a request was sent which
// Redis has answered.
func (l *sharedList) endStaleServing(sent time.Duration) {
	isOutdated := func(conn *SharedConn) bool { return conn.closedAt <= sent }
	for _, conn := range l.disconnected {
		if isOutdated(conn) {
			conn.Cache.Close()
		}
	}
	l.disconnected = slices.DeleteFunc(l.disconnected, isOutdated)
}
