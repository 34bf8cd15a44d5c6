// Package resp is the Redis wire protocol, RESP2 and RESP3. A [Parser] splits a client's bytes into
// requests, a [Scanner] splits a server's into frames, and a [Reply] takes one frame apart. The
// Append functions encode.
//
// The parsers work on the caller's buffer without copying, resume where they stopped when more bytes
// arrive, and take time linear in their input however it is cut up. Reading and writing sockets is
// left to the caller.
package resp

import (
	"strconv"
	"strings"
)

// The first byte of each kind of element.
const (
	Status    = '+'
	Error     = '-'
	Integer   = ':'
	Bulk      = '$'
	Array     = '*'
	Null      = '_'
	Double    = ','
	Boolean   = '#'
	BigNumber = '('
	BlobError = '!'
	Verbatim  = '='
	Map       = '%'
	Set       = '~'
	Attribute = '|'
	Push      = '>'
)

// OK is Redis's usual reply to a command with nothing to say.
const OK = "+OK\r\n"

// AppendHeader appends a line of one kind byte and a number.
func AppendHeader(dst []byte, kind byte, n int) []byte {
	return append(strconv.AppendInt(append(dst, kind), int64(n), 10), '\r', '\n')
}

// AppendInt appends an integer reply.
func AppendInt(dst []byte, n int64) []byte { return AppendHeader(dst, Integer, int(n)) }

// AppendBulk appends a bulk string.
func AppendBulk[T string | []byte](dst []byte, s T) []byte {
	dst = AppendHeader(dst, Bulk, len(s))
	dst = append(dst, s...)
	return append(dst, '\r', '\n')
}

// verbatimFormat starts a verbatim string that is plain text.
const verbatimFormat = "txt:"

// VerbatimText returns a RESP3 string that redis-cli prints as it is.
func VerbatimText(text []byte) Reply {
	reply := AppendBulk(nil, append([]byte(verbatimFormat), text...))
	reply[0] = Verbatim
	return reply
}

// AppendCommand appends a request, which is an array of bulk strings.
func AppendCommand[T string | []byte](dst []byte, args ...T) []byte {
	dst = AppendHeader(dst, Array, len(args))
	for _, arg := range args {
		dst = AppendBulk(dst, arg)
	}
	return dst
}

// Command returns a new request.
func Command(args ...string) []byte { return AppendCommand(nil, args...) }

var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

// AppendError appends an error reply. The text starts with its code, as in
// "ERR no such key". Line breaks in it become spaces.
func AppendError(dst []byte, text string) []byte {
	dst = append(dst, Error)
	dst = append(dst, oneLine.Replace(text)...)
	return append(dst, '\r', '\n')
}
