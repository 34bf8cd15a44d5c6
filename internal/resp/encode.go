// Package resp is the Redis wire protocol, RESP2 and RESP3. Its parsers work on
// a caller's buffer without copying, resume where they stopped when more bytes
// arrive, and take time linear in their input however it is cut up. Reading and
// writing sockets is left to the caller.
package resp

import (
	"strconv"
	"strings"
)

// The first byte of each kind of frame.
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
	return append(append(AppendHeader(dst, Bulk, len(s)), s...), '\r', '\n')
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
// "ERR no such key".
func AppendError(dst []byte, text string) []byte {
	return append(append(append(dst, Error), oneLine.Replace(text)...), '\r', '\n')
}
