package proxy

import (
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// A hash field's TTL does not show in PTTL, and the field leaves replies before
// any invalidation. A read that names its fields asks HPTTL for them in its fill.
// A read of the whole hash asks HKEYS in its fill, and is stored only when HPTTL
// for those has come back with no invalidation in between.

// fieldProbe is the extra request in a hash's fill.
type fieldProbe struct {
	asked    bool
	reply    resp.Reply
	deadline time.Duration // of the field that expires first; 0 if none does
}

// watch counts the invalidations of a key for which replies are held back.
type watch struct{ fetches, changes int }

func (f *fetch) addFieldProbe() {
	switch args := f.read.Args; f.read.kind {
	case command.HashFields:
		f.prefix = appendHPTTL(f.prefix, args[1], len(args)-2)
		for _, field := range args[2:] {
			f.prefix = resp.AppendBulk(f.prefix, field)
		}
	case command.WholeHash:
		f.prefix = resp.AppendCommand(f.prefix, []byte("HKEYS"), args[1])
	default:
		return
	}
	f.fields.asked = true
}

// appendHPTTL appends all of the request but the names of its fields.
func appendHPTTL(dst, key []byte, fields int) []byte {
	dst = resp.AppendBulk(resp.AppendBulk(resp.AppendHeader(dst, resp.Array, 4+fields), "HPTTL"), key)
	return resp.AppendBulk(resp.AppendBulk(dst, "FIELDS"), strconv.Itoa(fields))
}

func (f *fetch) applyFieldTTLs() (heldBack bool) {
	reply := f.fields.reply
	switch {
	case reply.IsError():
		f.refuse(status.ReasonError)
	case len(reply) > maxLineRequest:
		f.refuse(status.ReasonTooLarge)
	case f.read.kind == command.WholeHash && reply.Len() > 0:
		return f.askFieldTTLs(reply)
	case showsMissingField(f.reply, reply):
		f.refuse(status.ReasonChanged)
	default:
		f.fields.limit(reply, f.sent)
		f.store()
	}
	return false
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

func (f *fetch) askFieldTTLs(names resp.Reply) bool {
	m, key, sent := f.mirror, f.read.keys[0], clock.Now()
	w := m.watched[key.Hash]
	if w == nil {
		w = new(watch)
		m.watched[key.Hash] = w
	}
	w.fetches++
	changes := w.changes
	request := append(appendHPTTL(nil, key.Name, names.Len()), names.Body()...)
	return m.line.Go(request, 1, func(replies []resp.Reply, err error) {
		defer f.finish()
		if w.fetches--; w.fetches == 0 {
			delete(m.watched, key.Hash)
		}
		switch _, storable := f.storable(); {
		case err != nil || replies[0].IsError():
			f.refuse(status.ReasonError)
		case !storable || w.changes != changes || !f.fields.limit(replies[0], sent):
			f.refuse(status.ReasonChanged)
		default:
			f.store()
		}
	})
}
