package topology

import (
	"maps"
	"testing"

	"github.com/nearside/nearside/upstream"
)

func TestBothEndsOfAMoveAreEmptiedAndNoOtherNode(t *testing.T) {
	from := new(upstream.Node)
	to := new(upstream.Node)
	bystander := new(upstream.Node)
	got := gainersAndLosers(&slotOwners{from, from, bystander}, &slotOwners{from, to, bystander})
	if !maps.Equal(got, map[*upstream.Node]bool{from: true, to: true}) {
		t.Errorf("%d nodes have changed: from %v, to %v, bystander %v", len(got), got[from], got[to], got[bystander])
	}
}
