// Package dialect reads what a server says of itself in HELLO and INFO, and tells from that
// which kind of server it is. Many servers speak Redis's protocol and call themselves Redis,
// but only Redis and Valkey are known to send their invalidations in order with their replies.
//
// The package is pure, and leaves the asking to its callers. Since a user may be refused any
// command, each reply that it takes may be nil or an error.
package dialect

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

// knownVersions are the fields with a version that Redis and Valkey have. Other servers
// add their own, such as dragonfly_version.
var knownVersions = []string{"redis_version", "valkey_version", "gcc_version"}

// firstWithHello is the major version of Redis that brought HELLO.
const firstWithHello = 6

// firstWithAtomicMigration is the version of Redis that brought atomic slot migration.
var firstWithAtomicMigration = []int{8, 4, 0}

// Identify names a server by its replies to HELLO and INFO server, and reports whether it
// is Redis or Valkey. The name is empty if neither reply gives one.
func Identify(hello, info resp.Reply) (name string, known bool) {
	serverInfo := InfoOf(info)
	fields := helloFieldNames(hello)
	for field := range serverInfo.Fields() {
		fields = append(fields, field)
	}
	for _, field := range fields {
		product, isVersion := strings.CutSuffix(field, "_version")
		if isVersion && !slices.Contains(knownVersions, field) {
			return product, false
		}
	}
	name = HelloField(hello, "server")
	switch {
	case bytes.Contains(hello, []byte("/enterprise-managed")): // the path of one of its modules
		return "Redis Enterprise", false
	case strings.Contains(serverInfo.Text("executable"), "keydb-server"):
		return "keydb", false
	case name != "redis" && name != "valkey":
		return name, false
	}
	return name, Version(hello)[0] >= firstWithHello
}

// Version returns the three numbers of HELLO's version. Those that it lacks are zero.
func Version(hello resp.Reply) []int {
	version := make([]int, 3)
	_, _ = fmt.Sscanf(HelloField(hello, "version"), "%d.%d.%d", &version[0], &version[1], &version[2])
	return version
}

// MigratesAtomically reports whether a node of a Cluster can hand a slot over before it has
// sent the invalidations for the slot's keys.
func MigratesAtomically(hello resp.Reply) bool {
	return HelloField(hello, "server") == "redis" && slices.Compare(Version(hello), firstWithAtomicMigration) >= 0
}

// TopologyProbe is a request with keys of two hash slots, which only a Cluster refuses.
var TopologyProbe = []string{"EXISTS", "nearside:topology:1", "nearside:topology:2"}

// InCluster reports whether a server is a node of a Cluster, by its reply to TopologyProbe.
// The mode that the server claims counts only if that reply tells nothing, as when the user may
// not run the probe.
func InCluster(probe, hello, info resp.Reply) bool {
	switch {
	case succeeded(probe):
		return false
	case len(probe) > 0 && isClusterError(probe):
		return true
	}
	return Mode(hello, info) == "cluster"
}

func isClusterError(reply resp.Reply) bool {
	return reply.HasCode("CROSSSLOT") || reply.HasCode("MOVED") || reply.HasCode("CLUSTERDOWN")
}

// Mode returns what a server claims to be: "standalone", "cluster" or "sentinel". It is empty
// if neither reply says.
func Mode(hello, info resp.Reply) string {
	serverInfo := InfoOf(info)
	return cmp.Or(HelloField(hello, "mode"), serverInfo.Text("redis_mode"), serverInfo.Text("server_mode"))
}

// HelloField returns the text of a field in a reply to HELLO. It is empty if there is none.
func HelloField(hello resp.Reply, name string) string {
	if !succeeded(hello) {
		return ""
	}
	return string(hello.Field(name).Text())
}

func helloFieldNames(hello resp.Reply) []string {
	if !succeeded(hello) {
		return nil
	}
	var names []string
	for pair := range slices.Chunk(slices.Collect(hello.Elements()), 2) {
		names = append(names, string(pair[0].Text()))
	}
	return names
}

// succeeded reports whether there is a reply, and it is no error.
func succeeded(reply resp.Reply) bool { return len(reply) > 0 && !reply.IsError() }
