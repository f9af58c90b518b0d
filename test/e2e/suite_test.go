//go:build vm

package e2e

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"testing"
)

// A shard is one run of the node suite, in a guest of its own.
type shard struct {
	kubelet   string
	numaNodes int
	needs     needs
	focus     []string // regular expressions for the specs' names
}

// needs are what the specs of some files want, and would slow down or disturb the others.
type needs struct {
	images   string
	criProxy bool
}

func needsOf(s spec) needs {
	switch path.Base(s.file) {
	case "container_manager_test.go":
		return needs{images: "agnhost nginx"}
	case "device_manager_test.go", "device_plugin_test.go", "device_plugin_multiple_test.go", "podresources_test.go":
		return needs{images: "plugin"}
	case "container_restart_test.go", "pod_resize_criproxy_linux_test.go":
		return needs{criProxy: true}
	default:
		return needs{}
	}
}

// run returns the specs that the suite has run or skipped. Its logs stay in out.
func (s shard) run(t *testing.T, out string, flags ...string) []spec {
	t.Helper()
	command := []string{"env", "IMAGES=" + s.needs.images, "run-suite", s.kubelet}
	if s.needs.criProxy {
		const gates = "InPlacePodVerticalScalingMemoryBackedVolumes=true"
		command = append(command, "--cri-proxy-enabled", "--feature-gates="+gates, "--service-feature-gates="+gates)
	}
	for _, focus := range s.focus {
		command = append(command, "--ginkgo.focus="+focus)
	}
	status := runInGuest(t, out, s.numaNodes, slices.Concat(command, flags)...)
	specs := readReport(t, filepath.Join(out, "report.json"))
	if len(specs) == 0 {
		t.Fatalf("the suite ran no spec, and ended with status %s; its logs are in %s", status, out)
	}
	return specs
}

// selected are the specs of "make test-e2e", in one list for each guest.
var selected = [][]pattern{}

// TestSelected is the short run. Each spec must pass, unless it is an expected failure, which must fail.
func TestSelected(t *testing.T) {
	for i, patterns := range selected {
		t.Run(fmt.Sprint("guest ", i), func(t *testing.T) {
			t.Parallel()
			s := shard{kubelet: berthed, numaNodes: 2, needs: needs{images: "plugin"}}
			for _, p := range patterns {
				s.focus = append(s.focus, p.regexp())
			}
			out := outDir("selected", fmt.Sprint(i))
			specs := s.run(t, out)
			for _, spec := range specs {
				t.Logf("%s: %s in %.0f s", spec, spec.state, spec.duration.Seconds())
			}
			for _, fault := range judgeSelected(patterns, specs) {
				t.Errorf("%s; the logs are in %s", fault, out)
			}
		})
	}
}

func judgeSelected(patterns []pattern, specs []spec) (faults []string) {
	for _, p := range patterns {
		if !slices.ContainsFunc(specs, p.matches) {
			faults = append(faults, fmt.Sprintf("no spec is named %q", p))
		}
	}
	for _, s := range specs {
		switch {
		case s.state == skipped:
			faults = append(faults, fmt.Sprintf("%s was skipped: %s", s, s.message))
		case s.failed() && !isExpectedFailure(s):
			faults = append(faults, fmt.Sprintf("%s failed: %s", s, s.message))
		case !s.failed() && isExpectedFailure(s):
			faults = append(faults, fmt.Sprintf("%s passed, and is listed as an expected failure", s))
		}
	}
	return faults
}

// expectedFailures are the specs that the stock kubelet passes, and in which Berth differs on purpose.
// Each has a row in docs/kubelet-compatibility.md.
var expectedFailures = []pattern{
	"Device Plugin ... assignments across node reboots if fails admission",
	"Device Manager ... fail with admission error after kubelet restart in case device plugin hasn't re-registered",
}

func isExpectedFailure(s spec) bool {
	return slices.ContainsFunc(expectedFailures, func(p pattern) bool { return p.matches(s) })
}
