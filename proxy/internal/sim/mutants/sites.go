package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// markerPrefix starts the comment that marks a safeguard, on the line above its statement or case:
//
//	// safeguard: lease-ends
//	return m.Leased(now, r.maxStaleness)
//
// A mutant names the marker and a kind of change, so it follows the code through renames and moves.
const markerPrefix = "// safeguard: "

// site is a marked statement.
type site struct {
	file *sourceFile
	node ast.Stmt
}

// sourceFile is a Go file as it was read.
type sourceFile struct {
	path      string
	text      string
	positions *token.File
}

// statementOn returns the outermost statement that starts on a line, or nil.
func (f *sourceFile) statementOn(tree *ast.File, line int) ast.Stmt {
	for node := range ast.Preorder(tree) {
		statement, isStatement := node.(ast.Stmt)
		if isStatement && f.positions.Line(node.Pos()) == line {
			return statement
		}
	}
	return nil
}

// findSites returns the marked statements under a directory, by marker. A marker may stand in several places.
func findSites(root string) (map[string][]site, error) {
	sites := map[string][]site{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{"sim", ".tools", ".git"}, entry.Name()):
			return filepath.SkipDir
		case filepath.Ext(path) != ".go":
			return nil
		}
		return addSites(sites, path)
	})
	return sites, err
}

// addSites adds those of one file.
func addSites(sites map[string][]site, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	files := token.NewFileSet()
	tree, err := parser.ParseFile(files, path, text, parser.ParseComments)
	if err != nil {
		return err
	}
	file := &sourceFile{path: path, text: string(text), positions: files.File(tree.Pos())}
	for _, group := range tree.Comments {
		for _, comment := range group.List {
			name, marked := strings.CutPrefix(comment.Text, markerPrefix)
			if !marked {
				continue
			}
			node := file.statementOn(tree, file.positions.Line(group.End())+1)
			if node == nil {
				return fmt.Errorf("%s: no statement follows the marker %s", path, name)
			}
			sites[name] = append(sites[name], site{file, node})
		}
	}
	return nil
}
