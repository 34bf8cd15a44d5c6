package resp

import "bytes"

// A header is the line with which an element starts: one byte for its kind, and then its text, its
// length or the number of its children. Requests and replies both consist of such elements.

// shortHeader is the quick way to read the header at buf[at:], if it is complete and has a positive
// number of up to nine digits. It returns that number, and the offset after the header. For any other
// header end is 0, and the caller must take the slow way.
func shortHeader(buf []byte, at int) (n, end int) {
	for i := at + 1; i+1 < len(buf) && i <= at+10; i++ {
		digit := buf[i] - '0'
		if digit > 9 {
			if n > 0 && buf[i] == '\r' && buf[i+1] == '\n' && buf[at] != '\r' {
				return n, i + 2
			}
			break
		}
		n = n*10 + int(digit)
		if n == 0 {
			break // it is zero, or has a leading zero
		}
	}
	return 0, 0
}

// tinyHeader is shortHeader for a number of one or two digits at the start of buf, with no loop. It does
// not look at the header's kind.
func tinyHeader(buf []byte) (n, end int) {
	switch {
	case len(buf) < len("$12\r\n") || buf[1]-'1' > 8:
		return 0, 0
	case string(buf[2:4]) == "\r\n":
		return int(buf[1] - '0'), 4
	case string(buf[3:5]) == "\r\n" && buf[2]-'0' <= 9:
		return int(buf[1]-'0')*10 + int(buf[2]-'0'), 5
	}
	return 0, 0
}

// lineEnd returns the offset after the first newline in buf[from:], or 0 if there is none.
func lineEnd(buf []byte, from int) int {
	if i := bytes.IndexByte(buf[from:], '\n'); i >= 0 {
		return from + i + 1
	}
	return 0
}

// ParseInt reads a number as strictly as Redis does: with no plus sign, no spaces and no leading zeros.
func ParseInt(text []byte) (int64, bool) {
	const maxDigits = 19 // so many always fit in a uint64
	digits, negative := bytes.CutPrefix(text, []byte{'-'})
	if len(digits) == 0 || len(digits) > maxDigits {
		return 0, false
	}
	if digits[0] == '0' && len(text) > 1 {
		return 0, false // a leading zero, or minus zero
	}
	var n uint64
	for _, c := range digits {
		if c-'0' > 9 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return int64(-n), n <= 1<<63
	}
	return int64(n), n < 1<<63
}

// hasLength reports whether the header of this kind of element holds a number of bytes or children.
func hasLength(kind byte) bool { return isBlob(kind) || isAggregate(kind) }

// isBlob reports whether this kind of element has its bytes after its header.
func isBlob(kind byte) bool { return kind == Bulk || kind == Verbatim || kind == BlobError }

// isAggregate reports whether this kind of element has other elements as its children.
func isAggregate(kind byte) bool {
	switch kind {
	case Array, Map, Set, Push, Attribute:
		return true
	}
	return false
}
