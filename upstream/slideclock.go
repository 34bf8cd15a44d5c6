package upstream

import (
	"bytes"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream/redisconn"
)

// This file reads Redis's clock and a key's deadline, where a slide cannot be judged without them.

// ServerClock returns the latest reading of Redis's clock that the user's slides have called for.
func (c *SharedConn) ServerClock() coherence.ServerClock { return c.user.slides.clock }

func (u *UserPool) readClock() {
	if u.can.NoTime {
		return
	}
	u.node.ask(question(userQuestion, u.credentials, redisconn.Command("TIME")), func(result connResult) {
		if result.Err == nil {
			u.takeClock(result.Replies[0], result.Sent)
		}
	})
}

// takeClock takes the reply to a TIME that has just come, and returns its timestamp, if it is one.
func (u *UserPool) takeClock(reply resp.Reply, sent time.Duration) coherence.Timestamp {
	if reply.IsError() {
		return coherence.Timestamp{}
	}
	timestamp := ParseTimestamp(reply, sent)
	u.slides.clock = coherence.ServerClock{Timestamp: timestamp, Received: u.node.env.Host.Now()}
	return timestamp
}

// AskDeadline has a cached key's entry learn its deadline more closely, and then calls done. For an
// absolute TTL it reads Redis's clock as well.
func (c *SharedConn) AskDeadline(key localcache.Key, ttl command.NewTTL, done func()) {
	key.Name = bytes.Clone(key.Name)
	batch := redisconn.Command("PTTL", string(key.Name))
	if ttl.Absolute && !c.user.can.NoTime {
		batch.Add("TIME")
	}
	host := c.node.env.Host
	sent := host.Now()
	c.sendBatch(batch, func(replies []resp.Reply, err error) {
		defer done()
		if err != nil {
			return
		}
		var after coherence.Timestamp
		if len(replies) > 1 {
			after = c.user.takeClock(replies[1], sent)
		}
		if millis, isInt := replies[0].Int(); isInt {
			c.Cache.NoteDeadline(key, millis, after, host.Now())
		}
	})
}
