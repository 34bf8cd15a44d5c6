// Package dialect tells from a server's replies what it is. Many servers speak Redis's
// protocol and call themselves Redis, but only Redis and Valkey are known to send their
// invalidations in order with their replies.
//
// It is pure. Any reply that it takes may be nil or an error.
package dialect

import (
	"bytes"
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

// Identify names a server by its replies to HELLO and INFO server, and reports whether it
// is Redis or Valkey. The name is empty if nothing tells.
func Identify(hello, info resp.Reply) (name string, known bool) {
	for _, field := range slices.Concat(helloFields(hello), infoFields(info)) {
		product, isVersion := strings.CutSuffix(field, "_version")
		if isVersion && !slices.Contains(knownVersions, field) {
			return product, false
		}
	}
	name = HelloField(hello, "server")
	switch {
	case bytes.Contains(hello, []byte("/enterprise-managed")): // a module's path
		return "Redis Enterprise", false
	case strings.Contains(InfoField(info, "executable"), "keydb-server"):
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
// announced the slot's keys.
func MigratesAtomically(hello resp.Reply) bool {
	return HelloField(hello, "server") == "redis" && slices.Compare(Version(hello), []int{8, 4, 0}) >= 0
}

// TopologyProbe is a request with keys of two hash slots. Only a Cluster minds that.
var TopologyProbe = []string{"EXISTS", "nearside:topology:1", "nearside:topology:2"}

// InCluster reports whether a server is a node of a Cluster, by its reply to TopologyProbe.
// What it says of itself counts only if the user may not run that.
func InCluster(probe, hello, info resp.Reply) bool {
	if len(probe) == 0 {
		return Mode(hello, info) == "cluster"
	}
	switch {
	case !probe.IsError():
		return false
	case probe.HasCode("CROSSSLOT"), probe.HasCode("MOVED"), probe.HasCode("CLUSTERDOWN"):
		return true
	}
	return Mode(hello, info) == "cluster"
}

// Mode returns what a server says that it is: standalone, cluster, sentinel, or nothing.
func Mode(hello, info resp.Reply) string {
	for _, mode := range []string{HelloField(hello, "mode"), InfoField(info, "redis_mode"), InfoField(info, "server_mode")} {
		if mode != "" {
			return mode
		}
	}
	return ""
}

// HelloField returns the text of a field in a reply to HELLO, or nothing.
func HelloField(hello resp.Reply, name string) string {
	if len(hello) == 0 || hello.IsError() {
		return ""
	}
	return string(hello.Field(name).Text())
}

// InfoField returns the text of a field in a reply to INFO, or nothing.
func InfoField(info resp.Reply, name string) string {
	if len(info) == 0 || info.IsError() {
		return ""
	}
	_, rest, _ := bytes.Cut(info.Text(), []byte("\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\r"))
	return string(value)
}

func helloFields(hello resp.Reply) (names []string) {
	if len(hello) == 0 || hello.IsError() {
		return nil
	}
	for pair := range slices.Chunk(slices.Collect(hello.Elements()), 2) {
		names = append(names, string(pair[0].Text()))
	}
	return names
}

func infoFields(info resp.Reply) (names []string) {
	if len(info) == 0 || info.IsError() {
		return nil
	}
	for line := range bytes.Lines(info.Text()) {
		name, _, _ := bytes.Cut(line, []byte(":"))
		names = append(names, string(name))
	}
	return names
}
