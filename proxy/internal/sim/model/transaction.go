package model

import (
	"slices"

	"github.com/nearside/nearside/internal/resp"
)

// transaction is a client's state from WATCH or MULTI until EXEC.
type transaction struct {
	inMulti bool
	queued  []byte // the requests, as they came
	// keptLength is how much of queued came before EXEC was sure to fail. Redis drops the rest, so their keys
	// do not count when a Cluster checks the slot of EXEC.
	keptLength  int
	queueFailed bool // a command was refused in place of being queued
	watchBroken bool // a watched key has changed
}

// watch is one key that one client watches.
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
	if !c.queueFailed && !c.watchBroken {
		c.keptLength = len(c.queued)
	}
	c.replyRaw("+QUEUED\r\n")
}

func (c *client) dropWatches() {
	c.watchBroken = false
	c.server.watchers = slices.DeleteFunc(c.server.watchers, func(w watch) bool { return w.client == c })
}

func (c *client) multi([][]byte) {
	if c.inMulti {
		c.replyError("ERR MULTI calls can not be nested")
		return
	}
	c.inMulti = true
	c.replyOK()
}

func (c *client) discard([][]byte) {
	if !c.inMulti {
		c.replyError("ERR DISCARD without MULTI")
		return
	}
	c.endTransaction()
	c.replyOK()
}

func (c *client) watch(args [][]byte) {
	if c.inMulti {
		c.replyError("ERR WATCH inside MULTI is not allowed")
		return
	}
	for _, key := range args[1:] {
		c.useKey(key) // so that a key which has already expired does not break the watch
		c.server.watchers = append(c.server.watchers, watch{c, c.db, string(key)})
	}
	c.replyOK()
}

func (c *client) unwatch([][]byte) {
	c.dropWatches()
	c.replyOK()
}

func (c *client) exec([][]byte) {
	if !c.inMulti {
		c.replyError("ERR EXEC without MULTI")
		return
	}
	defer c.endTransaction()
	if c.queueFailed {
		c.replyError("EXECABORT Transaction discarded because of previous errors.")
		return
	}
	requests := splitRequests(c.queued)
	switch {
	case c.server.replica && anyHas(requests, writes): // it has become one since they were queued
		c.replyError(execRefused + readOnly)
		return
	case c.watchBroken || c.watchesExpiredKey():
		c.replyNullArray()
	case c.server.Observer != nil && !c.server.Observer.IsClientsTransaction(c.queued):
		c.runBundle(requests)
		return
	default:
		c.runQueued(requests)
	}
	if anyHas(requests, writes|hasEffect) {
		c.reportRan(c.queued)
	}
}

// watchesExpiredKey leaves such a key where it is, as Redis's EXEC does.
func (c *client) watchesExpiredKey() bool {
	s := c.server
	return slices.ContainsFunc(s.watchers, func(w watch) bool {
		return w.client == c && s.hasExpired(s.dbs[w.db][w.key])
	})
}

func (c *client) runQueued(requests [][][]byte) {
	c.replyHeader(resp.Array, len(requests))
	for _, args := range requests {
		c.runOneQueued(args)
	}
}

// runBundle is runQueued that tells the observer of each request by itself.
func (c *client) runBundle(requests [][][]byte) {
	s := c.server
	c.replyHeader(resp.Array, len(requests))
	for _, args := range requests {
		start := len(s.out)
		cmd := c.runOneQueued(args)
		if cmd.has(writes | hasEffect) {
			request := resp.AppendCommand(nil, args...)
			s.Observer.Ran(s, Call{Request: request, Reply: s.out[start:], User: c.user, DB: c.db})
		}
	}
}

// runOneQueued checks a request again before it runs it, since the user's rules may have changed.
func (c *client) runOneQueued(args [][]byte) *command {
	cmd, _ := lookUp(args) // it was found when it was queued
	if refusal := c.refusal(cmd, args); refusal != "" {
		c.replyError(refusal)
	} else {
		c.call(cmd, args)
	}
	return cmd
}

// splitRequests returns the arguments of each queued request.
func splitRequests(queued []byte) [][][]byte {
	var parser resp.Parser
	var requests [][][]byte
	for len(queued) > 0 {
		n, _ := parser.Next(queued) // it was parsed before
		requests = append(requests, slices.Clone(parser.Args))
		queued = queued[n:]
	}
	return requests
}

// anyHas reports whether the command of any queued request has any of some flags.
func anyHas(requests [][][]byte, f flags) bool {
	return slices.ContainsFunc(requests, func(args [][]byte) bool {
		cmd, _ := lookUp(args)
		return cmd.has(f)
	})
}
