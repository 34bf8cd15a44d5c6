package upstream

import (
	"slices"
	"time"

	"github.com/nearside/nearside/upstream/identity"
)

const (
	// pooledPerUser is how many idle connections are kept for a user. One shows if the user is killed, and
	// the other serves a client while the first is busy with a question of the proxy's.
	pooledPerUser = 2
	// userLife is how long those are kept after the user's last client has gone.
	userLife = time.Minute
)

// userKey tells a node's users apart.
type userKey struct{ name, password string }

// userList is the users whom a node has let in.
type userList struct {
	server *identity.Server
	all    []*UserPool // in the order of their first login, so that each run of the simulator is the same
	byKey  map[userKey]*UserPool
}

// keyOf takes the password for a part of the name on a server where it may choose the tenant, as it
// chooses the namespace on Kvrocks.
func (l *userList) keyOf(credentials Credentials) userKey {
	key := userKey{name: credentials.UserName()}
	if l.server.Foreign() && key.name == "default" {
		key.password = credentials.Password
	}
	return key
}

// find returns the user of some credentials, or nil.
func (l *userList) find(credentials Credentials) *UserPool { return l.byKey[l.keyOf(credentials)] }

func (l *userList) add(user *UserPool) {
	l.all = append(l.all, user)
	l.byKey[l.keyOf(user.credentials)] = user
}

// reindex follows a change of the users, or of what tells them apart.
func (l *userList) reindex() {
	clear(l.byKey)
	for _, user := range l.all {
		l.byKey[l.keyOf(user.credentials)] = user
	}
}

// takeAnyPooled takes any user's idle connection, or returns nil. It is for when no more can be dialled.
func (l *userList) takeAnyPooled(db int) *nodeConn {
	for _, user := range l.all {
		if user.pool.Len() > 0 {
			return user.pool.takePreferringDB(db)
		}
	}
	return nil
}

// tick looks after the users' pools, and forgets the users who have been unused for long. A node's only
// user is kept, since that user's connections show whether the server is there.
func (l *userList) tick(keepAlive, now time.Duration) {
	before := len(l.all)
	kept := l.all[:0]
	for _, user := range l.all {
		if user.isInUse() {
			user.lastUsed = now
		}
		keep := pooledPerUser
		if now-user.lastUsed > userLife && before > 1 {
			keep = 0
		}
		user.pool.tick(keep, keepAlive, now)
		if keep > 0 || user.isConnected() {
			kept = append(kept, user)
		}
	}
	l.all = slices.Delete(l.all, len(kept), before)
	if len(l.all) < before {
		l.reindex()
	}
}
