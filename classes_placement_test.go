package berth_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

// twoNodeConfig has two nodes of 16 CPUs, with 31 and 32 GiB to give, and best-effort for pods without a class.
func twoNodeConfig(t *testing.T) berth.Config {
	config := staticConfig(
		t, topology.Synthetic{Sockets: 2, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 32 << 30},
	)
	config.Alignment.Policy = topology.PolicyBestEffort
	config.PodLevelResourceManagers = true
	config.Classes = classesOf(t, `{name: wide, topologyPolicy: fewest-numa-nodes, memory: split},
		{name: whole, topologyPolicy: fewest-numa-nodes, topologyScope: pod},
		{name: cores, topologyPolicy: fewest-numa-nodes, cpuOptions: {full-pcpus-only: true}}`)
	return config
}

func gibibytes(count int) string { return fmt.Sprintf("cpu=1 memory=%dGi", count) }

// memoryOf returns a pod's GiB on each set of nodes.
func (r *rig) memoryOf(pod string) string {
	var parts []string
	for _, block := range r.Snapshot().Pod(testpod.New(pod).UID).Memory() {
		parts = append(parts, fmt.Sprint(block.Nodes, ":", block.Amounts.Of("memory")>>30))
	}
	return strings.Join(parts, " ")
}

// cpusByNode counts all of pod a's.
func (r *rig) cpusByNode() string {
	var counts []int
	for _, node := range r.Config().Machine.Nodes {
		counts = append(counts, r.Snapshot().Pod("a").CPUs().CPUSet().Intersection(node.CPUs).Size())
	}
	return fmt.Sprint(counts)
}

func TestSplitMemoryMakesRoomForItsOwnPod(t *testing.T) {
	t.Run("a later container", func(t *testing.T) {
		r := open(t, twoNodeConfig(t))
		r.admitAs("wide", "a", gibibytes(40), gibibytes(20))
	})
	t.Run("a container that grows", func(t *testing.T) {
		r := open(t, twoNodeConfig(t))
		r.admitAs("wide", "a", "sidecar "+gibibytes(1), gibibytes(50))
		r.resize("sidecar "+gibibytes(8), gibibytes(50))
		r.resize("sidecar "+gibibytes(12), gibibytes(51))
	})
	t.Run("an init container takes turns", func(t *testing.T) {
		r := open(t, twoNodeConfig(t))
		r.admitAs("wide", "a", "init "+gibibytes(40), gibibytes(28))
		var total int64
		for _, block := range r.Snapshot().Pod("a").Memory() {
			total += block.Amounts.Of("memory")
		}
		equal(t, "its GiB", total>>30, 40)
	})
}

func TestSplitMemoryNeverJoinsASetOfNodes(t *testing.T) {
	r := open(t, twoNodeConfig(t))
	r.admit("pinned", gibibytes(34))
	_, err := r.Admit(t.Context(), testpod.InClass("wide", "a", "cpu=20 memory=8Gi"))
	if text := refusalIn(t, err).Error(); !strings.Contains(text, "pod default/pinned has memory on {0-1}") {
		t.Error(text)
	}
}

func TestARepairDividesSplitMemoryAgain(t *testing.T) {
	config := twoNodeConfig(t)
	r := open(t, config)
	r.admitAs("wide", "a", gibibytes(40))
	r.admit("x", gibibytes(10))
	r.admit("y", gibibytes(10))
	config.Memory.Reserved[0] = reservation(0, "3Gi")
	report, err := r.Reconfigure(t.Context(), config)
	must(t, err)
	equal(t, "displaced pods", len(report.Displaced), 0)
	equal(t, "the shares", r.memoryOf("a"), "0:19 1:21")
}

func TestCPUsKeepFollowingTheDevices(t *testing.T) {
	const withGPUs = " memory=1Gi " + gpu + "=4"
	withPlugin := func(t *testing.T, config berthtest.PluginConfig) *rig {
		r := openWithPlugins(t, twoNodeConfig(t))
		r.plug(config)
		return r
	}
	t.Run("in a resize", func(t *testing.T) {
		r := withPlugin(t, berthtest.PluginConfig{})
		r.admitAs("wide", "a", "cpu=16"+withGPUs)
		r.resize("cpu=8" + withGPUs)
		equal(t, "after shrinking", r.cpusByNode(), "[4 4]")
	})
	t.Run("in a repair", func(t *testing.T) {
		r := withPlugin(t, berthtest.PluginConfig{})
		r.admitAs("wide", "a", "cpu=8"+withGPUs)
		config := r.Config()
		config.CPU.Reserved = config.CPU.Reserved.Union(cpuset.New(8, 9, 24, 25))
		_, err := r.Reconfigure(t.Context(), config)
		must(t, err)
		equal(t, "its CPUs", r.cpusByNode(), "[4 4]")
	})
	t.Run("under pod-level resources", func(t *testing.T) {
		r := withPlugin(t, berthtest.PluginConfig{})
		r.admitAs("whole", "a", "pod cpu=8 memory=2Gi", gpu+"=4")
		equal(t, "its CPUs", r.cpusByNode(), "[4 4]")
	})
	t.Run("when a plugin prefers others", func(t *testing.T) {
		behavior := preferring("gpu0", "gpu4", "gpu5", "gpu6", "gpu7")
		r := withPlugin(t, berthtest.PluginConfig{Devices: gpus(8), Prefers: true, Behavior: behavior})
		r.admitAs("wide", "a", "cpu=10 memory=1Gi "+gpu+"=5")
		equal(t, "its CPUs", r.cpusByNode(), "[2 8]")
	})
}

func TestAWidthCountsOnlyCPUsThatThePodCanHave(t *testing.T) {
	config := twoNodeConfig(t)
	config.CPU.Reserved = cpuset.New(0, 1, 8, 9)
	open(t, config).admitAs("cores", "a", "cpu=14 memory=1Gi")

	config = twoNodeConfig(t)
	config.Machine.Isolated = cpuset.New(4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23, 28, 29, 30, 31)
	config.Classes = classesOf(
		t, "{name: dpdk, cpuKind: isolated}, {name: two, topologyPolicy: restricted, memory: unpinned}",
	)
	open(t, config).admitAs("two", "a", "cpu=10 memory=1Gi")
}

func TestARequiredPairIsFoundIfThereIsOne(t *testing.T) {
	paired := func(t *testing.T) *rig {
		config := pcieConfig(t)
		config.Classes = classesOf(t, "{name: paired, devicePairing: required}")
		return openWithPlugins(t, config)
	}
	t.Run("among three resources", func(t *testing.T) {
		r := paired(t)
		r.plugPairs(preferring())
		r.plug(berthtest.PluginConfig{Resource: nvme, Devices: onNode0("0000:13:00.0", "0000:33:00.0")})
		got := allDevices(r.admitAs("paired", "a", onePair+" "+nvme+"=1").Container("c0"))
		equal(t, "its devices", got, "GPU-c 0000:32:00.0 0000:33:00.0")
	})
	t.Run("for a later container", func(t *testing.T) {
		r := paired(t)
		r.plug(berthtest.PluginConfig{Devices: onNode0("GPU-a", "GPU-c")})
		r.plug(berthtest.PluginConfig{Resource: nic, Devices: onNode0("0000:12:00.0")})
		equal(
			t,
			"its devices",
			allDevices(r.admitAs("paired", "a", gpu+"=1", onePair).Container("c1")),
			"GPU-a 0000:12:00.0",
		)
	})
}
