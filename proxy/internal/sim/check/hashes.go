package check

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// fieldWindow is the time in which Redis may have read a hash. A field that had expired
// at its start must be missing, and one that expires within it may be.
type fieldWindow struct{ from, to time.Duration }

// fits reports whether a field may appear with a text, which is nil if it is missing.
func (w fieldWindow) fits(f model.Field, text resp.Reply) bool {
	if text == nil {
		return f.ExpiredBy(w.to)
	}
	return !f.ExpiredBy(w.from) && string(text.Text()) == f.Text
}

// saysOfHash reports whether Redis gives this reply to HGET or HGETALL for a hash.
func (g *reading) saysOfHash(x *sight, v *model.Value, w fieldWindow) bool {
	if x.kind == hgetall {
		return g.listsFields(x.reply, v, w)
	}
	missing := string(x.reply) == g.session.null("$-1\r\n")
	i := v.FieldIndex(x.field)
	switch {
	case i < 0:
		return missing
	case missing:
		return w.fits(v.Fields[i], nil)
	}
	return x.reply[0] == resp.Bulk && w.fits(v.Fields[i], x.reply)
}

func (g *reading) listsFields(reply resp.Reply, v *model.Value, w fieldWindow) bool {
	var shape byte = resp.Array
	if g.session.resp3 {
		shape = resp.Map
	}
	if reply[0] != shape {
		return false
	}
	rest := slices.Collect(reply.Elements())
	for _, f := range v.Fields { // the model lists them in this order
		var text resp.Reply
		if len(rest) >= 2 && string(rest[0].Text()) == f.Name {
			text = rest[1]
			rest = rest[2:]
		}
		if !w.fits(f, text) {
			return false
		}
	}
	return len(rest) == 0
}
