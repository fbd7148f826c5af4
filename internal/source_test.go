// Package internal holds no code, only the tests that keep the source as CONTRIBUTING.md describes it.
package internal

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// layers lists the folders of internal/, each before those that it may import.
var layers = []string{"testing", "agent", "server", "service", "mesh", "store", "prompt", "model", "wire", "platform"}

// eachFile visits the hand-written Go files of the repository, except tests.
func eachFile(t *testing.T, visit func(path string, file *ast.File, positions *token.FileSet)) {
	root, positions, visited := os.DirFS(".."), token.NewFileSet(), 0
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && (path == "bin" || entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(positions, "../"+path, nil, parser.ParseComments)
		if err == nil && !ast.IsGenerated(file) {
			visited++
			visit(path, file, positions)
		}
		return err
	})
	if err != nil || visited == 0 {
		t.Fatalf("read %d files: %v", visited, err)
	}
}

// layerOf returns the folder of internal/ that a path of the repository is in.
func layerOf(path string) (layer string, ok bool) {
	rest, ok := strings.CutPrefix(path, "internal/")
	layer, _, _ = strings.Cut(rest, "/")
	return layer, ok
}

func TestALayerImportsOnlyThoseBelowIt(t *testing.T) {
	eachFile(t, func(path string, file *ast.File, _ *token.FileSet) {
		own, internal := layerOf(path)
		if !internal {
			return
		}
		if !slices.Contains(layers, own) {
			t.Errorf("%s is in no layer", path)
		}
		for _, spec := range file.Imports {
			imported := strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), "github.com/sledmesh/sledmesh/")
			if other, ok := layerOf(imported); ok && slices.Index(layers, other) < slices.Index(layers, own) {
				t.Errorf("%s imports %s, which is in a higher layer", path, imported)
			}
		}
	})
}

func TestNoIfOrSwitchHeaderAssigns(t *testing.T) {
	eachFile(t, func(_ string, file *ast.File, positions *token.FileSet) {
		for node := range ast.Preorder(file) {
			var first ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				first = node.Init
			case *ast.SwitchStmt:
				first = node.Init
			}
			if assignment, ok := first.(*ast.AssignStmt); first != nil && (!ok || assignment.Tok != token.DEFINE) {
				t.Errorf("%s: make this a statement of its own", positions.Position(first.Pos()))
			}
		}
	})
}
