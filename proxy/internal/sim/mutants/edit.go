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

// A safeguard is marked in the source by a comment on the line above its statement or case:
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

type sourceFile struct {
	path      string
	text      string
	positions *token.File
}

// findSites returns the marked statements under a directory, by marker. One may stand in several places.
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

// change is a way to spoil a marked statement. It wraps a part of it, and takes none away,
// so every variable stays in use.
type change struct {
	marker        string
	part          func(ast.Stmt) ast.Node // nil if the statement has no such part
	before, after string
}

// skip has a statement not run.
func skip(marker string) change {
	return change{marker, func(s ast.Stmt) ast.Node { return s }, "if false {", "}"}
}

// precede puts code ahead of a statement, for a fault that takes more than leaving something out.
func precede(marker, code string) change {
	return change{marker, func(s ast.Stmt) ast.Node { return s }, code + "\n", ""}
}

// never makes a statement's condition false, or with a path one of that condition's operands.
// Operands count from 0, so in a && (b || c) the path 1, 0 leads to b.
func never(marker string, path ...int) change {
	return change{marker, operandAt(path), "(false && (", "))"}
}

// always makes it true.
func always(marker string, path ...int) change { return alsoIf(marker, "true", path...) }

// alsoIf makes it true under a further condition.
func alsoIf(marker, condition string, path ...int) change {
	return change{marker, operandAt(path), "(" + condition + " || (", "))"}
}

// zero makes a statement's value 0.
func zero(marker string) change { return change{marker, operandAt(nil), "(0 * (", "))"} }

// raise adds to an argument of the call that is a statement, or its value.
func raise(marker string, argument int, by int64) change {
	return change{marker, operandAt([]int{argument}), "(", fmt.Sprintf(" + %d)", by)}
}

func operandAt(path []int) func(ast.Stmt) ast.Node {
	return func(s ast.Stmt) ast.Node {
		values, rest := valuesOf(s), path
		if len(values) == 1 && len(rest) > 0 {
			values = operandsOf(values[0])
		}
		if len(rest) == 0 {
			rest = []int{0}
		}
		var chosen ast.Node
		for _, i := range rest {
			if i >= len(values) {
				return nil
			}
			chosen = values[i]
			values = operandsOf(values[i])
		}
		return chosen
	}
}

// valuesOf returns the conditions that a statement tests, or the values that it gives.
func valuesOf(statement ast.Stmt) []ast.Expr {
	switch s := statement.(type) {
	case *ast.IfStmt:
		return []ast.Expr{s.Cond}
	case *ast.CaseClause:
		return s.List
	case *ast.AssignStmt:
		return s.Rhs
	case *ast.ReturnStmt:
		return s.Results
	case *ast.ExprStmt:
		return []ast.Expr{s.X}
	}
	return nil
}

// operandsOf returns the terms of a chain of one operator, or a call's arguments.
func operandsOf(expression ast.Expr) []ast.Expr {
	switch e := ast.Unparen(expression).(type) {
	case *ast.CallExpr:
		return e.Args
	case *ast.BinaryExpr:
		left, chained := e.X.(*ast.BinaryExpr)
		if chained && left.Op == e.Op {
			return append(operandsOf(left), e.Y)
		}
		return []ast.Expr{e.X, e.Y}
	}
	return nil
}

// insertion is text that goes into a file.
type insertion struct {
	offset int
	text   string
}

// mutate returns the files that some changes touch, by path, with the changes made.
// Of two changes to one statement, only the first may wrap it.
func mutate(sites map[string][]site, changes []change) (map[string]string, error) {
	insertions := map[*sourceFile][]insertion{}
	for _, c := range changes {
		if len(sites[c.marker]) == 0 {
			return nil, fmt.Errorf("the source has no marker %s", c.marker)
		}
		for _, s := range sites[c.marker] {
			part := c.part(s.node)
			if part == nil {
				return nil, fmt.Errorf("%s: the statement under the marker %s has no such part", s.file.path, c.marker)
			}
			offset := s.file.positions.Offset
			insertions[s.file] = append(insertions[s.file], insertion{offset(part.Pos()), c.before}, insertion{offset(part.End()), c.after})
		}
	}
	mutated := map[string]string{}
	for file, all := range insertions {
		slices.SortStableFunc(all, func(a, b insertion) int { return b.offset - a.offset })
		text := file.text
		for _, in := range all {
			text = text[:in.offset] + in.text + text[in.offset:]
		}
		mutated[file.path] = text
	}
	return mutated, nil
}
