package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/command"
)

// This file has what a Node has said of the commands in cache.module-reads.

// ModuleRead returns the row of one, or nil unless the node has reported it as a read of one key. It
// changes nothing.
func (n *Node) ModuleRead(name string) *command.Spec { return n.poller.ModuleRead(name) }

// CheckModuleReads has the node describe them if a poll is due, even though nothing may be cached from it.
func (n *Node) CheckModuleReads(now time.Duration) { n.poller.Tick(now) }

// FollowModuleReads has the node describe them at once, after a change of that setting.
func (n *Node) FollowModuleReads() { n.poller.Start() }
