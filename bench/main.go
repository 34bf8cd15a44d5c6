//go:build linux

// Bench measures Nearside beside a local replica, twemproxy and HAProxy, in one run
// on two cores, and prints Markdown. It starts everything itself, on loopback.
//
//	go run ./bench [FLAG...] [SECTION or GROUP...]
//
// With no section it runs all but the group apps, which scripts/bench-apps.sh prepares.
// Its section order needs no preparing.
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
	binary   = flag.String("nearside", "bin/nearside", "the proxy to measure")
	baseline = flag.String("baseline", "", "another build of it, to measure beside it in the group peers")
	redis8   = flag.String("redis", ".tools/redis-server-8.8.0/bin/redis-server", "Redis 8.8, as a peer")
	valkey9  = flag.String("valkey", ".tools/valkey-server-9.1.0/bin/valkey-server", "Valkey 9.1, as a peer")
	chart    = flag.String("chart", "", "where the section cpu draws its chart, as SVG")
	appDir   = flag.String("apps", ".tools/bench-apps", "a copy of bench/apps with its node_modules")
	debian   = flag.String("debian", ".tools/bench-debian", "where Debian's MediaWiki and rspamd are unpacked")
	recorded = flag.String("wordpress", "", "a recording of WordPress's reads, as gzipped JSON; left out if empty")
	only     = flag.String("only", "", "of the sections on hits and forwards, and the group apps, run the rows that have this text")
	floor    = flag.String("floor", "", "measure nothing, and be the floor on this address")

	rounds      = flag.Int("rounds", 31, "runs of which each median is taken")
	requests    = flag.Int("requests", 20_000, "requests in a run; eight times as many with pipelines")
	heldKeys    = flag.Int("keys", 1_000_000, "keys whose memory is measured")
	idleClients = flag.Int("idle-clients", 5000, "clients whose memory is measured")
	appRequests = flag.Int("app-requests", 200, "requests measured of each library")
	appSeconds  = flag.Int("app-seconds", 5, "seconds for which each library's cost to Redis is measured")
)

var sections = []struct {
	group, name string
	run         func(*scope)
}{
	{"peers", "hits", compareHits},
	{"peers", "unix", compareUnix},
	{"peers", "cluster", compareCluster},
	{"peers", "forwards", compareForwards},
	{"peers", "large-hits", compareLargeHits},
	{"peers", "large-forwards", compareLargeForwards},
	{"peers", "connects", compareConnects},
	{"peers", "footprint", compareFootprint},
	{"rest", "cpu", compareCPU},
	{"rest", "advice", compareAdvice},
	{"rest", "latency", compareLatency},
	{"rest", "memory", compareMemory},
	{"rest", "traffic", measureTraffic},
	{"rest", "waste", measureWaste},
	{"rest", "budget", measureBudget},
	{"rest", "growth", measureGrowth},
	{"rest", "stalls", measureStalls},
	{"rest", "deletion", measureDeletion},
	{"apps", "sites", compareSites},
	{"apps", "libraries", compareLibraries},
	{"apps", "order", measureOrder},
}

// The server under test has one core to itself. All else runs on the other.
const testedCore, otherCore = "0", "1"

func main() {
	flag.Parse()
	if *floor != "" {
		serveFloor(new(scope), *floor)
	}
	if min(*rounds, *requests, *heldKeys, *idleClients, *appRequests, *appSeconds) < 1 {
		new(scope).Fatalf("every count must be at least 1")
	}
	var names []string
	for _, section := range sections {
		if !slices.Contains(names, section.group) {
			names = append(names, section.group)
		}
		names = append(names, section.name)
	}
	chosen := flag.Args()
	if len(chosen) == 0 {
		chosen = []string{"peers", "rest"}
	}
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			new(scope).Fatalf("unknown section %q; after any flags, name some of %s",
				name, strings.Join(slices.Compact(names), ", "))
		}
	}
	pin(new(scope), os.Getpid(), otherCore)
	runtime.GOMAXPROCS(8) // the relay sleeps in system calls
	for _, section := range sections {
		if slices.Contains(chosen, section.name) || slices.Contains(chosen, section.group) {
			new(scope).within(section.run)
		}
	}
}

// pin keeps all of a process's threads on one core.
func pin(s *scope, pid int, core string) {
	out, err := exec.Command("taskset", "-a", "-p", "-c", core, strconv.Itoa(pid)).CombinedOutput()
	if err != nil {
		s.Fatalf("the benchmark needs taskset and two cores: %v: %s", err, out)
	}
}

// isChosen reports whether any of a row's names has the text of -only, in either case.
func isChosen(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.Contains(strings.ToLower(name), strings.ToLower(*only))
	})
}

// table prints a heading and the head of a Markdown table.
func table(title string, columns ...string) {
	fmt.Printf("\n### %s\n\n", title)
	fmt.Printf("| %s |\n", strings.Join(columns, " | "))
	fmt.Printf("|%s\n", strings.Repeat(" --- |", len(columns)))
}

// quantile returns the value with that share below it.
func quantile(values []float64, share float64) float64 {
	return slices.Sorted(slices.Values(values))[int(share*float64(len(values)))]
}

func mean(values []float64) float64 {
	var sum float64
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

func median(values []float64) float64 { return quantile(values, 0.5) }
