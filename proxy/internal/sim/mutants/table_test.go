package main

import (
	"go/parser"
	"go/token"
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
