// Command mutants shows that the simulator can fail. It takes each safeguard out of the
// proxy in turn, by changing a copy of its source, and runs the simulator's tests, which
// must then fail. For what the model of Redis lacks, a test against a real server must.
// Run it from the module's root; an argument picks mutants by name.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// mutant is the proxy without one safeguard.
type mutant struct {
	name     string
	changes  []change
	realTest string // the test in integration that must fail, if the simulator cannot
	redis    string // the version that it runs against
}

func remove(name string, changes ...change) mutant { return mutant{name: name, changes: changes} }

func (m mutant) caughtBy(realTest, redis string) mutant {
	m.realTest, m.redis = realTest, redis
	return m
}

// skipped are the simulator's tests of itself, and those of speed.
const skipped = "^Test(PlainForwarding|EachVice|Exploring|ASeedReplays|.*Trip)"

var (
	failedTest    = regexp.MustCompile(`--- FAIL: (\w+)`)
	brokenPromise = regexp.MustCompile(`promise \d|service`)
)

func main() {
	if caught, err := simulate(""); caught != "" || err != nil {
		fmt.Println("the simulator fails with every safeguard in place:", caught, err)
		os.Exit(1)
	}
	sites, err := findSites(".")
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	tried, failures := 0, 0
	for _, m := range mutants {
		if len(os.Args) > 1 && !strings.Contains(m.name, os.Args[1]) {
			continue
		}
		tried++
		verdict, err := m.try(sites)
		if err != nil {
			verdict = "FAILED: " + err.Error()
			failures++
		}
		fmt.Printf("%-72s %s\n", m.name, verdict)
	}
	if fmt.Printf("%d of %d were caught\n", tried-failures, tried); failures > 0 || tried == 0 {
		os.Exit(1)
	}
}

// try returns what caught the mutant.
func (m mutant) try(sites map[string][]site) (string, error) {
	files, err := mutate(sites, m.changes)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	overlay, err := writeOverlay(dir, files)
	if err != nil {
		return "", err
	}
	caught, err := m.test(overlay)
	if caught == "" && err == nil {
		err = errors.New("no test noticed")
	}
	return caught, err
}

// writeOverlay returns the path of a file that has go build take these texts for those paths.
func writeOverlay(dir string, files map[string]string) (string, error) {
	copies := map[string]string{}
	for path, text := range files {
		copies[path] = filepath.Join(dir, fmt.Sprint(len(copies), ".go"))
		if err := os.WriteFile(copies[path], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	description, err := json.Marshal(map[string]map[string]string{"Replace": copies})
	if err != nil {
		return "", err
	}
	overlay := filepath.Join(dir, "overlay.json")
	return overlay, os.WriteFile(overlay, description, 0o600)
}

// test returns the first test that fails, or "".
func (m mutant) test(overlay string) (string, error) {
	if m.realTest == "" {
		return simulate(overlay)
	}
	onRedis := func(overlay string) []string {
		return append([]string{"scripts/with.sh", "redis-server=" + m.redis}, goTest(overlay, "./integration", "-run=^"+m.realTest+"$")...)
	}
	if failed, err := firstFailure(onRedis("")); failed != "" || err != nil {
		return "", errors.Join(fmt.Errorf("%s fails with the safeguard in place", m.realTest), err)
	}
	if failed, err := firstFailure(onRedis(overlay)); failed == "" {
		return "", err
	}
	return m.realTest + " on Redis " + m.redis, nil
}

// simulate runs the simulator's tests. The quick ones go first, with no random run.
func simulate(overlay string) (string, error) {
	if caught, err := firstFailure(goTest(overlay, "./proxy/internal/sim", "-skip="+skipped, "-operations=0")); caught != "" || err != nil {
		return caught, err
	}
	return firstFailure(goTest(overlay, "./proxy/internal/sim", "-run=RandomRuns", "-events=0", "-operations=2000000"))
}

func goTest(overlay string, args ...string) []string {
	return append([]string{"go", "test", "-overlay=" + overlay, "-vet=off", "-count=1", "-failfast"}, args...)
}

// firstFailure runs tests, and returns the first that fails, or "". A build that fails is an error.
func firstFailure(command []string) (string, error) {
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if failed := failedTest.FindSubmatch(out); failed != nil {
		return strings.TrimSpace(string(failed[1]) + " " + string(brokenPromise.Find(out))), nil
	} else if err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return "", nil
}
