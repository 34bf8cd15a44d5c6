//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/nearside/nearside/internal/redistest"
)

const (
	deletedKeys = 900_000
	keysPerDEL  = 1000
)

// measureDeletion has one client write while another deletes keys that are all cached.
func measureDeletion(s *scope) {
	table("One client's writes while 900,000 cached keys are deleted", "deleted by", "written to", "longest wait (ms)")
	for _, deletion := range []struct {
		name string
		run  func(*scope, *redistest.Server)
	}{
		{"one script", deleteByScript},
		{"a pipeline of DELs", deleteByPipeline},
	} {
		fmt.Printf("| %s | Redis | %.0f |\n", deletion.name, s.longestWrite(direct, deletion.run))
		fmt.Printf("| %s | Nearside | %.0f |\n", deletion.name, s.longestWrite(proxied, deletion.run))
	}
}

// longestWrite returns the slowest of the writes that one client makes until the keys have
// gone from both Redis and the cache.
func (s *scope) longestWrite(way route, deleteAll func(*scope, *redistest.Server)) (millis float64) {
	s.within(func(s *scope) {
		backend, proxy := s.filled(deletedKeys)
		writer := redistest.Dial(s, proxy.addr)
		if way == direct {
			writer = redistest.Dial(s, backend.Addr)
		}
		deleted := inBackground(func() { deleteAll(s, backend) })
		var waits []float64
		for !deleted.Load() || s.counter(proxy, "cached_keys") > keysPerDEL {
			waits = append(waits, timed(writer, "INCR", "n"))
		}
		millis = slices.Max(waits) / 1e3
	})
	return millis
}

func deleteByScript(_ *scope, backend *redistest.Server) {
	const script = "for i = 0, ARGV[1] - 1 do redis.call('DEL', string.format('key:%012d', i)) end"
	backend.Do("EVAL", script, "0", fmt.Sprint(deletedKeys))
}

func deleteByPipeline(s *scope, backend *redistest.Server) {
	s.each(backend.Addr, deletedKeys/keysPerDEL, func(i int) []string {
		args := []string{"DEL"}
		for k := range keysPerDEL {
			args = append(args, key(i*keysPerDEL+k))
		}
		return args
	})
}
