package session

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// impurities returns a package's go statements, its uses of the real clock, and its
// imports of the given packages or of any below them.
func impurities(t *testing.T, dir string, imports ...string) (found []string) {
	t.Helper()
	clockCalls := []string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker"}
	imports = append(imports, "github.com/nearside/nearside/internal/clock")
	names, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	if names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }); len(names) == 0 {
		t.Fatalf("no source in %s", dir)
	}
	files := token.NewFileSet()
	for _, name := range names {
		file, err := parser.ParseFile(files, name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			impure := false
			switch node := node.(type) {
			case *ast.GoStmt:
				impure = true
			case *ast.ImportSpec:
				path, _ := strconv.Unquote(node.Path.Value)
				impure = slices.ContainsFunc(imports, func(banned string) bool { return strings.HasPrefix(path+"/", banned+"/") })
			case *ast.SelectorExpr:
				owner, _ := node.X.(*ast.Ident)
				impure = owner != nil && owner.Name == "time" && slices.Contains(clockCalls, node.Sel.Name)
			}
			if impure {
				found = append(found, files.Position(node.Pos()).String())
			}
		}
	}
	return found
}

func TestTheRulesTouchNoSocketLockOrClock(t *testing.T) {
	if found := impurities(t, "../../../internal/coherence", "net", "sync"); found != nil {
		t.Error(found)
	}
}

func TestTheStateMachinesStartNoGoroutineAndReadNoClock(t *testing.T) {
	machines := []string{"../../../upstream"}
	for _, pattern := range []string{"../*", "../../../upstream/*"} {
		sources, _ := filepath.Glob(pattern + "/*.go")
		for _, source := range sources {
			machines = append(machines, filepath.Dir(source))
		}
	}
	for _, dir := range slices.Compact(machines) {
		if filepath.Base(dir) == "sim" {
			continue // it is a driver
		}
		if found := impurities(t, dir); found != nil {
			t.Error(found)
		}
	}
	if impurities(t, "../../../internal/netio") == nil {
		t.Error("the check finds nothing in the driver, which does both")
	}
}
