//go:build vm

package vm

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

var (
	runtimes      = flag.String("runtimes", "", "folders with a containerd and its shim each, for the agent's tests")
	oldestKubelet = flag.String("oldest-kubelet", "", "a kubelet that TestRuntime also runs, on the first runtime")
)

func TestAgent(t *testing.T) { onEachRuntime(t) }

func TestCrowd(t *testing.T) { onEachRuntime(t) }

func TestRuntime(t *testing.T) {
	onEachRuntime(t)
	if *oldestKubelet != "" {
		t.Run("oldest-kubelet", func(t *testing.T) {
			runWithPrograms(t, "TestRuntime", append(programsIn(t, strings.Fields(*runtimes)[0]), *oldestKubelet))
		})
	}
}

// TestDefaults has two guests with 100 pods each, which takes half as long as one with 200.
func TestDefaults(t *testing.T) {
	for seed := range 2 {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			out := outDir(t)
			guest := guestFor("TestDefaults", out)
			guest.KernelOptions = append(guest.KernelOptions, fmt.Sprint("berth_seed=", seed))
			finish(t, start(t.Context(), t, guest), out)
		})
	}
}

func onEachRuntime(t *testing.T) {
	if *runtimes == "" {
		t.Skip("it needs -runtimes; see the Makefile")
	}
	t.Parallel()
	test := t.Name()
	for dir := range strings.FieldsSeq(*runtimes) {
		t.Run(filepath.Base(dir), func(t *testing.T) { runWithPrograms(t, test, programsIn(t, dir)) })
	}
}

func programsIn(t *testing.T, dir string) []string {
	t.Helper()
	programs, err := filepath.Glob(filepath.Join(dir, "*"))
	expect.NoError(t, err)
	return programs
}

// runWithPrograms runs a guest's test, which puts the given programs in the place of its own.
func runWithPrograms(t *testing.T, test string, programs []string) {
	t.Parallel()
	out := outDir(t)
	dir := filepath.Join(out, "programs")
	expect.NoError(t, os.Mkdir(dir, 0o750))
	for _, program := range programs {
		expect.NoError(t, os.Link(program, filepath.Join(dir, filepath.Base(program))))
	}
	finish(t, boot(t.Context(), t, test, out), out)
}
