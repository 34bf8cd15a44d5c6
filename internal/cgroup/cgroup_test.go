package cgroup

import (
	"testing"
	"testing/fstest"
)

func TestTheLowestLimitAboveTheProcessCounts(t *testing.T) {
	for name, c := range map[string]struct {
		groups string
		files  map[string]string
		want   int64
	}{
		"no cgroups":      {},
		"v2, unlimited":   {"0::/a\n", map[string]string{"a/memory.max": "max\n"}, 0},
		"v2, a container": {"0::/\n", map[string]string{"memory.max": "1000\n"}, 1000},
		"v2, a parent's":  {"0::/a/b\n", map[string]string{"a/b/memory.max": "900\n", "a/memory.max": "500\n", "c/memory.max": "1\n"}, 500},
		"v1, a container": {"5:cpu:/x\n4:memory:/docker/x\n", map[string]string{"memory/memory.limit_in_bytes": "700\n"}, 700},
		"v1, unlimited":   {"4:memory:/\n", map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 0},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}}
		for path, text := range c.files {
			root["sys/fs/cgroup/"+path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := MemoryLimit(root); got != c.want {
			t.Errorf("%s: the limit is %d, want %d", name, got, c.want)
		}
	}
}
