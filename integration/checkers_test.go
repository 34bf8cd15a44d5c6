package integration

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

// keepCached reads a key through both proxies, so that a stale entry has its chance.
func (r *round) keepCached(key string) {
	for _, addr := range []string{r.a, r.b} {
		r.repeat("", addr, func(c *client) bool { return c.do("GET "+key) != nil })
	}
}

// counts notes a suspicion if a counter is given the same value twice.
func (r *round) counts(checker string) func(value int) {
	var written sync.Map
	return func(value int) {
		if _, twice := written.LoadOrStore(value, true); twice {
			r.note(&r.suspicions, "%s: an update was lost at %d", checker, value)
		}
	}
}

func (r *round) checkLockedCounter(prefix string) {
	lock, counter, wrote := prefix+"lock", prefix+"locked", r.counts("lock")
	r.keepCached(counter)
	for _, addr := range []string{r.a, r.b} {
		r.repeat("", addr, func(c *client) bool {
			got := c.do("SET "+lock+" held NX", "GET "+counter)
			if got == nil || got[0] != resp.OK {
				return false
			}
			next := got[1].Int() + 1
			if c.do(fmt.Sprint("SET ", counter, " ", next), "DEL "+lock) != nil {
				wrote(next)
				r.locked.Add(1)
			}
			return true
		})
	}
}

func (r *round) checkWatchedCounter(prefix string) {
	counter, wrote := prefix+"watched", r.counts("watch")
	r.keepCached(counter)
	for _, addr := range []string{r.a, r.b} {
		r.repeat("watch "+prefix, addr, func(c *client) bool {
			got := c.do("WATCH "+counter, "GET "+counter)
			if got == nil {
				return false
			}
			next := got[1].Int() + 1
			if got = c.do("MULTI", fmt.Sprint("SET ", counter, " ", next), "EXEC"); got == nil || got[2].String() == "nil" {
				return false
			}
			wrote(next)
			return true
		})
	}
}

// announce writes rising numbers through one proxy, and announces each. It returns
// the check for the other proxy's client that hears of one.
func (r *round) announce(data, announcement string) func(c *client, number reply) bool {
	n := 0
	r.keepCached(data)
	r.repeat("", r.a, func(c *client) bool {
		n++
		if c.do(fmt.Sprint("SET ", data, " ", n)) == nil {
			time.Sleep(50 * time.Millisecond) // the write may still be on its way
			return false
		}
		time.Sleep(time.Duration(c.rng.IntN(2)) * time.Millisecond)
		return c.do(fmt.Sprint(announcement, " ", n)) != nil
	})
	return func(c *client, number reply) bool {
		got := c.do("GET " + data)
		if got != nil && got[0].Int() < number.Int() {
			r.note(&r.suspicions, "%s %v arrived while the data was %v", announcement, number, got[0])
		}
		return got != nil
	}
}

func (r *round) checkJobs(prefix string) {
	heard := r.announce(prefix+"job", "RPUSH "+prefix+"jobs")
	r.repeat("jobs "+prefix, r.b, func(c *client) bool {
		got := c.do("BRPOP " + prefix + "jobs 0.1")
		return got != nil && got[0].String() != "nil" && heard(c, got[0].Elements()[1])
	})
}

func (r *round) checkMessages(prefix string) {
	heard, reader := r.announce(prefix+"news", "PUBLISH "+prefix+"news"), &client{round: r}
	r.finalChecks = append(r.finalChecks, reader.hangUp)
	r.repeat("messages "+prefix, r.b, func(c *client) bool {
		if c.fresh && c.do("SUBSCRIBE "+prefix+"news") == nil {
			return false
		}
		if reader.conn == nil {
			opened, err := redistest.TryDial(r.t, r.b)
			if err != nil {
				return false
			}
			reader.conn = opened
		}
		message, err := c.conn.TryNext(100 * time.Millisecond)
		if err != nil {
			c.hangUp()
			return false
		}
		return heard(reader, message.Elements()[2])
	})
}

// checkExpiry stores each deadline as the value that it ends.
func (r *round) checkExpiry(prefix string) {
	key := prefix + "brief"
	r.repeat("", r.b, func(c *client) bool {
		deadline := time.Now().UnixMilli() + c.rng.Int64N(40)
		defer time.Sleep(30 * time.Millisecond)
		return c.do(fmt.Sprintf("SET %s %d PXAT %[2]d", key, deadline)) != nil
	})
	r.repeat("expiry "+prefix, r.a, func(c *client) bool {
		sent := time.Now().UnixMilli()
		got := c.do("GET " + key)
		if got != nil && got[0].Int() != 0 && sent > int64(got[0].Int())+lastMillisecond.Milliseconds() {
			r.note(&r.violations, "a value was served %d ms after its deadline", sent-int64(got[0].Int()))
		}
		return got != nil
	})
}

// checkWritesHappenOnce also checks that each client gets its own replies.
func (r *round) checkWritesHappenOnce(prefix string) {
	for i := range 2 {
		sent := 0
		r.repeat("once "+prefix, r.a, func(c *client) bool {
			sent++
			token := strconv.Itoa(c.rng.Int())
			got := c.do(fmt.Sprintf("HINCRBY %sonce%d %d 1", prefix, i, sent), "ECHO "+token)
			if got != nil && (got[0].Int() != 1 || got[1].Text() != token) {
				r.note(&r.violations, "a first increment and ECHO %s gave %v", token, got)
			}
			return got != nil
		})
	}
}
