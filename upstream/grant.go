package upstream

// AuthGrant shows that a node has accepted a client's credentials. It stands until the user's shared
// connection is lost, or the user's last connection closes. So a client outlives a change of its
// password, as on Redis, and killing the user's connections locks it out.
type AuthGrant struct {
	user   *UserPool
	epoch  uint64      // the user's, when the grant was given
	shared *SharedConn // the one that the client last used, and keeps open; nil if there is none
}

// Valid reports whether the grant still stands. The zero AuthGrant does not.
func (g *AuthGrant) Valid() bool { return g.user != nil && g.epoch == g.user.epoch }

// User returns whom the grant is for.
func (g *AuthGrant) User() *UserPool { return g.user }

// Drop gives the grant back.
func (g *AuthGrant) Drop() {
	g.leave()
	if g.user != nil {
		g.user.authGrants--
	}
	*g = AuthGrant{}
}

// Joined returns the shared connection that the client last used, if it is open and for that database.
// It changes nothing.
func (g *AuthGrant) Joined(db int) *SharedConn {
	conn := g.shared
	if conn == nil || conn.db != db {
		return nil
	}
	if !conn.Open() || !g.Valid() {
		return nil
	}
	return conn
}

// Join makes the client one of those that use the shared connection for a database, and returns
// that. It returns nil if the connection has yet to be opened.
func (g *AuthGrant) Join(db int) *SharedConn {
	if conn := g.Joined(db); conn != nil {
		return conn
	}
	if conn := g.user.shared[db]; conn != nil && conn.Open() {
		g.leave()
		g.shared = conn
		conn.addClient()
	}
	return g.Joined(db)
}

func (g *AuthGrant) leave() {
	if g.shared != nil {
		g.shared.removeClient()
		g.shared = nil
	}
}
