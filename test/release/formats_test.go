//go:build release

package release

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

var first = flag.String("first", "f661d3b", "the commit of the first release, which reads only format 1")

const writer = "test/release/testdata/writer"

func TestStateFoldersGoBetweenReleases(t *testing.T) {
	u := &user{}
	old := t.TempDir()
	archive := filepath.Join(t.TempDir(), "old.tar")
	u.run(t, checkout, "git", "archive", "--output", archive, *first)
	u.run(t, old, "tar", "-xf", archive)
	must(t, os.CopyFS(filepath.Join(old, writer), os.DirFS(filepath.Join(checkout, writer))))
	u.run(t, old, "go", "build", "-buildvcs=false", "-o", "bin/", "./cmd/berth", "./"+writer)
	writeOld := func(dir string) string { return u.run(t, old, "bin/writer", dir) }
	writeToday := func(dir string) string { return u.run(t, checkout, "go", "run", "./"+writer, dir) }
	reopened := func(report string) string { return strings.Replace(report, "0 pods", "4 pods", 1) }

	t.Run("today's code opens its folder whole", func(t *testing.T) {
		dir := t.TempDir()
		if want, got := reopened(writeOld(dir)), writeToday(dir); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	})

	t.Run("it takes today's folder without classes", func(t *testing.T) {
		dir := t.TempDir()
		want := reopened(writeToday(dir))
		u.run(t, old, "bin/berth", "state", "check", dir)
		if got := writeOld(dir); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	})

	t.Run("it refuses one with classes as too new", func(t *testing.T) {
		config := testnode.Config(t, topology.Synthetic{CoresPerCache: 4, MemoryPerNode: 32 << 30})
		config.FS = nil
		config.StateDir = t.TempDir()
		config.Classes.Classes = []class.Class{{Name: "a"}}
		node, err := berth.Open(t.Context(), config)
		must(t, err)
		must(t, node.Close())
		check := exec.CommandContext(t.Context(), filepath.Join(old, "bin/berth"), "state", "check", config.StateDir)
		out, err := check.CombinedOutput()
		exit, failed := errors.AsType[*exec.ExitError](err)
		if !failed || exit.ExitCode() != 1 ||
			!strings.Contains(string(out), "it has version 2, and this release reads up to 1") {
			t.Errorf("%v: %s", err, out)
		}
	})
}
