package topology

import (
	"slices"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream"
)

// nodeSet has one node for each address in use, in the order of their first use.
type nodeSet struct {
	env *upstream.Env
	// all is replaced, not edited, when a node is removed, so that a loop over it may remove nodes.
	all []*upstream.Node
	// inCluster says that new nodes are announced by a Cluster, and need not be asked whether they are in one.
	inCluster bool
}

// open returns the node at an address, and makes it if there is none.
func (s *nodeSet) open(address config.Address) *upstream.Node {
	for _, node := range s.all {
		if node.Address == address {
			return node
		}
	}
	node := upstream.NewNode(s.env, address, s.inCluster)
	s.all = append(s.all, node)
	return node
}

// close removes a node and closes its connections. Its address may get a new node later.
func (s *nodeSet) close(node *upstream.Node) {
	s.all = slices.DeleteFunc(slices.Clone(s.all), func(other *upstream.Node) bool { return other == node })
	node.Close()
}

func (s *nodeSet) closeAll() {
	for len(s.all) > 0 {
		s.close(s.all[0])
	}
}
