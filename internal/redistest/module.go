package redistest

import (
	"cmp"
	_ "embed" // for moduleSource
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed testdata/module.c
var moduleSource string

// Module builds the module "test" with the C compiler, and returns its path. testdata/module.c describes its commands.
func Module(t T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "test.so")
	compiler := exec.Command(cmp.Or(os.Getenv("CC"), "cc"), "-shared", "-fPIC", "-o", path, "-x", "c", "-")
	compiler.Stdin = strings.NewReader(moduleSource)
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("the test module needs a C compiler: %v\n%s", err, output)
	}
	return path
}

// Loading returns the settings with which a server loads a module, and lets a client unload it.
func Loading(module string) []string {
	settings := []string{"loadmodule " + module}
	if AtLeast(7) {
		settings = append(settings, "enable-module-command yes")
	}
	return settings
}
