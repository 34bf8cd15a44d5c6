// Nearside is a transparent caching proxy for Redis.
//
//	nearside [--config FILE] [--listen ADDR] [--upstream URL]
//	nearside check [--config FILE] [--connect [--user NAME:PASSWORD]]
//	nearside --version
//
// The command owns what belongs to the process: flags, signals, the log, the garbage collector's
// settings and upgrades. Everything else is package proxy's.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
)

// version is set by the linker in a release.
var version string

func main() {
	opts, err := parseFlags(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
		return
	case err != nil:
		fmt.Fprintf(os.Stderr, "nearside: %v\n\n%s", err, usage)
		os.Exit(2)
	case opts.version:
		fmt.Println("nearside", buildVersion())
	case opts.check:
		err = check(opts)
	default:
		err = serve(opts)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "nearside:", err)
		os.Exit(1)
	}
}

// buildVersion returns the release's version, or else the one that the go command has recorded.
func buildVersion() string {
	info, ok := debug.ReadBuildInfo()
	if ok && version == "" {
		return info.Main.Version
	}
	return version
}
