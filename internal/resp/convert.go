package resp

// Shape holds the rules, beyond conversion by type, by which a command's RESP3
// reply becomes its RESP2 reply.
type Shape uint8

// ByType is conversion by type alone.
const ByType Shape = 0

// The rules, which may be combined.
const (
	// NullArray writes a null that is the reply, or one of the reply's own
	// elements, as a null array.
	NullArray Shape = 1 << iota
	// FlatPairs writes an array of pairs as one flat array.
	FlatPairs
)

// SameInRESP2 reports whether a reply needs no conversion for a reason that its
// first byte shows.
func SameInRESP2(reply []byte) bool {
	kind := reply[0]
	return kind == Bulk || kind == Status || kind == Integer || kind == Error
}

// AppendRESP2 appends a RESP3 reply as Redis would have sent it in RESP2.
func AppendRESP2(dst, reply []byte, shape Shape) []byte {
	if SameInRESP2(reply) {
		return append(dst, reply...)
	}
	r := Reply(reply)
	t := r.token()
	switch {
	case shape&NullArray != 0 && t.null:
		return append(dst, "*-1\r\n"...)
	case shape&FlatPairs != 0 && t.kind == Array && t.children > 0 && r[t.size] == Array:
		dst = AppendHeader(dst, Array, 2*t.children)
		for pair := range r.Elements() {
			dst = appendByType(dst, pair.Body())
		}
	case shape&NullArray != 0 && t.kind == Array:
		dst = AppendHeader(dst, Array, t.children)
		for element := range r.Elements() {
			if element.IsNull() {
				element = Reply("*-1\r\n")
			}
			dst = appendByType(dst, element)
		}
	default:
		dst = appendByType(dst, r)
	}
	return dst
}

// appendByType converts a run of elements. Each header is rewritten on its own,
// so nesting needs no recursion.
func appendByType(dst []byte, run Reply) []byte {
	for len(run) > 0 {
		t := run.token()
		switch t.kind {
		case Null:
			dst = append(dst, "$-1\r\n"...)
		case Double, BigNumber, Verbatim:
			dst = AppendBulk(dst, t.text)
		case Boolean:
			if string(t.text) == "t" {
				dst = AppendInt(dst, 1)
			} else {
				dst = AppendInt(dst, 0)
			}
		case BlobError:
			dst = AppendError(dst, string(t.text))
		case Map, Set:
			dst = AppendHeader(dst, Array, t.children)
		default:
			dst = append(dst, run[:t.size]...)
		}
		run = run[t.size:]
	}
	return dst
}
