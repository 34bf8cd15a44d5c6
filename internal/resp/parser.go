package resp

import (
	"bytes"
	"math"
)

// Redis's limits on any request, in bytes.
const (
	maxLine = 64 << 10 // of a header, or of an inline request
	maxBulk = 512 << 20
)

// ProtocolError is a malformed request. Its text is the one that Redis would give, and the connection
// cannot go on after it.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// Parser splits a client's bytes into requests. It accepts and refuses just what Redis does. The zero
// Parser is ready, and has no limit beyond Redis's.
type Parser struct {
	Request // the latest complete request

	MaxSize         int64 // of a whole request, in bytes; 0 is no limit
	Unauthenticated bool  // the limits that Redis applies before AUTH are in force

	// Its progress through an incomplete request. Offsets count from the request's first byte.
	next      int  // the offset of the header to read next; 0 is the request's own
	remaining int  // how many arguments there are from there on
	searched  int  // that header does not end before this offset
	need      int  // see Need
	irregular bool // a line ends in other bytes than CR and LF, which Redis lets pass
}

// Restart forgets any incomplete request, and sets MaxSize.
func (p *Parser) Restart(maxSize int64) {
	p.MaxSize = maxSize
	p.next = 0
	p.searched = 0
	p.need = 0
	p.irregular = false
}

// Need returns how long the incomplete request is known to be at least.
func (p *Parser) Need() int { return p.need }

// Next parses the request at the start of buf into p.Request, and returns its length. It returns 0 if
// the request is incomplete. The next call must then see the same bytes, with more after them.
func (p *Parser) Next(buf []byte) (int, error) {
	if len(buf) == 0 {
		return 0, nil
	}
	if buf[0] != Array {
		return p.inline(buf)
	}
	resumed := p.next > 0
	if !resumed && !p.Unauthenticated {
		n := p.NextPlain(buf)
		if n > 0 {
			return n, nil
		}
	}
	n, err := p.array(buf)
	if n > 0 && resumed {
		// The buffer may have moved since the first part came, so a second pass finds the arguments.
		n, err = p.array(buf)
	}
	if n == 0 {
		return 0, err
	}
	p.Raw = buf[:n]
	if p.irregular {
		p.Raw = AppendCommand(nil, p.Args...)
		p.irregular = false
	}
	return n, nil
}

// NextPlain is the quick way to parse the usual request: an array that is whole, well formed and within
// the limits, and has some arguments but no empty one. For any other it returns 0, and Next has to be asked.
// The parser must be between two requests, and not Unauthenticated.
func (p *Parser) NextPlain(buf []byte) int {
	count, at := tinyHeader(buf)
	if at == 0 {
		count, at = shortHeader(buf, 0)
	}
	if at == 0 || buf[0] != Array {
		return 0
	}
	args := p.Args[:0]
	for range count {
		rest := buf[at:]
		size, start := tinyHeader(rest)
		if start == 0 {
			size, start = shortHeader(rest, 0)
		}
		end := start + size
		if start == 0 || rest[0] != Bulk || end+len("\r\n") > len(rest) || string(rest[end:end+2]) != "\r\n" {
			return 0
		}
		args = append(args, rest[start:end])
		at += end + len("\r\n")
	}
	if at > maxBulk || (p.MaxSize > 0 && int64(at) > p.MaxSize) {
		return 0
	}
	p.Args = args
	p.Raw = buf[:at]
	p.searched = 0
	return at
}

// array parses a request that is an array of bulk strings, from where it last stopped. It returns as
// Next does. It lists the arguments only in a pass that starts at the request's first byte.
func (p *Parser) array(buf []byte) (int, error) {
	at := p.next
	remaining := p.remaining
	fromStart := at == 0
	if fromStart {
		count, end, ok := p.header(buf, 0)
		switch {
		case end == 0 && len(buf) > maxLine:
			return 0, ProtocolError("too big mbulk count string")
		case end == 0:
			return 0, nil
		case !ok || count > math.MaxInt32:
			return 0, ProtocolError("invalid multibulk length")
		case p.Unauthenticated && count > maxAnonymousArgs:
			return 0, ProtocolError("unauthenticated multibulk length")
		}
		at = end
		remaining = count
	}
	args := p.Args[:0]
	for ; remaining > 0; remaining-- {
		size, start, ok := p.header(buf, at)
		end := start + size + len("\r\n")
		switch {
		case start == 0 && len(buf)-at > maxLine:
			return 0, ProtocolError("too big bulk count string")
		case start == 0:
			return p.resumeAt(at, remaining)
		case buf[at] != Bulk:
			return 0, ProtocolError("expected '$', got '" + string(buf[at:at+1]) + "'")
		case !ok || size < 0 || size > maxBulk:
			return 0, ProtocolError("invalid bulk length")
		case p.Unauthenticated && size > maxAnonymousBytes:
			return 0, ProtocolError("unauthenticated bulk length")
		case p.MaxSize > 0 && int64(end) > p.MaxSize:
			return 0, ProtocolError("request exceeds Nearside's limits.max-request-size")
		case end > len(buf):
			p.need = end
			return p.resumeAt(at, remaining)
		}
		if buf[end-2] != '\r' || buf[end-1] != '\n' {
			p.irregular = true
		}
		if fromStart {
			args = append(args, buf[start:end-2])
		}
		at = end
	}
	p.Args = args
	p.next = 0
	p.need = 0
	return at, nil
}

// resumeAt records where the next call is to go on, and returns what Next does for an incomplete request.
func (p *Parser) resumeAt(at, remaining int) (int, error) {
	p.next = at
	p.remaining = remaining
	return 0, nil
}

// header reads the header at buf[at:]. It returns its number, the offset after it, and whether the
// number is valid. end is 0 if the header is incomplete.
func (p *Parser) header(buf []byte, at int) (n, end int, ok bool) {
	n, end = shortHeader(buf, at)
	if end > 0 {
		p.searched = 0
		return n, end, true
	}
	// Like Redis, it ends the header at the first CR, and skips the next byte whatever that is.
	from := max(at, p.searched)
	i := bytes.IndexByte(buf[from:], '\r')
	cr := from + i
	if i < 0 || cr+1 == len(buf) {
		p.searched = max(from, len(buf)-1)
		return 0, 0, false
	}
	p.searched = 0
	if buf[cr+1] != '\n' {
		p.irregular = true
	}
	number, ok := ParseInt(buf[min(at+1, cr):cr])
	return int(number), cr + 2, ok
}

// inline parses a request as a person types it: words on one line. It returns as Next does.
func (p *Parser) inline(buf []byte) (int, error) {
	end := lineEnd(buf, p.searched)
	if end == 0 {
		p.searched = len(buf)
		if len(buf) > maxLine {
			return 0, ProtocolError("too big inline request")
		}
		return 0, nil
	}
	p.searched = 0
	line := bytes.TrimSuffix(buf[:end-1], []byte{'\r'})
	var err error
	p.Args, err = appendWords(p.Args[:0], line)
	if err != nil {
		return 0, err
	}
	p.Raw = AppendCommand(nil, p.Args...)
	return end, nil
}
