package proxy

import (
	"crypto/rand"
	"fmt"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
)

// coverWrites makes the connection's next WAIT or WAITAOF cover the writes that
// the client has sent on other connections. Up to Redis 7.0 any command does that.
// Later versions count only a connection's own writes, so it has to make one: a
// message that nobody hears, or where that does not count, a key that lives for a
// millisecond.
func (p *private) coverWrites(role command.Role) error {
	s := p.session
	if p.covers(role) || p.decidesReplies() {
		return nil
	}
	t, node := s.topology, p.conn.Node()
	marker := "nearside:wait:" + rand.Text()
	var attempts [][]byte
	switch {
	case !p.conn.OwnOffset:
		attempts = append(attempts, resp.Command("PING"))
	case t.IsCluster():
		marker += hashslot.Tag(func(slot int) bool { return t.Owner(slot) == node || !t.Has(node) })
	case role == command.Wait:
		attempts = append(attempts, resp.Command("PUBLISH", marker, ""))
	}
	var refusal resp.Reply
	for _, request := range append(attempts, resp.Command("SET", marker, "", "PX", "1")) {
		replies, err := p.call(request, 1, oneReply)
		if err != nil {
			return err
		}
		// On a replica there is nothing to cover, and Redis has its own error for WAIT.
		if refusal = replies[0]; !refusal.IsError() || refusal.HasCode("READONLY") {
			p.covered = role
			return nil
		}
	}
	s.waits, p.covered = true, role // the client has been told; its later writes need no marker
	return fmt.Errorf("the earlier writes cannot be waited for, because Redis refused the marker %s: %s", marker, refusal.Text())
}

// covers reports whether the connection needs no marker for that kind of WAIT.
// On a single server, a client that has waited once writes only privately.
func (p *private) covers(role command.Role) bool {
	s := p.session
	return !s.wrote || (s.waits && s.cluster == nil && (p.covered == role || p.covered == command.WaitAOF))
}
