// Nearside is a transparent caching proxy for Redis.
//
//	nearside [--config FILE] [--listen ADDR] [--upstream URL]
//	nearside check [--config FILE] [--connect [--user NAME:PASSWORD]]
//	nearside --version
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/nearside/nearside/internal/cgroup"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/preflight"
	"github.com/nearside/nearside/upstream/discovery"
)

// version is set by the linker in a release.
var version string

const usage = `Usage:
  nearside [--config FILE] [--listen ADDR] [--upstream URL]   run the proxy
  nearside check [--config FILE] [--connect]                  check the config, and exit
  nearside --version

  --config FILE    a YAML file; without one, every setting has its default
  --listen ADDR    host:port or unix:///path, in place of the file's listen
                   (default 127.0.0.1:6380; may be repeated)
  --upstream URL   redis://, rediss:// or unix://, in place of the file's upstream.url
                   (default redis://127.0.0.1:6379)
  --connect        with check: also try the upstream, without touching its data
  --user NAME:PASSWORD
                   with --connect: a login of the application's, whose grants are
                   checked (may be repeated)
`

// options is the command line.
type options struct {
	check, connect, version bool
	file, upstream          string
	listen                  []string
	users                   []discovery.Login
}

func main() {
	o, err := parseFlags(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
		return
	case err != nil:
		fmt.Fprintf(os.Stderr, "nearside: %v\n\n%s", err, usage)
		os.Exit(2)
	case o.version:
		fmt.Println("nearside", buildVersion())
	case o.check:
		err = check(o)
	default:
		err = serve(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "nearside:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("nearside", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.file, "config", "", "")
	flags.StringVar(&o.upstream, "upstream", "", "")
	flags.Func("listen", "", func(address string) error {
		o.listen = append(o.listen, address)
		return nil
	})
	malformed := false // an error from here would be printed with the flag's value
	flags.Func("user", "", func(login string) error {
		name, password, found := strings.Cut(login, ":")
		o.users, malformed = append(o.users, discovery.Login{User: name, Password: password}), malformed || !found
		return nil
	})
	flags.BoolVar(&o.connect, "connect", false, "")
	flags.BoolVar(&o.version, "version", false, "")
	if err = flags.Parse(args); err == nil && flags.Arg(0) == "check" {
		o.check, err = true, flags.Parse(flags.Args()[1:])
	}
	switch {
	case err != nil:
	case flags.NArg() > 0:
		err = errors.New("unexpected argument: the only command is check, and a file is named with --config")
	case o.connect && !o.check:
		err = errors.New("--connect goes with check")
	case o.users != nil && !o.connect:
		err = errors.New("--user goes with check --connect")
	case malformed:
		err = errors.New("--user takes NAME:PASSWORD")
	}
	return o, err
}

// load reads the file, if there is one, and lays the flags over it.
func (o options) load() (cfg config.Config, empty bool, err error) {
	if cfg = config.Default(); o.file != "" {
		if cfg, empty, err = config.Read(o.file); err != nil {
			return cfg, empty, err
		}
	}
	if o.listen != nil {
		if err := cfg.SetListen(o.listen...); err != nil {
			return cfg, empty, fmt.Errorf("--listen: %w", err)
		}
	}
	if o.upstream != "" {
		if err := cfg.SetUpstream(o.upstream); err != nil {
			return cfg, empty, fmt.Errorf("--upstream: %w", err)
		}
	}
	if len(cfg.Listen) == 0 {
		return cfg, empty, errors.New("listen is empty, which suits only a program that embeds the proxy: name an address")
	}
	cfg.MemoryLimit = cgroup.MemoryLimit(os.DirFS("/"))
	return cfg, empty, nil
}

func check(o options) error {
	cfg, _, err := o.load()
	if err != nil {
		return err
	}
	fmt.Printf("ok    config: %s is valid\n", cmp.Or(o.file, "the default"))
	for _, warning := range cfg.Warnings {
		fmt.Println(preflight.Finding{Grade: preflight.Warn, Subject: "config", Detail: warning})
	}
	if !o.connect {
		return nil
	}
	failed := false
	for _, finding := range preflight.Check(cfg, o.users...) {
		fmt.Println(finding)
		failed = failed || finding.Grade == preflight.Fail
	}
	if failed {
		return errors.New("the upstream is not ready for caching")
	}
	return nil
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
