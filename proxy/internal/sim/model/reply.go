package model

import (
	"strconv"

	"github.com/nearside/nearside/internal/resp"
)

// The errors that several commands give.
const (
	wrongType  = "WRONGTYPE Operation against a key holding the wrong kind of value"
	notInteger = "ERR value is not an integer or out of range"
	badSyntax  = "ERR syntax error"
	readOnly   = "READONLY You can't write against a read only replica."
	noSuchDB   = "ERR DB index is out of range"
)

func (c *client) raw(bytes string) { c.server.out = append(c.server.out, bytes...) }
func (c *client) ok()              { c.raw(resp.OK) }
func (c *client) fail(text string) { c.server.out = resp.AppendError(c.server.out, text) }
func (c *client) integer(n int64)  { c.server.out = resp.AppendInt(c.server.out, n) }
func (c *client) bulk(text []byte) { c.server.out = resp.AppendBulk(c.server.out, text) }
func (c *client) null()            { c.raw(c.either("$-1\r\n", "_\r\n")) }
func (c *client) nullArray()       { c.raw(c.either("*-1\r\n", "_\r\n")) }

func (c *client) texts(texts ...string) {
	for _, text := range texts {
		c.server.out = resp.AppendBulk(c.server.out, text)
	}
}

func (c *client) verbatim(text string) {
	text = c.either("", "txt:") + text
	c.raw(c.either("$", "=") + strconv.Itoa(len(text)) + "\r\n" + text + "\r\n")
}

// header starts an aggregate of n elements, or a map of n pairs.
func (c *client) header(kind byte, n int) {
	if !c.resp3 {
		if kind == resp.Map {
			n *= 2
		}
		kind = resp.Array
	}
	c.server.out = resp.AppendHeader(c.server.out, kind, n)
}

func (c *client) either(resp2, resp3 string) string {
	if c.resp3 {
		return resp3
	}
	return resp2
}
