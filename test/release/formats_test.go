//go:build release

package release

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

const (
	// firstRelease stores only a ledger, in format 1.
	firstRelease = "f661d3b"
	// secondRelease also stores classes, views, histories and captures.
	secondRelease = "9609ca3"

	writer = "test/release/testdata/writer"
	host   = "test/release/testdata/host"
)

func TestStateFoldersGoBetweenReleases(t *testing.T) {
	u := &user{}
	old := extract(t, firstRelease).dir
	expect.NoError(t, os.CopyFS(filepath.Join(old, writer), os.DirFS(filepath.Join(checkout, writer))))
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
		expect.NoError(t, err)
		expect.NoError(t, node.Close())
		check := exec.CommandContext(t.Context(), filepath.Join(old, "bin/berth"), "state", "check", config.StateDir)
		out, err := check.CombinedOutput()
		exit, failed := errors.AsType[*exec.ExitError](err)
		if !failed || exit.ExitCode() != 1 ||
			!strings.Contains(string(out), "it has version 2, and this release reads up to 1") {
			t.Errorf("%v: %s", err, out)
		}
	})
}

// Today's code must read from the files all that their own release reads from them.
func TestStateViewsHistoriesAndCapturesOpenWhole(t *testing.T) {
	u := &user{}
	release := extract(t, secondRelease)
	old := release.dir
	expect.NoError(t, os.CopyFS(filepath.Join(old, host), os.DirFS(filepath.Join(checkout, host))))
	u.run(t, old, "go", "test", "-c", "-o", "bin/", "./"+host)
	oldCommand, newCommand := release.command(t), today.command(t)
	written, copied := t.TempDir(), t.TempDir()
	u.run(t, old, "bin/host.test", "-test.run", "Write", "-dir", written, "-berth", oldCommand)

	for _, line := range []string{
		"state show state",
		"history --history history",
		"top --capture capture",
		"topology --capture capture",
	} {
		args := strings.Fields(line + " -o json")
		holdsAll(t, line, u.run(t, written, newCommand, args...), u.run(t, written, oldCommand, args...))
	}

	// Opening a state folder rewrites it.
	expect.NoError(t, os.CopyFS(copied, os.DirFS(written)))
	u.run(t, old, "bin/host.test", "-test.run", "Read", "-dir", written)
	u.run(t, checkout, "go", "test", "-count=1", "./"+host, "-run", "Read", "-dir", copied)
	holdsAll(t, "the library", read(t, copied, "read.json"), read(t, written, "read.json"))
}

// holdsAll fails unless a series of JSON values has all that another has. It may have further fields.
func holdsAll(t *testing.T, what, got, want string) {
	t.Helper()
	gotValues, wantValues := leavesOf(t, got), leavesOf(t, want)
	if len(wantValues) == 0 {
		t.Errorf("%s: there is nothing to compare", what)
	}
	for _, path := range slices.Sorted(maps.Keys(wantValues)) {
		if gotValues[path] != wantValues[path] {
			t.Errorf("%s: %s is %v, want %v", what, path, gotValues[path], wantValues[path])
		}
	}
}

// leavesOf returns each string, number and boolean, and the length of each list, by its path.
func leavesOf(t *testing.T, text string) map[string]any {
	t.Helper()
	leaves := map[string]any{}
	var add func(path string, value any)
	add = func(path string, value any) {
		switch value := value.(type) {
		case nil:
		case map[string]any:
			for key, field := range value {
				add(path+"."+key, field)
			}
		case []any:
			leaves[path+".length"] = len(value)
			for i, element := range value {
				add(fmt.Sprintf("%s[%d]", path, i), element)
			}
		default:
			leaves[path] = value
		}
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	for i := 0; decoder.More(); i++ {
		var value any
		expect.NoError(t, decoder.Decode(&value))
		add(fmt.Sprint(i), value)
	}
	return leaves
}
