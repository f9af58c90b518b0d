//go:build release

package release

import (
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

var releases = flag.String("releases", "", "the released commits, as RELEASES in the Makefile lists them")

// A tree is a folder with the files of a release, or with today's files.
type tree struct{ name, dir string }

var today = tree{name: "today", dir: checkout}

// extract reads a release from the git history.
func extract(t *testing.T, commit string) tree {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "release.tar")
	git := exec.CommandContext(t.Context(), "git", "-C", checkout, "archive", "--output", archive, commit)
	if out, err := git.CombinedOutput(); err != nil {
		t.Fatalf("cannot read the release %s; fetch the whole git history: %v: %s", commit, err, out)
	}
	dir := t.TempDir()
	new(user).run(t, dir, "tar", "-xf", archive)
	return tree{name: commit, dir: dir}
}

// allTrees returns each release, and then the checkout.
func allTrees(t *testing.T) (trees []tree) {
	t.Helper()
	for commit := range strings.FieldsSeq(*releases) {
		trees = append(trees, extract(t, commit))
	}
	if len(trees) == 0 {
		t.Fatal(`-releases is empty; run "make test-release"`)
	}
	return append(trees, today)
}

// glob returns paths within the tree.
func (tr tree) glob(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, err := fs.Glob(os.DirFS(tr.dir), pattern)
		expect.NoError(t, err)
		paths = append(paths, found...)
	}
	if len(paths) == 0 {
		t.Fatalf("%s has no file like %q", tr.name, patterns)
	}
	return paths
}

func (tr tree) pages(t *testing.T) []string {
	t.Helper()
	return tr.glob(t, "README.md", "docs/*.md")
}

// command builds the tree's berth command.
func (tr tree) command(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "berth")
	new(user).run(t, tr.dir, "go", "build", "-buildvcs=false", "-ldflags=-s", "-o", path, "./cmd/berth")
	return path
}
