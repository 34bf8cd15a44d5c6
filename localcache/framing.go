package localcache

import "bytes"

// A storedReply is a reply as an entry's record holds it. Most replies are RESP
// bulk strings, whose framing follows from their length and so is left out. Any
// other bytes are kept as they are.
type storedReply struct {
	data     []byte
	unframed bool
}

const longestBulkHeader = len("$9999\r\n") // a record's reply is shorter than splitSize

// store leaves out a reply's framing, if appendTo would give back exactly those bytes.
func store(reply []byte) storedReply {
	start := bytes.IndexByte(reply[:min(len(reply), longestBulkHeader)], '\n') + 1
	end := len(reply) - len("\r\n")
	hasBody := start > 0 && start <= end
	if hasBody && end-start < splitSize && string(reply[end:]) == "\r\n" {
		var header [longestBulkHeader]byte
		if bytes.Equal(reply[:start], appendBulkHeader(header[:0], uint(end-start))) {
			return storedReply{data: reply[start:end], unframed: true}
		}
	}
	return storedReply{data: reply}
}

// appendTo gives back the very bytes that were stored.
func (r storedReply) appendTo(dst []byte) []byte {
	if !r.unframed {
		return append(dst, r.data...)
	}
	return append(append(appendBulkHeader(dst, uint(len(r.data))), r.data...), '\r', '\n')
}

// appendBulkHeader takes a length below 10,000. It is on the path of most hits,
// where strconv would cost as much as copying the reply.
func appendBulkHeader(dst []byte, n uint) []byte {
	digit := func(n uint) byte { return '0' + byte(n%10) }
	switch {
	case n < 10:
		return append(dst, '$', digit(n), '\r', '\n')
	case n < 100:
		return append(dst, '$', digit(n/10), digit(n), '\r', '\n')
	case n < 1000:
		return append(dst, '$', digit(n/100), digit(n/10), digit(n), '\r', '\n')
	default:
		return append(dst, '$', digit(n/1000), digit(n/100), digit(n/10), digit(n), '\r', '\n')
	}
}
