//go:build vm

package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

// stages are the records that the guest's TestRecord writes.
var stages = []string{"0-idle", "1-start", "2-resize", "3-restart", "4-offline", "5-online", "6-reserved-cgroup"}

// absent stands for a fact that one of the records lacks.
const absent = "(absent)"

const isAbsent = `^\(absent\)$`

// A difference is one that is allowed. Its fields are regular expressions, and an empty one matches anything.
type difference struct{ stage, fact, stock, berth string }

// allowed has a row in docs/kubelet-compatibility.md for each entry.
var allowed = []difference{
	{fact: `^metrics/berth_`, stock: isAbsent},
	{fact: `^metrics/kubelet_container_aligned_compute_resources_.*boundary=numa_node`, stock: isAbsent},
	{fact: `^metrics/kubelet_cpu_manager_allocation_per_numa`, stock: isAbsent},
	{stage: `^[2-6]`, fact: `\[huge-shared\][^/]*/hugetlb\.2MB\.(rsvd\.)?max$`, stock: `^0$`, berth: `^8388608$`},
	{stage: `^[3-6]`, fact: `^metrics/kubelet_resource_manager_.*=node`, stock: isAbsent},
	{stage: `offline`, fact: `/cpuset\.cpus$`, stock: `^0-1,11-15$`, berth: `^0-1,11-14$`},
}

func (d difference) covers(stage, fact, theirs, ours string) bool {
	matches := func(expression, text string) bool { return regexp.MustCompile(expression).MatchString(text) }
	return matches(d.stage, stage) && matches(d.fact, fact) && matches(d.stock, theirs) && matches(d.berth, ours)
}

// TestSideBySide has each kubelet run the same pods in a guest of its own, and compares the two nodes.
func TestSideBySide(t *testing.T) {
	for _, driver := range []string{"systemd", "cgroupfs"} {
		t.Run(driver, func(t *testing.T) {
			recorded := t.Run("record", func(t *testing.T) {
				for _, kubelet := range []string{stock, berthed} {
					t.Run(kubelet, func(t *testing.T) {
						t.Parallel()
						record(t, driver, kubelet)
					})
				}
			})
			if recorded {
				for _, stage := range stages {
					compare(t, driver, stage)
				}
			}
		})
	}
}

func record(t *testing.T, driver, kubelet string) {
	t.Helper()
	out := outDir("side-by-side", driver, kubelet)
	status := runInGuest(t, out, machine{numaNodes: 2},
		"guest.test", "-test.v", "-test.run=^TestRecord$", "-kubelet="+kubelet, "-cgroup-driver="+driver)
	if status != "0" {
		t.Fatalf("the guest's test failed; its logs are in %s", out)
	}
}

func compare(t *testing.T, driver, stage string) {
	t.Helper()
	theirs, ours := readFacts(t, driver, stock, stage), readFacts(t, driver, berthed, stage)
	all := maps.Clone(theirs)
	maps.Copy(all, ours)
	listed := 0
	for _, fact := range slices.Sorted(maps.Keys(all)) {
		their, our := valueOf(theirs, fact), valueOf(ours, fact)
		switch {
		case their == our:
		case slices.ContainsFunc(allowed, func(d difference) bool { return d.covers(stage, fact, their, our) }):
			listed++
		default:
			t.Errorf("%s: %s is %q under the stock kubelet, and %q under Berth", stage, fact, their, our)
		}
	}
	t.Logf("%s: %d facts, with %d listed differences", stage, len(all), listed)
}

func readFacts(t *testing.T, driver, kubelet, stage string) (facts map[string]string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(outDir("side-by-side", driver, kubelet), stage+".json"))
	expect.NoError(t, err)
	expect.NoError(t, json.Unmarshal(text, &facts))
	return facts
}

func valueOf(facts map[string]string, fact string) string {
	if value, found := facts[fact]; found {
		return value
	}
	return absent
}
