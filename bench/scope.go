//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
)

// scope is to a measurement what testing.T is to a test: it stops what the
// measurement has started, and it lets package redistest start servers for it.
type scope struct {
	parent   *scope
	cleanups []func()
}

// within runs a measurement, and then stops all that it has started.
func (s *scope) within(run func(*scope)) {
	inner := &scope{parent: s}
	defer inner.close()
	run(inner)
}

func (s *scope) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (s *scope) Helper() {}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// Fatalf stops what every enclosing measurement has started, and ends the program.
func (s *scope) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
	for ; s != nil; s = s.parent {
		s.close()
	}
	os.Exit(1)
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "nearside-bench")
	s.check(err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (s *scope) check(err error) {
	if err != nil {
		s.Fatalf("%v", err)
	}
}
