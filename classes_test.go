package berth_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/memorymanager"
)

func setClasses(r *testnode.Rig, items string) {
	r.T.Helper()
	_, err := r.SetClasses(r.T.Context(), testclass.Parse(r.T, items))
	expect.NoError(r.T, err)
}

func equal[T comparable](t expect.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestAClassThatTheNodeCannotServeIsAnError(t *testing.T) {
	for fields, change := range map[string]func(*berth.Config){
		"cpus: shared-local":                    func(c *berth.Config) { c.CPU = cpumanager.Config{} },
		"cpuKind: performance":                  func(c *berth.Config) { c.CPU = cpumanager.Config{} },
		"cpuOptions: {full-pcpus-only: 'true'}": func(c *berth.Config) { c.CPU = cpumanager.Config{} },
		"cpuOptions: {align-by-socket: 'true'}": func(*berth.Config) {},
		"memory: split":                         func(c *berth.Config) { c.Memory = memorymanager.Config{} },
		"cpuKind: isolated":                     func(c *berth.Config) { c.Machine.Isolated = c.Machine.CPUs },
	} {
		config := testnode.SmallConfig(t)
		config.Classes = testclass.Parse(t, "{name: x, "+fields+"}")
		change(&config)
		field, _, _ := strings.Cut(fields, ":")
		_, err := berth.Open(t.Context(), config)
		if !errors.Is(err, berth.ErrInvalidConfig) || !strings.Contains(err.Error(), `class "x": `+field) {
			t.Errorf("%s: got %v", fields, err)
		}
	}
}

// A kubelet changes a ConfigMap's volume by replacing a link to a folder.
func TestRunFollowsAConfigMap(t *testing.T) {
	dir := t.TempDir()
	publish := func(version, text string) {
		expect.NoError(t, os.Mkdir(filepath.Join(dir, version), 0o700))
		expect.NoError(t, os.WriteFile(filepath.Join(dir, version, "classes.yaml"), []byte(text), 0o600))
		expect.NoError(t, os.Symlink(version, filepath.Join(dir, "new")))
		expect.NoError(t, os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, "..data")))
	}
	publish("1", "classes: [{name: a, cpus: shared}]")
	expect.NoError(t, os.Symlink("..data/classes.yaml", filepath.Join(dir, "classes.yaml")))
	config := testnode.SmallConfig(t)
	config.Memory = memorymanager.Config{}
	expect.NoError(t, berthconfig.Follow(&config, filepath.Join(dir, "classes.yaml")))
	r := testnode.Open(t, config)
	cpusOf := func(pod string) int { return r.MustAdmitAs("a", pod, twoCPUs).Container("c0").CPUs.Size() }
	awaitError := func(part string) {
		expect.Eventually(t, part, func() bool { return strings.Contains(fmt.Sprint(r.ReloadError()), part) })
	}

	publish("2", "classes: [{name: a, cpus: sharred}]")
	awaitError("sharred")
	publish("3", "classes: [{name: a, memory: split}]")
	awaitError("memoryManagerPolicy")
	equal(t, "under the last good file", cpusOf("first"), 0)

	publish("4", "classes: [{name: a}]")
	awaitError("<nil>")
	equal(t, "under the new file", cpusOf("second"), 2)
	equal(t, "the earlier pod", cpusOf("first"), 0)

	_, err := r.Reconfigure(t.Context(), config)
	expect.NoError(t, err)
	equal(t, "after a change of the machine", cpusOf("third"), 2)
}

func TestANewerFormatIsWrittenOnlyWhileItIsNeeded(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.FS = nil
	config.StateDir = t.TempDir()
	expectFormat := func(when string, version int) {
		t.Helper()
		text, err := os.ReadFile(filepath.Join(config.StateDir, "ledger.jsonl"))
		expect.NoError(t, err)
		header, _, _ := strings.Cut(string(text), "\n")
		equal(t, when+", "+header, strings.Contains(header, fmt.Sprintf(`"version":%d`, version)), true)
	}
	r := testnode.Open(t, config)
	r.MustAdmitAs("a", "plain", twoCPUs)
	expectFormat("without classes", 1)
	setClasses(r, "{name: a}")
	expectFormat("with classes", 2)
	r.MustAdmitAs("a", "classy", twoCPUs)
	setClasses(r, "")
	expectFormat("with a pod of a class", 2)
	r.Stop()

	r = testnode.Open(t, config)
	expectFormat("after a restart", 2)
	r.MustSweep(testnode.Listing("plain"))
	expectFormat("once that has gone", 1)

	setClasses(r, "{name: a, isolation: none, interrupts: shared, threads: all}")
	expectFormat("with fields that ask for nothing", 2)
	setClasses(r, "{name: a, interrupts: away}")
	expectFormat("with a class for quiet CPUs", 3)
	r.MustAdmitAs("a", "quiet", twoCPUs)
	setClasses(r, "")
	expectFormat("with a pod of that class", 3)
	expect.NoError(t, r.Release(t.Context(), "quiet"))
	expectFormat("once that has gone too", 1)
	r.Stop()
	testnode.Open(t, config).ExpectPhases("plain:active")
}

func TestAClassThatPinsNothingOutlastsAPowerCut(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Classes = testclass.Parse(t, "{name: a, cpus: shared, memory: unpinned}")
	r := testnode.Open(t, config)
	r.MustAdmitAs("a", "p", twoCPUs)
	config.FS = r.Disk().PowerCut(func(int) int { return 0 })
	config.Classes = testclass.Parse(t, "{name: a}")
	equal(t, "its CPUs", testnode.Open(t, config).MustAdmitAs("a", "p", twoCPUs).Container("c0").CPUs.String(), "")
}
