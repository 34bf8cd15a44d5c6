package resp

import (
	"bytes"
	"errors"
	"math"
)

// ErrMalformed means that the server's bytes are not RESP.
var ErrMalformed = errors.New("malformed reply")

// Scanner finds where each of a server's frames ends. A frame is a whole reply or a whole push.
// It counts the elements that are still to come and keeps no stack, so nesting costs it no memory.
// The zero Scanner is ready.
type Scanner struct {
	// NestedPush says that the latest frame holds a push which its array did not count. Redis 6.2
	// sends those. Reply.WithoutPushes takes them out.
	NestedPush bool

	// Its progress through an incomplete frame. Offsets count from the frame's first byte.
	next      int // the offset of the element to read next
	remaining int // how many elements there are from there on, as far as is known
	searched  int // that element's header does not end before this offset
	need      int // see Need
}

// Need returns how long the incomplete frame is known to be at least.
func (s *Scanner) Need() int { return s.need }

// Next returns the length of the frame at the start of buf, or 0 if it is incomplete. The next call
// must then see the same bytes, with more after them.
func (s *Scanner) Next(buf []byte) (int, error) {
	at := s.next
	remaining := s.remaining
	if at == 0 {
		remaining = 1
		s.NestedPush = false
	}
	for remaining > 0 {
		n, end := shortHeader(buf, at)
		if end == 0 {
			var err error
			n, end, err = s.slowHeader(buf, at)
			if err != nil {
				return 0, err
			}
			if end == 0 {
				return s.resumeAt(at, remaining)
			}
		}
		s.searched = 0
		switch buf[at] {
		case Status, Error, Integer, Null, Double, Boolean, BigNumber:
			// The header is all of it.
		case Bulk, Verbatim, BlobError:
			if n >= 0 {
				end += n + len("\r\n")
			}
			if end > len(buf) {
				s.need = end
				return s.resumeAt(at, remaining)
			}
		case Array, Set:
			remaining += max(n, 0)
		case Map:
			remaining += 2 * max(n, 0)
		case Attribute:
			remaining += 2*max(n, 0) + 1 // its pairs, and then the element that it describes
		case Push:
			counted, known := isCounted(buf, at, end)
			if !known {
				return s.resumeAt(at, remaining)
			}
			remaining += max(n, 0)
			if !counted {
				remaining++
				s.NestedPush = true
			}
		default:
			return 0, ErrMalformed
		}
		at = end
		remaining--
	}
	s.next = 0
	s.need = 0
	return at, nil
}

// resumeAt records where the next call is to go on, and returns what Next does for an incomplete frame.
func (s *Scanner) resumeAt(at, remaining int) (int, error) {
	s.next = at
	s.remaining = remaining
	return 0, nil
}

// slowHeader reads any header at buf[at:]. It returns its length or count, if it has one, where -1 is
// a null. end is the offset after the header, or 0 if that is incomplete.
func (s *Scanner) slowHeader(buf []byte, at int) (n, end int, err error) {
	const shortest = len("_\r\n")
	end = max(at, s.searched)
	for {
		end = lineEnd(buf, end)
		if end == 0 {
			s.searched = len(buf)
			return 0, 0, nil
		}
		if end-at < shortest {
			return 0, 0, ErrMalformed
		}
		if buf[end-2] == '\r' {
			break
		}
		// A newline alone does not end an error, since some servers leave them in a script's.
		if buf[at] != Error {
			return 0, 0, ErrMalformed
		}
	}
	if !hasLength(buf[at]) {
		return 0, end, nil
	}
	length, ok := ParseInt(buf[at+1 : end-2])
	if !ok || length < -1 || length > math.MaxUint32 {
		return 0, 0, ErrMalformed
	}
	return int(length), end, nil
}

// isCounted reports whether the push whose header is buf[at:body] is one of the elements that were
// expected, and whether enough of it has arrived to tell. A push that is a whole frame is. Inside a
// reply, only the confirmation of a subscription is: it answers a SUBSCRIBE in a transaction.
func isCounted(buf []byte, at, body int) (counted, known bool) {
	if at == 0 {
		return true, true
	}
	// Its first child is a bulk string that says what kind of push it is.
	headerEnd := lineEnd(buf, body)
	if headerEnd == 0 {
		return false, false
	}
	if buf[body] != Bulk {
		return false, true
	}
	wordEnd := lineEnd(buf, headerEnd)
	return bytes.HasSuffix(buf[:wordEnd], []byte("subscribe\r\n")), wordEnd != 0
}
