package shared

import (
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// adviseOnSlack tells the advisor of a command that a rule with ttl-slack might have spared.
func (c *Client) adviseOnSlack(req *request.Request, conn *upstream.SharedConn) {
	b := c.common.backend
	ttl, slack := c.slackFor(&req.Command)
	if !b.Config.Cache.Advice || ttl.Millis == 0 || ttl.Absolute || slack > 0 {
		return
	}
	length := time.Duration(ttl.Millis) * time.Millisecond
	entry, cached := conn.Cache.Inspect(localcache.NewKey(req.Args[1]), b.Now)
	switch {
	case cached && entry.Expiry != 0:
		b.Advisor.Slid(req.Spec.Name, req.Args[1], length, length-(entry.Expiry-b.Now), b.Now)
	case req.Spec == command.GetEx: // it is its own read, and leaves no entry that would show the push
		b.Advisor.Slid(req.Spec.Name, req.Args[1], length, 0, b.Now)
	}
}
