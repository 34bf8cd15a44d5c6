package upstream

import (
	"time"

	"github.com/nearside/nearside/upstream/redisconn"
)

// surplusLife is how long a pool keeps the connections that a burst has left over.
const surplusLife = 5 * time.Second

// connPool is the idle connections of one user, or those of a node that are not logged in. None of them
// has any state in Redis but its Login.
type connPool struct {
	redisconn.Pool[*nodeConn]
}

// takeInDB takes a connection that is in a database, or returns nil.
func (p *connPool) takeInDB(db int) *nodeConn {
	return p.TakeNewest(func(conn *nodeConn) bool { return conn.Login.DB == db })
}

// takePreferringDB is takeInDB that makes do with the connection which has been idle longest.
func (p *connPool) takePreferringDB(db int) *nodeConn {
	conn := p.takeInDB(db)
	if conn == nil {
		conn = p.TakeOldest()
	}
	return conn
}

// takeQuiet takes a connection on which no reply is due, or returns nil.
func (p *connPool) takeQuiet() *nodeConn { return p.TakeNewest((*nodeConn).isQuiet) }

func (p *connPool) hasQuiet() bool { return p.Has((*nodeConn).isQuiet) }

// tick keeps so many connections open and logged in, and closes the others once they have been idle for long.
func (p *connPool) tick(keep int, now time.Duration) {
	p.CloseUnused(now-surplusLife, keep)
	firstKept := p.Len() - keep
	for i, conn := range p.All() {
		switch {
		case !conn.isQuiet():
		case conn.hasOldPassword():
			conn.SendAndDiscard(conn.renewLogin())
		case i >= firstKept && now-conn.LastHeard() > keepAliveAfter:
			conn.SendAndDiscard(redisconn.Encoded(conn.heartbeat()))
			conn.Asked(now)
		}
	}
}
