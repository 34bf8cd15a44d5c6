package main

import "errors"

// mutant is the proxy without one safeguard.
type mutant struct {
	name    string
	changes []change
	suite   suite // which must catch it
}

// remove returns a mutant that the simulator must catch.
func remove(name string, changes ...change) mutant { return mutant{name: name, changes: changes} }

// caughtBy returns the mutant with a test of package integration in the simulator's place, and the version of
// Redis that this test runs against.
func (m mutant) caughtBy(realTest, redis string) mutant {
	m.suite = suite{realTest: realTest, redis: redis}
	return m
}

// try returns the test that caught the mutant, or an error if none did.
func (m mutant) try(sites map[string][]site) (string, error) {
	files, err := mutate(sites, m.changes)
	if err != nil {
		return "", err
	}
	failure, err := m.suite.firstFailure(files)
	if err != nil {
		return "", err
	}
	if failure == "" {
		return "", errors.New("no test noticed")
	}
	return failure, nil
}
