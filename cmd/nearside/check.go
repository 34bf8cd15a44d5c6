package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nearside/nearside/internal/preflight"
)

// check is the command "nearside check". It prints what it finds, and returns an error if the
// config is invalid or, with --connect, if the upstream fails a test.
func check(opts options) error {
	cfg, _, err := opts.loadConfig()
	if err != nil {
		return err
	}
	fmt.Printf("ok    config: %s is valid\n", cmp.Or(opts.file, "the default"))
	for _, warning := range cfg.Warnings {
		fmt.Println(preflight.Finding{Grade: preflight.Warn, Subject: "config", Detail: warning})
	}
	if !opts.connect {
		return nil
	}
	for _, finding := range preflight.Check(cfg, opts.users...) {
		fmt.Println(finding)
		if finding.Grade == preflight.Fail {
			err = errors.New("the upstream is not ready for caching")
		}
	}
	return err
}
