//go:build vm

package e2e

import (
	"path"
	"path/filepath"
	"regexp"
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
	images         string
	kubeletGates   string
	apiServerGates string
	kubeletFlags   string
	criProxy       bool
	noSMT          bool
	// noOtherPods is for specs that count admissions. Others leave pods behind, which a restart admits again.
	noOtherPods bool
	// quickExec is for specs that run dozens of commands in containers with a fiftieth of a CPU. Each takes runc
	// eight seconds there, so these specs get crun, and a small machine.
	quickExec bool
}

const (
	volumeResizes = "InPlacePodVerticalScalingMemoryBackedVolumes=true"
	olderDRA      = "ResourceHealthStatus=false,ResourceHealthStatusMessage=false," +
		"DRAConsumableCapacity=false,DRAFractionalCapacityRange=false"
	healthOfShares = "ResourceHealthStatus=true,DRAConsumableCapacity=true"
)

// wantsOlderDRA matches the specs that skip themselves unless they find some gates off.
var wantsOlderDRA = regexp.MustCompile(`Resource Health.*(ShareID|gate is disabled)`)

// wantsGatesBothWays skips itself if the suite has its two gates on, and fails unless the kubelet has.
const wantsGatesBothWays = pattern("Resource Health with ShareID ... should reflect device health changes")

// wantsNoSMT would expect a pod on the reserved CPU, where a core's threads have adjacent numbers.
const wantsNoSMT = pattern("Topology Manager ... run Topology Manager policy test suite")

// wantsOddNodes asks for more CPUs than there are, unless each NUMA node has an odd number, and at least 5.
const wantsOddNodes = pattern("Topology Manager ... prefer-closest-numa policy option test suite")

func needsOf(s spec) needs {
	if wantsGatesBothWays.matches(s) {
		return needs{kubeletGates: olderDRA, kubeletFlags: "--feature-gates=" + healthOfShares}
	}
	if wantsNoSMT.matches(s) || wantsOddNodes.matches(s) {
		return needs{noSMT: true}
	}
	if wantsOlderDRA.MatchString(s.name) {
		return needs{kubeletGates: olderDRA}
	}
	switch path.Base(s.file) {
	case "container_manager_test.go":
		return needs{images: "agnhost nginx"}
	case "device_manager_test.go", "device_plugin_test.go", "device_plugin_multiple_test.go", "podresources_test.go":
		return needs{images: "plugin"}
	case "container_restart_test.go", "pod_resize_criproxy_linux_test.go":
		return needs{kubeletGates: volumeResizes, apiServerGates: volumeResizes, criProxy: true}
	case "topology_manager_metrics_test.go":
		return needs{noOtherPods: true}
	case "pod_resize.go":
		return needs{kubeletGates: volumeResizes, apiServerGates: volumeResizes, quickExec: true}
	case "pod_level_resources_resize.go":
		return needs{quickExec: true}
	default:
		return needs{}
	}
}

// run returns the specs that the suite has run or skipped. Its logs stay in out.
func (s shard) run(t *testing.T, out string, flags ...string) []spec {
	t.Helper()
	command := []string{"env", "IMAGES=" + s.needs.images}
	if s.needs.quickExec {
		command = append(command, "CRUN=yes")
	}
	command = append(command, "run-suite", s.kubelet)
	if s.needs.kubeletGates != "" {
		command = append(command, "--feature-gates="+s.needs.kubeletGates)
	}
	if s.needs.apiServerGates != "" {
		command = append(command, "--service-feature-gates="+s.needs.apiServerGates)
	}
	if s.needs.kubeletFlags != "" {
		command = append(command, "--kubelet-flags="+s.needs.kubeletFlags)
	}
	if s.needs.criProxy {
		command = append(command, "--cri-proxy-enabled")
	}
	for _, focus := range s.focus {
		command = append(command, "--ginkgo.focus="+focus)
	}
	m := machine{numaNodes: s.numaNodes, noSMT: s.needs.noSMT, small: s.needs.quickExec}
	status := runInGuest(t, out, m, slices.Concat(command, flags)...)
	specs := readReport(t, filepath.Join(out, "report.json"))
	if len(specs) == 0 {
		t.Fatalf("the suite ran no spec, and ended with status %s; its logs are in %s", status, out)
	}
	return specs
}
