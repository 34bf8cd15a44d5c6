package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// skipped matches the simulator's tests of itself, and those that count trips. None is about a safeguard.
const skipped = "^Test(PlainForwarding|EachBug|Exploring|ASeedReplays|.*Trip)"

// simulatorPhases are the flags for each run of the simulator's tests. Together they run all that are not
// skipped. The scripted tests go first, since they take the least time and catch the most.
var simulatorPhases = [][]string{
	{"-test.skip=" + skipped + "|^Test(EveryOrder|RandomRuns)"},
	{"-test.run=^TestEveryOrder"},
	{"-test.run=^TestRandomRuns", "-events=0", "-operations=2000000"},
}

var (
	failedTest    = regexp.MustCompile(`--- FAIL: (\w+)`)
	brokenPromise = regexp.MustCompile(`promise \d+|service`)
)

// suite is the tests that are to catch a mutant. The zero value is the simulator's.
type suite struct {
	realTest string // one test of package integration
	redis    string // the version that it runs against
}

// firstFailure runs the suite with some files' texts replaced, by path. It describes the first test that
// fails, or returns "" if all pass. A build that fails is an error.
func (s suite) firstFailure(replaced map[string]string) (string, error) {
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	overlay, err := writeOverlay(dir, replaced)
	if err != nil {
		return "", err
	}
	if s.realTest == "" {
		return simulate(dir, overlay)
	}
	failure, err := runTests("scripts/with.sh", "redis-server="+s.redis,
		"go", "test", "-overlay="+overlay, "-vet=off", "-count=1", "./integration", "-run=^"+s.realTest+"$")
	if failure == "" {
		return "", err
	}
	return s.realTest + " on Redis " + s.redis, nil
}

// writeOverlay writes the texts into a directory, and returns the path of a file for the go command's -overlay.
func writeOverlay(dir string, replaced map[string]string) (string, error) {
	copies := map[string]string{}
	for path, text := range replaced {
		copyPath := filepath.Join(dir, fmt.Sprintf("%d.go", len(copies)))
		if err := os.WriteFile(copyPath, []byte(text), 0o600); err != nil {
			return "", err
		}
		copies[path] = copyPath
	}
	description, err := json.Marshal(map[string]map[string]string{"Replace": copies})
	if err != nil {
		return "", err
	}
	overlay := filepath.Join(dir, "overlay.json")
	return overlay, os.WriteFile(overlay, description, 0o600)
}

// simulate builds the simulator's tests into a directory, and runs them phase by phase until one fails.
func simulate(dir, overlay string) (string, error) {
	binary := filepath.Join(dir, "sim.test")
	build := exec.Command("go", "test", "-c", "-o", binary, "-overlay="+overlay, "-vet=off", "./proxy/internal/sim")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	for _, phase := range simulatorPhases {
		flags := append([]string{"-test.failfast", "-test.timeout=10m"}, phase...)
		failure, err := runTests(binary, flags...)
		if failure != "" || err != nil {
			return failure, err
		}
	}
	return "", nil
}

// runTests returns the name of the first test that fails, with the promise that it found broken if it names
// one, or "". A program that fails without naming a test is an error.
func runTests(program string, args ...string) (string, error) {
	output, err := exec.Command(program, args...).CombinedOutput()
	if failed := failedTest.FindSubmatch(output); failed != nil {
		return strings.TrimSpace(fmt.Sprintf("%s %s", failed[1], brokenPromise.Find(output))), nil
	}
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return "", nil
}
