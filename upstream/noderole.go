package upstream

import "time"

// This file says whether a Node is a primary, for the clients whose replies depend on that.

// IsPrimary reports whether the server has said so within max-staleness. It changes nothing.
func (n *Node) IsPrimary(now time.Duration) bool { return n.addressWatch.Primary.Holds(now) }

// CheckRole keeps IsPrimary up to date, for as long as it is called at every tick.
func (n *Node) CheckRole(now time.Duration) { n.addressWatch.Primary.Renew(now) }
