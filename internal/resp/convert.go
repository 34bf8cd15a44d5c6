package resp

// Shared connections speak RESP3, and the cache keeps RESP3. A client that speaks RESP2 gets each
// reply converted. Mostly the type of an element decides what it becomes: a map becomes an array, a
// double a string, and so on. Some commands' replies differ in more than that.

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

// RESP2's two nulls.
const (
	nullBulk  = "$-1\r\n"
	nullArray = "*-1\r\n"
)

// SameInRESP2 reports whether a reply's first byte alone shows that it needs no conversion.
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
	h := r.head()
	isArray := h.kind == Array
	switch {
	case shape&NullArray != 0 && h.null:
		return append(dst, nullArray...)
	case shape&FlatPairs != 0 && isArray && h.children > 0 && r[h.size] == Array:
		dst = AppendHeader(dst, Array, 2*h.children)
		for pair := range r.Elements() {
			dst = appendByType(dst, pair.Body())
		}
	case shape&NullArray != 0 && isArray:
		dst = AppendHeader(dst, Array, h.children)
		for element := range r.Elements() {
			if element.IsNull() {
				element = Reply(nullArray)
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
		h := run.head()
		switch h.kind {
		case Null:
			dst = append(dst, nullBulk...)
		case Double, BigNumber, Verbatim:
			dst = AppendBulk(dst, h.text)
		case Boolean:
			if string(h.text) == "t" {
				dst = AppendInt(dst, 1)
			} else {
				dst = AppendInt(dst, 0)
			}
		case BlobError:
			dst = AppendError(dst, string(h.text))
		case Map, Set:
			dst = AppendHeader(dst, Array, h.children)
		default:
			dst = append(dst, run[:h.size]...)
		}
		run = run[h.size:]
	}
	return dst
}
