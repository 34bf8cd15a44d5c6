package main

import (
	"fmt"
	"go/ast"
	"slices"
)

// change is a way to break a marked statement. It wraps a part of that statement in text and takes nothing
// away, so that every variable stays in use and the mutant compiles.
type change struct {
	marker        string
	part          func(ast.Stmt) ast.Node // returns what to wrap, or nil if the statement has no such part
	before, after string
}

// skip has a statement not run.
func skip(marker string) change {
	return change{marker: marker, part: wholeStatement, before: "if false {", after: "}"}
}

// precede puts code ahead of a statement, for a bug that takes more than leaving something out.
func precede(marker, code string) change {
	return change{marker: marker, part: wholeStatement, before: code + "\n"}
}

// never makes a statement's condition false, or with a path one of that condition's operands. Operands count
// from 0, so in a && (b || c) the path 1, 0 leads to b.
func never(marker string, path ...int) change {
	return change{marker: marker, part: operandAt(path), before: "(false && (", after: "))"}
}

// always is like never, but makes the condition true.
func always(marker string, path ...int) change { return alsoIf(marker, "true", path...) }

// alsoIf is like never, but makes the condition true whenever a further one is.
func alsoIf(marker, condition string, path ...int) change {
	return change{marker: marker, part: operandAt(path), before: "(" + condition + " || (", after: "))"}
}

// zero makes the value that a statement assigns or returns 0.
func zero(marker string) change {
	return change{marker: marker, part: operandAt(nil), before: "(0 * (", after: "))"}
}

// raise adds to an argument of the call that a statement makes. Arguments count from 0.
func raise(marker string, argument int, by int64) change {
	return change{marker: marker, part: operandAt([]int{argument}), before: "(", after: fmt.Sprintf(" + %d)", by)}
}

func wholeStatement(statement ast.Stmt) ast.Node { return statement }

// operandAt returns a change's part for a path. The empty path leads to a statement's first value. Any other
// starts among the values if there are several, as in a case with commas, and else among the one's operands.
func operandAt(path []int) func(ast.Stmt) ast.Node {
	return func(statement ast.Stmt) ast.Node {
		values := valuesOf(statement)
		switch {
		case len(path) == 0:
			return follow(values, []int{0})
		case len(values) == 1:
			return follow(operandsOf(values[0]), path)
		}
		return follow(values, path)
	}
}

// follow returns the expression that a path leads to from a list of them, or nil.
func follow(choices []ast.Expr, path []int) ast.Node {
	var chosen ast.Expr
	for _, i := range path {
		if i >= len(choices) {
			return nil
		}
		chosen = choices[i]
		choices = operandsOf(chosen)
	}
	return chosen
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

// mutate returns the files that some changes touch, by path, with the changes made. Of two changes to one
// statement, only the first may wrap it.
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
			insertions[s.file] = append(insertions[s.file],
				insertion{offset: s.file.positions.Offset(part.Pos()), text: c.before},
				insertion{offset: s.file.positions.Offset(part.End()), text: c.after})
		}
	}
	mutated := map[string]string{}
	for file, all := range insertions {
		mutated[file.path] = insertAll(file.text, all)
	}
	return mutated, nil
}

// insertAll works from the end of the text, so that the offsets still to come stay valid.
func insertAll(text string, insertions []insertion) string {
	slices.SortStableFunc(insertions, func(a, b insertion) int { return b.offset - a.offset })
	for _, in := range insertions {
		text = text[:in.offset] + in.text + text[in.offset:]
	}
	return text
}
