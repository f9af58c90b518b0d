//go:build vm

package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	shardSize = flag.Int("shard-size", 30, "how many specs TestAll runs in one guest")
	only      = flag.String("only", "", "a regular expression for the file:line of the specs that TestAll is to run now")
)

// coveredFile matches the suite's files about what Berth replaces or wraps.
var coveredFile = regexp.MustCompile(`/test/e2e_node/(` +
	`(cpu|memory|topology|device)_manager|device_plugin|podresources|dra|hugepages|` +
	`(node_|pods_)?container_manager|(container_)?restart|pod_resize` +
	`)\w*_test\.go$|/test/e2e/common/node/pod_\w*resize\.go$`)

// leftOut starts 100 pods and kills containerd six times, to see whether the network plugin leaks addresses.
const leftOut = pattern("Restart ... should recover from ip leak")

// wantsMoreNodes matches the messages of the specs that a guest with 2 NUMA nodes cannot host.
var wantsMoreNodes = regexp.MustCompile(`(?i)NUMA`)

// TestAll is the long run. It keeps each shard's results, and goes on from there when it is run again.
func TestAll(t *testing.T) {
	specs := listSpecs(t)
	results := openResults(t)

	results.fill(t, "berth", berthed, 2, specs)
	results.fill(t, "berth, on 4 NUMA nodes", berthed, 4, results.where(specs, berthed, func(r result) bool {
		return r.State == skipped && wantsMoreNodes.MatchString(r.Message)
	}))
	for _, numaNodes := range []int{2, 4} {
		failures := results.where(specs, berthed, func(r result) bool { return r.failed() && r.NUMANodes == numaNodes })
		results.fill(t, fmt.Sprintf("stock, on %d NUMA nodes", numaNodes), stock, numaNodes, failures)
	}
	judgeAll(t, specs, results)
}

// listSpecs asks the suite once, in a guest, since even a dry run changes the machine.
func listSpecs(t *testing.T) []spec {
	t.Helper()
	out := outDir("list")
	report := filepath.Join(out, "report.json")
	if _, err := os.Stat(report); err != nil {
		shard{kubelet: stock, numaNodes: 2, focus: []string{"."}}.run(t, out, "--ginkgo.dry-run")
	}
	return slices.DeleteFunc(readReport(t, report), func(s spec) bool {
		return !coveredFile.MatchString(s.file) || leftOut.matches(s)
	})
}

// fill runs those of the specs that have no result yet with this kubelet and machine.
func (r *results) fill(t *testing.T, name, kubelet string, numaNodes int, specs []spec) {
	t.Helper()
	wanted := regexp.MustCompile(*only)
	byNeeds := map[needs][]spec{}
	for _, s := range specs {
		if r.of(s, kubelet).NUMANodes < numaNodes && wanted.MatchString(s.String()) {
			byNeeds[needsOf(s)] = append(byNeeds[needsOf(s)], s)
		}
	}
	t.Run(name, func(t *testing.T) {
		for needs, specs := range byNeeds {
			for chunk := range slices.Chunk(specs, *shardSize) {
				t.Run(chunk[0].String(), func(t *testing.T) {
					t.Parallel()
					s := shard{kubelet: kubelet, numaNodes: numaNodes, needs: needs}
					for _, spec := range chunk {
						s.focus = append(s.focus, regexp.QuoteMeta(spec.name)+"$")
					}
					out := outDir("all", fmt.Sprintf("%s-%s-%d", kubelet, strings.ReplaceAll(chunk[0].String(), ":", "-"), time.Now().Unix()))
					r.add(t, s, s.run(t, out))
				})
			}
		}
	})
}

// judgeAll logs the counts, and each spec that has not passed.
func judgeAll(t *testing.T, specs []spec, results *results) {
	t.Helper()
	counts := map[string]int{}
	for _, s := range specs {
		ours, theirs := results.of(s, berthed), results.of(s, stock)
		outcome, fine := outcomeOf(s, ours, theirs)
		counts[outcome]++
		switch {
		case !fine:
			t.Errorf("%s: %s: %s", s, outcome, ours.Message)
		case ours.State != passed:
			t.Logf("%s: %s: %s", s, outcome, ours.Message)
		}
	}
	t.Logf("of %d specs: %v", len(specs), counts)
}
