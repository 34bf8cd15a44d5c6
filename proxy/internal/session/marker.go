package session

import (
	"bytes"
	"fmt"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
)

// WAIT and WAITAOF have to cover the writes that their client has sent on other connections.
// Up to Redis 7.0, any command advances a connection's replication offset. Later versions
// count only a connection's own writes, so it has to make one, the marker.

// marker is a kind of write that changes nothing for long. They are tried in this order,
// until the user may make one.
type marker uint8

const (
	byMessage   marker = iota // one that nobody hears; it does not reach the disk, or on a Cluster the replicas
	byOwnKey                  // a key that lives for a millisecond
	byKeySuffix               // such a key, named after one that the client has written, for a user with ~app:*
	byKeyPrefix               // likewise, for a user with ~*:app
	markers
)

// maxMarkerKey is how much of a key's name is remembered for that.
const maxMarkerKey = 256

// cover sends a marker ahead of a request, if one is needed for WAIT or, with aof, for WAITAOF.
func (v *visit) cover(p *private, e *request, aof bool) {
	p.s.privates.waits = true
	if v.covers(p, aof) {
		return
	}
	v.covering = p
	v.onDisk = true
	request := resp.Command("PING")
	if v.node.WaitCountsOwnWrites() {
		e.retry.marker = v.firstMarker(p, e.retry.marker, aof)
		v.onDisk = e.retry.marker != byMessage
		request = v.markerRequest(p, e.retry.marker)
	}
	p.sendOwn(request, expectation{request: e, purpose: marks, small: true})
}

// firstMarker skips those that would not do, or that the user has been refused.
func (v *visit) firstMarker(p *private, from marker, aof bool) marker {
	if aof || p.s.topology.IsCluster() {
		from = max(from, byOwnKey)
	}
	last := byOwnKey
	if len(v.writtenKey) > 0 {
		last = byKeySuffix
	}
	for a := p.conn.User(); a != nil && from < last && a.RefusedMarkers&(1<<from) != 0; {
		from++
	}
	return from
}

func (v *visit) markerRequest(p *private, kind marker) []byte {
	s := p.s
	name, tag := fmt.Sprintf("nearside:wait:%016x", s.hub.env.Host.Random()), ""
	if t := s.topology; t.IsCluster() {
		tag = hashslot.Tag(func(slot int) bool { return t.Owner(slot) == v.node || !t.Has(v.node) })
	}
	switch kind {
	case byMessage:
		return resp.Command("PUBLISH", name, "")
	case byKeySuffix:
		name = string(v.writtenKey) + ":" + name + tag // the key's own hash tag, if it has one, is on this node too
	case byKeyPrefix:
		name += tag + ":" + string(v.writtenKey)
	default:
		name += tag
	}
	return resp.Command("SET", name, "", "PX", "1")
}

// marked takes a marker's reply. On a replica there is nothing to cover, and Redis has
// its own error for WAIT.
func (v *visit) marked(p *private, e *request, reply resp.Reply) {
	if !reply.IsError() || reply.HasCode("READONLY") {
		return
	}
	e.retry.unmarked = bytes.Clone(reply)
	v.covering = nil
	if a := p.conn.User(); a != nil && reply.HasCode("NOPERM") && e.retry.marker < byKeySuffix {
		a.RefusedMarkers |= 1 << e.retry.marker // the others depend on the client's key
	}
}

// takeMarkerRefusal reports whether a WAIT has to be sent again, behind the next kind of marker.
// After the last, its reply becomes an error.
func (v *visit) takeMarkerRefusal(e *request) (again bool) {
	refusal := e.retry.unmarked
	e.retry.unmarked = nil
	if refusal == nil || !e.isWait() {
		return false
	}
	e.retry.marker++
	if e.retry.marker < byKeySuffix || (e.retry.marker < markers && len(v.writtenKey) > 0) {
		return true
	}
	v.unmarkable = true
	e.reply = resp.AppendError(e.reply[:0], "ERR nearside: the earlier writes cannot be waited for, because Redis refused "+
		"the marker, a key with nearside:wait: in its name: "+string(refusal.Text()))
	return false
}

// noteKey remembers a key that Redis has let the client write, for a marker's name.
func (e *request) noteKey(v *visit) {
	spec, args := e.spec, e.args
	if e.tx != nil {
		for _, c := range e.tx.commands {
			if c.spec.ChangesData() {
				spec = c.spec
				args = c.args
			}
		}
	}
	if spec.Role == command.Exec || !spec.ChangesData() {
		return
	}
	reader := &e.s.reader
	reader.scratchKeys = spec.AppendKeys(reader.scratchKeys[:0], args)
	if len(reader.scratchKeys) > 0 {
		key := reader.scratchKeys[0]
		v.writtenKey = append(v.writtenKey[:0], key[:min(len(key), maxMarkerKey)]...)
	}
	clear(reader.scratchKeys)
}
