// Package topology says which node a command goes to. A single server is a Cluster of one
// node, and so is the primary that sentinels name. Finding out where the primaries are is
// left to package discovery.
package topology
