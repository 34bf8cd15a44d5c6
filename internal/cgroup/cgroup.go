// Package cgroup finds the memory limit that Linux has put on this process, under either version of
// control groups. A file that cannot be read counts as no limit, so on other systems there is none.
package cgroup

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// unlimited is above any real limit, and below the huge number by which version 1 says that there is none.
const unlimited = 1 << 60

// hierarchy is where one version of control groups shows its memory limits.
type hierarchy struct {
	mount     string
	limitFile string // in each group's directory
}

var (
	version1 = hierarchy{mount: "sys/fs/cgroup/memory", limitFile: "memory.limit_in_bytes"}
	version2 = hierarchy{mount: "sys/fs/cgroup", limitFile: "memory.max"}
)

// MemoryLimit returns the lowest limit, in bytes, on the process's control group and those above it,
// or 0 if there is none. root is the whole file system.
func MemoryLimit(root fs.FS) int64 {
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	lowest := int64(unlimited)
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // id:controllers:group
		if len(fields) < 3 {
			continue
		}
		controllers := fields[1]
		group := fields[2]
		switch {
		case controllers == "":
			lowest = min(lowest, version2.lowestLimit(root, group))
		case slices.Contains(strings.Split(controllers, ","), "memory"):
			lowest = min(lowest, version1.lowestLimit(root, group))
		}
	}
	if lowest == unlimited {
		return 0
	}
	return lowest
}

// lowestLimit looks at a group and all those above it. It goes on past a directory that is missing,
// because a container may see its own group at the top of the mount.
func (h hierarchy) lowestLimit(root fs.FS, group string) int64 {
	lowest := int64(unlimited)
	for dir := path.Join("/", group); ; dir = path.Dir(dir) {
		text, _ := fs.ReadFile(root, path.Join(h.mount, dir, h.limitFile))
		limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err == nil {
			lowest = min(lowest, limit)
		}
		if dir == "/" {
			return lowest
		}
	}
}
