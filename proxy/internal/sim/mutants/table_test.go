package main

import (
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"testing"
)

func TestMutantsAndMarkersMatch(t *testing.T) {
	sites, err := findSites(filepath.Join("..", "..", "..", ".."))
	if err != nil {
		t.Fatal(err)
	}
	used := map[string]bool{}
	for _, m := range mutants {
		files, err := mutate(sites, m.changes)
		if err != nil {
			t.Errorf("%s: %v", m.name, err)
		}
		for path, text := range files {
			if _, err := parser.ParseFile(token.NewFileSet(), path, text, 0); err != nil {
				t.Errorf("%s: %v", m.name, err)
			}
		}
		for _, c := range m.changes {
			used[c.marker] = true
		}
	}
	for marker := range sites {
		if !used[marker] {
			t.Errorf("no mutant names the marker %s", marker)
		}
	}
}

// In a linked worktree or a submodule, .git is a file.
func TestMarkersAreFoundBesideAGitFile(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		".git": "gitdir: elsewhere\n",
		"a.go": "package a\n\nfunc f() {\n\t" + markerPrefix + "one\n\tf()\n}\n",
	} {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	sites, err := findSites(root)
	if err != nil || len(sites["one"]) != 1 {
		t.Errorf("found %v, and %v", sites, err)
	}
}
