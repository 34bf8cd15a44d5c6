package coherence

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
)

// A hash field's TTL does not show in PTTL, and the field leaves replies before
// any invalidation. A read that names its fields asks HPTTL for them in its fill.
// A read of the whole hash asks HKEYS in its fill, and is stored only when HPTTL
// for those has come back with no invalidation in between.

// maxFieldNames bounds the second request of a whole hash's fill.
const maxFieldNames = 512 << 10

// fieldProbe is the extra request in a hash's fill.
type fieldProbe struct {
	asked    bool
	reply    resp.Reply
	deadline time.Duration // of the field that expires first; 0 if none does

	sent    time.Duration // of the second request
	changes int           // the key's, by then
}

// change counts the invalidations of a key for which replies are kept back.
type change struct{ fills, count int }

// Joinable reports whether a fill for the same read will probably have been stored when
// a barrier sent now returns. A whole hash's will not, until its second request is out.
func (m *Partition) Joinable(r *Read) bool {
	switch {
	case !m.Filling(r):
		return false
	case slices.ContainsFunc(r.Keys, func(key localcache.Key) bool { return m.store.Reuse.WasAbsent(key.Hash) }):
		return false
	case m.Server.FieldTTLs && r.kind == command.WholeHash:
		return m.awaited[r.Keys[0].Hash] != nil
	}
	return true
}

func (f *Fill) addFieldProbe() {
	args := f.Read.Args
	if f.fields.asked = true; f.Read.kind == command.WholeHash {
		f.Prefix = resp.AppendCommand(f.Prefix, []byte("HKEYS"), args[1])
		return
	}
	f.Prefix = appendHPTTL(f.Prefix, args[1], len(args)-2)
	for _, field := range args[2:] {
		f.Prefix = resp.AppendBulk(f.Prefix, field)
	}
}

// appendHPTTL appends all of the request but the names of its fields.
func appendHPTTL(dst, key []byte, fields int) []byte {
	dst = resp.AppendBulk(resp.AppendBulk(resp.AppendHeader(dst, resp.Array, 4+fields), "HPTTL"), key)
	return resp.AppendBulk(resp.AppendBulk(dst, "FIELDS"), strconv.Itoa(fields))
}

func (f *Fill) applyFieldTTLs(now time.Duration) (request []byte) {
	switch reply := f.fields.reply; {
	case reply.IsError():
		f.refuse(status.ReasonError)
	case len(reply) > maxFieldNames:
		f.refuse(status.ReasonTooLarge)
	case f.Read.kind == command.WholeHash && reply.Len() > 0:
		return f.askFieldTTLs(reply, now)
	case showsMissingField(f.Reply, reply):
		f.refuse(status.ReasonChanged)
	default:
		// safeguard: field-ttl
		f.fields.limit(reply, f.sent)
		f.store(now)
	}
	return nil
}

// showsMissingField reports whether a reply for named fields has one that HPTTL
// says does not exist. The two disagree in a field's last millisecond.
func showsMissingField(reply, ttls resp.Reply) bool {
	values := []resp.Reply{reply}
	if reply[0] == resp.Array {
		values = slices.Collect(reply.Elements())
	}
	i := 0
	for ttl := range ttls.Elements() {
		if millis, _ := ttl.Int(); millis == -2 && !values[i].IsNull() && string(values[i]) != ":0\r\n" {
			return true
		}
		i++
	}
	return false
}

// limit lowers the deadline to HPTTL's, and reports whether every field exists.
func (p *fieldProbe) limit(ttls resp.Reply, sent time.Duration) (allExist bool) {
	allExist = true
	for ttl := range ttls.Elements() {
		millis, _ := ttl.Int()
		if millis >= 0 && (p.deadline == 0 || after(sent, millis) < p.deadline) {
			p.deadline = after(sent, millis)
		}
		allExist = allExist && millis != -2
	}
	return allExist
}

func (f *Fill) askFieldTTLs(names resp.Reply, now time.Duration) (request []byte) {
	m, key := f.mirror, f.Read.Keys[0]
	if m.awaited[key.Hash] == nil {
		m.awaited[key.Hash] = new(change)
	}
	c := m.awaited[key.Hash]
	c.fills++
	f.Reply, f.fields.sent, f.fields.changes = bytes.Clone(f.Reply), now, c.count
	return append(appendHPTTL(nil, key.Name, names.Len()), names.Body()...)
}

// Resume takes the reply to the request that Store returned, or nil if its line closed.
func (f *Fill) Resume(ttls resp.Reply, now time.Duration) {
	m, hash := f.mirror, f.Read.Keys[0].Hash
	c := m.awaited[hash]
	if c.fills--; c.fills == 0 {
		delete(m.awaited, hash)
	}
	switch _, storable := f.storable(); {
	case ttls == nil || ttls.IsError():
		f.refuse(status.ReasonError)
	case !storable || c.count != f.fields.changes:
		f.refuse(status.ReasonChanged)
	default:
		f.storeWhole(ttls, now)
	}
}

func (f *Fill) storeWhole(ttls resp.Reply, now time.Duration) {
	// safeguard: hash-ttl
	allExist := f.fields.limit(ttls, f.fields.sent)
	if allExist {
		f.store(now)
	} else {
		f.refuse(status.ReasonChanged)
	}
}
