package session

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// Most clients have no connection that Redis knows of. The proxy adds them to
// CLIENT LIST and applies CLIENT KILL to them, once Redis has allowed the command.

// card is a client as CLIENT LIST and CLIENT KILL see it.
type card struct {
	id      int64
	addr    net.Addr
	since   time.Duration
	login   *upstream.Login
	private *upstream.DedicatedConn
}

func (s *Session) card() *card {
	c := &card{id: s.id, addr: s.conn.RemoteAddr(), since: s.since, login: &s.who.login}
	if len(s.privates.all) > 0 {
		if p := s.privates.to(s.who.defaultNode(), false); p != nil {
			c.private = p.conn
		}
	}
	return c
}

// clientFilter is the filters of CLIENT LIST or CLIENT KILL, as pairs.
type clientFilter [][]byte

// matches is false for any filter that it does not know.
func (f clientFilter) matches(s *Session) bool {
	c := s.card()
	for i := 0; i+1 < len(f); i += 2 {
		value, match := string(f[i+1]), false
		switch string(bytes.ToLower(f[i])) {
		case "id":
			match = c.hasID(value)
			for ; i+2 < len(f) && isNumber(f[i+2]); i++ {
				match = match || c.hasID(string(f[i+2]))
			}
		case "addr":
			match = value == c.addr.String() || (c.private != nil && value == c.private.Conn().LocalAddr().String())
		case "laddr":
			match = value == s.conn.LocalAddr().String()
		case "user":
			match = value == c.login.UserName()
		case "type":
			match = upstream.Is(f[i+1], "normal") && c.private == nil // Redis has dealt with the others
		case "maxage":
			seconds, _ := strconv.Atoi(value)
			match = s.hub.env.Host.Now()-c.since >= time.Duration(seconds)*time.Second
		case "skipme":
			match = true
		}
		if !match {
			return false
		}
	}
	return true
}

// usesProxyName reports whether the filter names the client by an id or address
// that Redis does not know.
func (f clientFilter) usesProxyName(c *card) bool {
	return slices.ContainsFunc(f, func(arg []byte) bool {
		return string(arg) == strconv.FormatInt(c.id, 10) || string(arg) == c.addr.String()
	})
}

func (c *card) hasID(text string) bool {
	id, err := strconv.ParseInt(text, 10, 64)
	return err == nil && (id == c.id || (c.private != nil && id == c.private.ID()))
}

func isNumber(arg []byte) bool {
	_, ok := resp.ParseInt(arg)
	return ok
}

func (s *Session) listOwnClients(args [][]byte, reply resp.Reply) resp.Reply {
	var text []byte
	if reply[0] == resp.Verbatim {
		text = []byte("txt:")
	}
	text = append(text, reply.Text()...)
	sessions := slices.Clone(s.hub.roster.all)
	slices.SortFunc(sessions, func(a, b *Session) int { return cmp.Compare(a.id, b.id) })
	for _, other := range sessions {
		if c := other.card(); c.private == nil && clientFilter(args[2:]).matches(other) {
			protocol := 2
			if c.login.RESP3 {
				protocol = 3
			}
			text = fmt.Appendf(text, "id=%d addr=%s laddr=%s fd=-1 name=%s age=%d idle=0 flags=N db=%d sub=0 psub=0 "+
				"ssub=0 multi=-1 qbuf=0 qbuf-free=0 argv-mem=0 obl=0 oll=0 omem=0 tot-mem=0 events=r cmd=NULL user=%s "+
				"redir=-1 resp=%d lib-name=%s lib-ver=%s\n", c.id, c.addr, other.conn.LocalAddr(), c.login.Name,
				(s.hub.env.Host.Now()-c.since)/time.Second, c.login.DB, c.login.UserName(), protocol, c.login.LibName, c.login.LibVersion)
		}
	}
	amended := resp.AppendBulk(nil, text)
	amended[0] = reply[0]
	return amended
}

func (s *Session) killOwnClients(args [][]byte, reply resp.Reply) resp.Reply {
	filter, skipMe, oldForm := clientFilter(args[2:]), true, len(args) == 3
	if oldForm {
		filter, skipMe = clientFilter{[]byte("addr"), args[2]}, false
	}
	if reply.IsError() && (!oldForm || !bytes.Contains(reply, []byte("No such client"))) {
		return reply
	}
	for i := 0; i+1 < len(filter); i += 2 {
		if upstream.Is(filter[i], "skipme") {
			skipMe = upstream.Is(filter[i+1], "yes")
		}
	}
	killed, _ := reply.Int()
	for _, other := range slices.Clone(s.hub.roster.all) {
		if (other == s && skipMe) || !filter.matches(other) {
			continue
		}
		if c := other.card(); c.private == nil || filter.usesProxyName(c) {
			killed++ // Redis has counted the others
		}
		if other == s {
			s.close() // behind this reply
		} else {
			other.out.gone = true
			other.end()
		}
		if oldForm {
			return resp.Reply(resp.OK)
		}
	}
	if oldForm {
		return reply
	}
	return resp.AppendInt(nil, killed)
}
