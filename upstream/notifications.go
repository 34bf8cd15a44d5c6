package upstream

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/redisconn"
)

// Client libraries send CLIENT MAINT_NOTIFICATIONS ON as they connect. A server that accepts it pushes
// notices of its maintenance on that connection, such as another address to move to. Those would lead a
// client round the proxy. So the command goes on a pooled connection only for its reply, and is undone there.

var (
	notificationsOff  = resp.Command("CLIENT", "MAINT_NOTIFICATIONS", "OFF")
	maintNotification = command.Lookup(resp.Split(nil, notificationsOff))
)

// setsNotifications reports whether the handshake is CLIENT MAINT_NOTIFICATIONS.
func (h Handshake) setsNotifications() bool { return command.Lookup(h.Args) == maintNotification }

// endNotifications turns a connection's notices off, and then releases it. It is closed unless Redis's next
// frame says that they are off.
func (c *nodeConn) endNotifications() {
	c.notified = false
	timeout := c.node.env.exchangeTimeout()
	c.Exchange(redisconn.Encoded(notificationsOff), timeout, func(replies []resp.Reply, err error) {
		if err == nil && string(replies[0]) == resp.OK {
			c.release()
		} else {
			c.Close()
		}
	})
}
