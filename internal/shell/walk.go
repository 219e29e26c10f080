package shell

import (
	"cmp"
	"slices"

	"mvdan.cc/sh/v3/syntax"
)

type walker struct {
	*Script
	statement  Span
	unexported map[string][]*Assignment
	functions  map[string]bool
	function   string // that the walk is inside
	exportAll  bool   // set -a
}

func (w *walker) walk(root syntax.Node, in *region) {
	syntax.Walk(root, func(node syntax.Node) bool {
		if node == nil {
			return true
		}
		switch node := node.(type) {
		case *syntax.Stmt:
			if node.Background && node.Cmd != nil {
				w.walk(node.Cmd, &region{Span: spanOf(node), outer: in, isolated: true})
				return false
			}
		case *syntax.Redirect:
			if node.Hdoc != nil {
				w.hideAssignments(node.Hdoc)
				w.Inner = append(w.Inner, spanOf(node.Hdoc))
			}
		case *syntax.CallExpr:
			w.call(node, in)
		case *syntax.DeclClause:
			w.declaration(node, in)
		default:
			return !w.compound(node, in)
		}
		return true
	})
}

// compound walks the parts of a node that opens regions, and reports whether it is one.
func (w *walker) compound(node syntax.Node, in *region) bool {
	enter := func(statements []*syntax.Stmt, r region) {
		if len(statements) > 0 {
			r.Span, r.outer = Span{spanOf(statements[0]).Start, spanOf(statements[len(statements)-1]).End}, in
		}
		for _, statement := range statements {
			w.walk(statement, &r)
		}
	}
	switch node := node.(type) {
	case *syntax.Subshell:
		enter(node.Stmts, region{isolated: true})
	case *syntax.CmdSubst: // its assignments stay inside
		if len(node.Stmts) > 0 {
			w.Inner = append(w.Inner, Span{spanOf(node.Stmts[0]).Start, int(node.Right.Offset())})
		}
	case *syntax.ProcSubst:
	case *syntax.BinaryCmd:
		switch node.Op {
		case syntax.AndStmt:
			// What follows a test runs only sometimes. Other commands are taken to succeed.
			for _, statement := range chainOf(node) {
				if w.walk(statement, in); isTest(statement) {
					in = &region{Span: Span{spanOf(statement).End, spanOf(node).End}, outer: in}
				}
			}
		case syntax.OrStmt:
			w.walk(node.X, in)
			enter([]*syntax.Stmt{node.Y}, region{})
		default:
			enter([]*syntax.Stmt{node.X}, region{isolated: true})
			enter([]*syntax.Stmt{node.Y}, region{isolated: true})
		}
	case *syntax.IfClause:
		for branch := node; branch != nil; branch = branch.Else {
			enter(branch.Cond, region{})
			enter(branch.Then, region{choice: spanOf(node)})
		}
	case *syntax.CaseClause:
		for _, item := range node.Items {
			enter(item.Stmts, region{choice: spanOf(node)})
		}
	case *syntax.WhileClause:
		enter(node.Cond, region{})
		enter(node.Do, region{})
	case *syntax.ForClause:
		enter(node.Do, region{})
	case *syntax.FuncDecl:
		outer := w.function
		w.function = cmp.Or(node.Name, &syntax.Lit{Value: "function"}).Value
		w.functions[w.function] = true
		enter([]*syntax.Stmt{node.Body}, region{})
		w.function = outer
	default:
		return false
	}
	return true
}

// chainOf lists the statements that && joins.
func chainOf(and *syntax.BinaryCmd) (chain []*syntax.Stmt) {
	for {
		chain = append(chain, and.Y)
		left, ok := and.X.Cmd.(*syntax.BinaryCmd)
		if !ok || left.Op != syntax.AndStmt {
			chain = append(chain, and.X)
			slices.Reverse(chain)
			return chain
		}
		and = left
	}
}

// The commands that are run for their exit status. One in a variable has no name.
var tests = []string{"", "[", "test", "grep", "command", "which", "type", "hash", "ls", "pgrep", "false"}

func isTest(statement *syntax.Stmt) bool {
	switch command := statement.Cmd.(type) {
	case *syntax.TestClause, *syntax.ArithmCmd:
		return true
	case *syntax.BinaryCmd:
		return isTest(command.Y)
	case *syntax.CallExpr:
		return statement.Negated || (len(command.Args) > 0 && slices.Contains(tests, command.Args[0].Lit()))
	}
	return statement.Negated
}
