package model

import (
	"slices"

	"github.com/nearside/nearside/internal/resp"
)

type transaction struct {
	inMulti bool
	queued  []byte
	kept    int  // the length of those that were queued before it was refused or spoiled: Redis drops the rest
	refused bool // a command was, while it was being queued
	spoiled bool // a watched key has changed
}

type watch struct {
	client *client
	db     int
	key    string
}

func (c *client) endTransaction() {
	c.transaction = transaction{queued: c.queued[:0]}
	c.dropWatches()
}

func (c *client) enqueue(raw []byte) {
	c.queued = append(c.queued, raw...)
	if !c.refused && !c.spoiled {
		c.kept = len(c.queued)
	}
	c.raw("+QUEUED\r\n")
}

func (c *client) dropWatches() {
	c.spoiled = false
	c.server.watchers = slices.DeleteFunc(c.server.watchers, func(w watch) bool { return w.client == c })
}

func (c *client) multi([][]byte) {
	if c.inMulti {
		c.fail("ERR MULTI calls can not be nested")
		return
	}
	c.inMulti = true
	c.ok()
}

func (c *client) discard([][]byte) {
	if !c.inMulti {
		c.fail("ERR DISCARD without MULTI")
		return
	}
	c.endTransaction()
	c.ok()
}

func (c *client) watch(args [][]byte) {
	if c.inMulti {
		c.fail("ERR WATCH inside MULTI is not allowed")
		return
	}
	for _, key := range args[1:] {
		c.find(key) // so that a key which has already expired spoils nothing
		c.server.watchers = append(c.server.watchers, watch{c, c.db, string(key)})
	}
	c.ok()
}

func (c *client) unwatch([][]byte) {
	c.dropWatches()
	c.ok()
}

func (c *client) exec([][]byte) {
	if !c.inMulti {
		c.fail("ERR EXEC without MULTI")
		return
	}
	for _, w := range c.server.watchers {
		if w.client == c && c.server.hasExpired(c.server.dbs[w.db][w.key]) {
			c.spoiled = true // but the key stays until it is next used
		}
	}
	if c.refused {
		c.fail("EXECABORT Transaction discarded because of previous errors.")
	} else {
		c.runQueued(!c.spoiled)
	}
	c.endTransaction()
}

// runQueued runs the transaction or not, and reports it if it is one that writes.
func (c *client) runQueued(run bool) {
	var parser resp.Parser
	var requests [][][]byte
	for rest := c.queued; len(rest) > 0; {
		n, _ := parser.Next(rest) // it was parsed before
		requests, rest = append(requests, slices.Clone(parser.Args)), rest[n:]
	}
	for _, args := range requests {
		if cmd, _ := lookUp(args); c.server.replica && cmd.is(writes) { // it has become one meanwhile
			c.fail("EXECABORT Transaction discarded because of: " + readOnly)
			return
		}
	}
	if run {
		c.header(resp.Array, len(requests))
	} else {
		c.nullArray()
	}
	acted := false
	for _, args := range requests {
		cmd, _ := lookUp(args)
		if acted = acted || cmd.is(writes|acts); !run {
			continue
		}
		if refusal := c.refusal(cmd, args); refusal != "" {
			c.fail(refusal)
		} else {
			c.call(cmd, args)
		}
	}
	if acted {
		c.report(c.queued)
	}
}
