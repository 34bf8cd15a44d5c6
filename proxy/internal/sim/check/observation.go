package check

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// ttlSlack is how much too low a cached TTL may be.
const ttlSlack = 10 * time.Millisecond

// protocol is the version of RESP that a session speaks.
type protocol uint8

const (
	resp2 protocol = iota
	resp3
)

// resp3Null is RESP3's only null. RESP2 has one for strings and one for arrays.
const resp3Null = "_\r\n"

func (p protocol) nullString() string {
	if p == resp3 {
		return resp3Null
	}
	return "$-1\r\n"
}

func (p protocol) nullArray() string {
	if p == resp3 {
		return resp3Null
	}
	return "*-1\r\n"
}

// observation is what the reply to a read says of one key.
type observation struct {
	key      *history
	kind     kind
	field    []byte     // that an HGET asked for
	reply    resp.Reply // for MGET, this key's element
	protocol protocol
	received time.Duration
	spared   *request // the request that was answered under ttl-slack, or nil for a read
}

// fitsVersion reports whether Redis can have given the reply from version i of the key, at some time between
// sent and when it was received. With a sent of 0, no TTL has run out too early for it.
func (o *observation) fitsVersion(i int, sent time.Duration) bool {
	v := &o.key.versions[i]
	if v.insideTimedFill {
		sent = min(sent, v.at)
	}
	if o.spared != nil {
		return o.fitsSpared(&v.Value, sent)
	}
	if o.kind == hget || o.kind == hgetall { // the workload gives a hash no TTL of its own
		return o.fitsHash(&v.Value, timeWindow{from: sent, to: o.key.heldUntil(i, o.received)})
	}
	aliveWhenSent := v.Expires == 0 || sent < v.Expires
	if aliveWhenSent && o.fitsValue(&v.Value, sent) {
		return true
	}
	return o.key.mayHaveExpired(i, o.received) && o.fitsValue(&model.Value{}, sent)
}

// firstFit returns the index of the first version, from an index on, for which fitsVersion holds, or -1.
func (o *observation) firstFit(from int, sent time.Duration) int {
	for i := from; i < len(o.key.versions); i++ {
		if o.fitsVersion(i, sent) {
			return i
		}
	}
	return -1
}

// fitsValue reports whether Redis gives the reply for a value that has not expired.
func (o *observation) fitsValue(v *model.Value, sent time.Duration) bool {
	switch {
	case o.kind == get && len(v.Items) > 0, o.kind == llen && v.Text != nil:
		return o.reply.HasCode("WRONGTYPE")
	case o.kind == get, o.kind == mget:
		return o.fitsString(v.Text)
	}
	n, isInt := o.reply.Int()
	switch {
	case !isInt:
		return false
	case o.kind == llen:
		return n == int64(len(v.Items))
	case o.kind == exists && v.Exists():
		return n == 1
	case o.kind == exists:
		return n == 0
	}
	return o.fitsTTL(n, v, sent)
}

// fitsString takes nil for a key that holds no string.
func (o *observation) fitsString(text []byte) bool {
	if text == nil {
		return string(o.reply) == o.protocol.nullString()
	}
	return o.reply[0] == resp.Bulk && bytes.Equal(o.reply.Text(), text)
}

// fitsTTL reports whether Redis answers n to TTL or PTTL.
func (o *observation) fitsTTL(n int64, v *model.Value, sent time.Duration) bool {
	switch {
	case !v.Exists():
		return n == -2
	case v.Expires == 0:
		return n == -1
	}
	least := max(v.TTL(o.received+ttlSlack), 0)
	most := v.TTL(sent)
	if o.kind == ttl {
		return nearestSecond(least) <= n && n <= nearestSecond(most)
	}
	return least <= n && n <= most
}

func nearestSecond(millis int64) int64 { return (millis + 500) / 1000 }

// fitsHash reports whether Redis gives the reply to HGET or HGETALL, at some time in a window.
func (o *observation) fitsHash(v *model.Value, window timeWindow) bool {
	if o.kind == hgetall {
		return o.fitsAllFields(v.Fields, window)
	}
	missing := string(o.reply) == o.protocol.nullString()
	i := v.FieldIndex(o.field)
	switch {
	case i < 0:
		return missing
	case missing:
		return window.mayOmit(v.Fields[i])
	}
	return o.reply[0] == resp.Bulk && window.mayShow(v.Fields[i], o.reply)
}

// fitsAllFields expects the fields in the order in which the model keeps and lists them.
func (o *observation) fitsAllFields(fields []model.Field, window timeWindow) bool {
	var shape byte = resp.Array
	if o.protocol == resp3 {
		shape = resp.Map
	}
	if o.reply[0] != shape {
		return false
	}
	rest := slices.Collect(o.reply.Elements()) // names and values in turn
	for _, field := range fields {
		listed := len(rest) >= 2 && string(rest[0].Text()) == field.Name
		switch {
		case listed && window.mayShow(field, rest[1]):
			rest = rest[2:]
		case listed, !window.mayOmit(field):
			return false
		}
	}
	return len(rest) == 0
}

// timeWindow is the time in which Redis may have read a hash. A field that had expired at its start must be
// missing, and one that expires within it may be.
type timeWindow struct{ from, to time.Duration }

func (w timeWindow) mayOmit(field model.Field) bool { return field.ExpiredBy(w.to) }

func (w timeWindow) mayShow(field model.Field, value resp.Reply) bool {
	return !field.ExpiredBy(w.from) && string(value.Text()) == field.Text
}
