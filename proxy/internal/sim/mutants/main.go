// Command mutants shows that the simulator can fail. A mutant is the proxy with one safeguard taken out, and
// the simulator's tests must catch each. Where the model of Redis lacks what a safeguard is for, a test against
// a real server must.
//
// The source marks each safeguard with a comment (sites.go). A mutant (table.go) names markers and what to
// change there (edit.go). The changes go into copies of the files, which the go command builds in place of the
// originals, so the source is never touched.
//
// Run it from the module's root. An argument is a regular expression that picks mutants by name.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
)

func main() {
	var pattern string
	if len(os.Args) > 1 {
		pattern = os.Args[1]
	}
	if err := run(pattern); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// run tries the mutants whose names match, prints what caught each, and fails unless all were caught.
func run(pattern string) error {
	picked, err := pick(pattern)
	if err != nil {
		return err
	}
	sites, err := findSites(".")
	if err != nil {
		return err
	}
	if err := checkUnchanged(picked); err != nil {
		return err
	}
	caught := 0
	for _, m := range picked {
		verdict, err := m.try(sites)
		if err != nil {
			verdict = "FAILED: " + err.Error()
		} else {
			caught++
		}
		fmt.Printf("%-78s %s\n", m.name, verdict)
	}
	summary := fmt.Sprintf("%d of %d were caught", caught, len(picked))
	if caught < len(picked) {
		return errors.New(summary)
	}
	fmt.Println(summary)
	return nil
}

func pick(pattern string) ([]mutant, error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	picked := slices.DeleteFunc(slices.Clone(mutants), func(m mutant) bool { return !wanted.MatchString(m.name) })
	if len(picked) == 0 {
		return nil, fmt.Errorf("no mutant's name matches %q", pattern)
	}
	return picked, nil
}

// checkUnchanged runs each suite that the mutants need, once, with every safeguard in place. A suite that
// fails anyway would seem to catch them all.
func checkUnchanged(picked []mutant) error {
	checked := map[suite]bool{}
	for _, m := range picked {
		if checked[m.suite] {
			continue
		}
		checked[m.suite] = true
		failure, err := m.suite.firstFailure(nil)
		if err != nil {
			return err
		}
		if failure != "" {
			return fmt.Errorf("with every safeguard in place, this fails: %s", failure)
		}
	}
	return nil
}
