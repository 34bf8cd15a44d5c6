package backend

import (
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/overlap"
	"github.com/nearside/nearside/internal/status"
)

// This file keeps order between the two processes of an upgrade, as package overlap describes.

// CountReply goes ahead of each reply to a client.
func (b *Backend) CountReply() {
	if b.Successor != nil {
		b.Successor.Changes.Store(b.Store.LocalChanges)
		b.Successor.Replies.Add(1)
	}
}

// FollowPredecessor goes ahead of a hit test. It puts the cache behind what the old process has delivered.
func (b *Backend) FollowPredecessor() {
	activity := b.Predecessor.Take()
	if activity == overlap.Nothing {
		return
	}
	for _, node := range b.Router.Nodes() {
		node.Coherence.OrderNode(nil)
		if node.InCluster() {
			node.Coherence.OrderOtherNodes()
		}
		switch {
		case activity == overlap.Changed: // it is not known to what
			node.Apply(&coherence.Effects{Flags: command.ChangesACL | command.ChangesLogin}, b.Now)
		case node.InvalidatesLocally():
			node.Clear(status.CauseUpstream) // no barrier would bring the invalidation of a write
		}
	}
}
