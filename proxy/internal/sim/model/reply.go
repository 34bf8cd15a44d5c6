package model

// The methods here append to the running command's reply, in its client's protocol.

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
	// execRefused is followed by the error that EXEC itself would have got.
	execRefused = "EXECABORT Transaction discarded because of: "
)

func (c *client) replyRaw(bytes string)  { c.server.out = append(c.server.out, bytes...) }
func (c *client) replyOK()               { c.replyRaw(resp.OK) }
func (c *client) replyError(text string) { c.server.out = resp.AppendError(c.server.out, text) }
func (c *client) replyInt(n int64)       { c.server.out = resp.AppendInt(c.server.out, n) }
func (c *client) replyBulk(text []byte)  { c.server.out = resp.AppendBulk(c.server.out, text) }
func (c *client) replyNull()             { c.replyRaw(c.byProtocol("$-1\r\n", "_\r\n")) }
func (c *client) replyNullArray()        { c.replyRaw(c.byProtocol("*-1\r\n", "_\r\n")) }

func (c *client) replyStrings(texts ...string) {
	for _, text := range texts {
		c.server.out = resp.AppendBulk(c.server.out, text)
	}
}

func (c *client) replyVerbatim(text string) {
	text = c.byProtocol("", "txt:") + text
	c.replyRaw(c.byProtocol("$", "=") + strconv.Itoa(len(text)) + "\r\n" + text + "\r\n")
}

// replyHeader starts an aggregate of n elements, or a map of n pairs.
func (c *client) replyHeader(kind byte, n int) {
	if !c.resp3 {
		if kind == resp.Map {
			n *= 2
		}
		kind = resp.Array
	}
	c.server.out = resp.AppendHeader(c.server.out, kind, n)
}

// byProtocol returns the text for the client's protocol.
func (c *client) byProtocol(resp2, resp3 string) string {
	if c.resp3 {
		return resp3
	}
	return resp2
}
