//go:build linux

// Bench measures Nearside beside Redis, twemproxy and HAProxy, in one run on two
// cores, and prints Markdown. It starts everything itself, on loopback.
//
//	go run ./bench -nearside BINARY [-chart FILE.svg] [-rounds N] [SECTION...]
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

var (
	binary = flag.String("nearside", "bin/nearside", "the proxy to measure")
	chart  = flag.String("chart", "", "where to draw the CPU chart, as SVG")
	rounds = flag.Int("rounds", 21, "runs of which each median is taken")
)

var sections = []struct {
	name string
	run  func(*scope)
}{
	{"cpu", compareCPU}, {"features", compareFeatures}, {"latency", compareLatency}, {"memory", compareMemory},
	{"traffic", measureTraffic}, {"waste", measureWaste}, {"growth", measureGrowth}, {"stalls", measureStalls},
}

// The server under test has one core to itself. All else runs on the other.
const testedCore, otherCore = "0", "1"

func main() {
	flag.Parse()
	var names []string
	for _, section := range sections {
		names = append(names, section.name)
	}
	for _, name := range flag.Args() {
		if !slices.Contains(names, name) {
			new(scope).Fatalf("unknown section %q; the sections are %s", name, strings.Join(names, ", "))
		}
	}
	pin(new(scope), os.Getpid(), otherCore)
	runtime.GOMAXPROCS(8) // the relay sleeps in system calls
	for _, section := range sections {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), section.name) {
			new(scope).within(section.run)
		}
	}
}

func pin(s *scope, pid int, core string) {
	if out, err := exec.Command("taskset", "-a", "-p", "-c", core, strconv.Itoa(pid)).CombinedOutput(); err != nil {
		s.Fatalf("the benchmark needs taskset and two cores: %v: %s", err, out)
	}
}

// scope is to a measurement what testing.T is to a test.
type scope struct {
	parent   *scope
	cleanups []func()
}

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

// table prints a heading and the head of a Markdown table.
func table(title string, columns ...string) {
	fmt.Printf("\n### %s\n\n| %s |\n|%s\n", title, strings.Join(columns, " | "), strings.Repeat(" --- |", len(columns)))
}

// quantile returns the value with that share below it.
func quantile(values []float64, share float64) float64 {
	return slices.Sorted(slices.Values(values))[int(share*float64(len(values)))]
}

func median(values []float64) float64 { return quantile(values, 0.5) }
