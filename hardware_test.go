package berth_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// hybridConfig has the performance CPUs 0-3, of which 0 is reserved, the isolated 4-5, and the efficient 6-11.
func hybridConfig(t failer, offline ...int) berth.Config {
	t.Helper()
	config := staticConfig(
		t, topology.Synthetic{CoresPerCache: 12, MemoryPerNode: 32 << 30, Offline: cpuset.New(offline...)},
	)
	config.Machine.Isolated = cpuset.New(4, 5)
	config.Machine.Efficient = cpuset.New(6, 7, 8, 9, 10, 11)
	return config
}

func (r *rig) alignmentOf(name string) berth.Alignment {
	s := r.Snapshot()
	return planner.GrantOf(s, s.Pod(types.UID(name))).Alignments()[0]
}

func TestAResizeKeepsToAContainersKindOfCPU(t *testing.T) {
	r := open(t, hybridConfig(t))
	r.admit("a", cpus("4"))
	same(t, r.resize(cpus("5")), "6-10/0")
	same(t, r.alignmentOf("a").CPUKind, topology.EfficientCPU)

	same(t, r.resize(cpus("7")), "1-2,6-10/0")
	same(t, r.alignmentOf("a").CPUKind, planner.MixedCPUs)
	same(t, r.resize(cpus("9")), "1-3,6-11/0")
}

func TestARepairKeepsToAContainersKindOfCPU(t *testing.T) {
	r := open(t, hybridConfig(t))
	r.admit("a", cpus("4"))
	r.admit("b", cpus("2"))
	r.reconfigure(hybridConfig(t, 1, 6))
	r.expectCPUs("a", "7-10")
	r.expectCPUs("b", "2-3")
}

func TestKindsCostNoPodItsPlace(t *testing.T) {
	// Beside the reserved core there is one core of two threads, and four efficient ones of one.
	config := staticConfig(t, topology.Synthetic{
		CoresPerCache: 6, ThreadsPerCore: 2, MemoryPerNode: 32 << 30, Offline: cpuset.New(8, 9, 10, 11),
	})
	config.Machine.Efficient = cpuset.New(2, 3, 4, 5)
	config.CPU.Options.FullPCPUsOnly = true
	open(t, config).admit("a", cpus("4"), cpus("1"))
}

// pmemConfig has 32 GiB on the nodes 0 and 1, and 128 GiB that is not normal on node 2.
func pmemConfig(t failer, policy topology.Policy) berth.Config {
	t.Helper()
	config := staticConfig(
		t, topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30, MemoryOnlyNodes: 1},
	)
	config.Machine.Nodes[2].Memory = 128 << 30
	config.Machine.Nodes[2].MovableOnly = true
	config.Alignment.Policy = policy
	return config
}

func TestMemoryThatIsNotNormalNeverServesAlone(t *testing.T) {
	r := open(t, pmemConfig(t, topology.PolicyRestricted))
	same(t, r.admit("a", "cpu=500m memory=100Gi").Container("c0").Mems.String(), "0,2")
	same(t, r.alignmentOf("a").NUMA, planner.NUMAAligned)

	r = open(t, pmemConfig(t, topology.PolicySingleNUMANode))
	mentions(t, r.refuse("a", "cpu=500m memory=40Gi"), "memory takes 2 NUMA nodes", "{2} have no normal memory")
}

func TestARepairMovesNoMemoryToANodeWithoutNormalMemory(t *testing.T) {
	r := open(t, pmemConfig(t, topology.PolicyNone))
	r.admit("a", "cpu=500m memory=30Gi")
	r.admit("b", "cpu=500m memory=30Gi")
	shrunk := pmemConfig(t, topology.PolicyNone)
	shrunk.Machine.Nodes[1].Memory = 16 << 30
	r.reconfigure(shrunk)
	same(t, r.start("b", "1").Mems.String(), "1-2")
}

func TestAPodThatAlreadyHasSuchMemoryKeepsIt(t *testing.T) {
	earlier := pmemConfig(t, topology.PolicyNone)
	earlier.Machine.Nodes[2].MovableOnly = false
	r := open(t, earlier)
	r.admit("a", "cpu=500m memory=40Gi")
	r = r.restart(pmemConfig(t, topology.PolicyNone))
	same(t, r.start("a", "1").Mems.String(), "2")
}

func TestNodesWithCPUsComeFirstUnderAStrategyToo(t *testing.T) {
	config := pmemConfig(t, topology.PolicySingleNUMANode)
	config.Machine.Nodes[2].MovableOnly = false
	config.Alignment.Strategy = topology.LeastAllocated
	r := open(t, config)
	for i, want := range []string{"0", "1", "1", "0", "2"} {
		same(t, r.admit(fmt.Sprint("p", i), "cpu=500m memory=15Gi").Container("c0").Mems.String(), want)
	}
}

func TestWithoutMeminfoOnlyPinnedMemoryIsRefused(t *testing.T) {
	config := smallConfig(t)
	config.Machine.MissingMeminfo = "proc/meminfo"
	r := open(t, config)
	r.admit("web", "burstable cpu=1")
	mentions(t, r.refuse("a", twoCPUs), "proc/meminfo")

	config = smallConfig(t)
	config.Machine.MissingMeminfo = "proc/meminfo"
	config.Memory = memorymanager.Config{}
	same(t, open(t, config).admit("a", twoCPUs).Container("c0").CPUs.String(), "1,9")
}

// fourNodes has the CPUs 8n to 8n+7 and two GPUs on node n.
func fourNodes(t *testing.T, policy topology.Policy, options cpumanager.Options) *rig {
	t.Helper()
	config := staticConfig(
		t, topology.Synthetic{Sockets: 2, NodesPerSocket: 2, CoresPerCache: 8, MemoryPerNode: 32 << 30},
	)
	config.Alignment.Policy = policy
	config.CPU.Options = options
	r := openWithPlugins(t, config)
	var plugin berthtest.PluginConfig
	for i := range 8 {
		plugin.Devices = append(plugin.Devices, berthtest.Device(fmt.Sprint("gpu", i), i/2))
	}
	r.plug(plugin)
	return r
}

func placeOf(grant berth.Grant) string {
	place := grant.Container("c0")
	return fmt.Sprintf("%v/%v/%s", place.CPUs, place.Mems, strings.Join(place.Devices[gpu], ","))
}

func TestWithoutAPreferredSetCPUsStayByMostOfTheDevices(t *testing.T) {
	r := fourNodes(t, topology.PolicyBestEffort, cpumanager.Options{})
	r.admit("first", cpus("1")+" "+gpu+"=1")
	same(t, placeOf(r.admit("a", cpus("4")+" "+gpu+"=3")), "8-11/1/gpu1,gpu2,gpu3")
	same(t, r.alignmentOf("a").NUMA, planner.NUMAMisaligned)
	same(t, r.alignmentOf("first").NUMA, planner.NUMAAligned)
}

func TestDistributedCPUsFollowTheDevices(t *testing.T) {
	r := fourNodes(t, topology.PolicyBestEffort, cpumanager.Options{DistributeAcrossNUMA: true})
	same(t, placeOf(r.admit("a", cpus("6")+" "+gpu+"=6")), "1-2,8-9,16-17/0-2/gpu0,gpu1,gpu2,gpu3,gpu4,gpu5")
}

func TestAlignBySocketHoldsBesideAnotherOption(t *testing.T) {
	r := fourNodes(t, topology.PolicyNone, cpumanager.Options{AlignBySocket: true, DistributeAcrossNUMA: true})
	same(t, r.admit("a", cpus("16")).Container("c0").CPUs.String(), "16-31")
}

func TestContainersOfAnAlignedPodAreAligned(t *testing.T) {
	config := smallConfig(t)
	config.Alignment = topology.Alignment{Policy: topology.PolicyRestricted, Scope: topology.ScopePod}
	grant := open(t, config).admit("a", "cpu=5 memory=20Gi", "cpu=5 memory=20Gi")
	same(t, fmt.Sprint(grant.Alignments()), "[{c0 aligned  performance} {c1 aligned  performance}]")
}

func TestDevicesWithoutANodeAreTakenLast(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	r.plug(berthtest.PluginConfig{Prefers: true, Behavior: preferring("a0", "a1"), Devices: []*api.Device{
		berthtest.Device("a0"), berthtest.Device("a1"), berthtest.Device("a2"),
		berthtest.Device("gpu0", 0), berthtest.Device("gpu1", 1), berthtest.Device("gpu2", 1),
	}})
	same(t, placeOf(r.admit("a", twoCPUs+" "+gpu+"=3")), "4,12/1/a0,gpu1,gpu2")
	mentions(t, r.refuse("b", twoCPUs+" "+gpu+"=4"), "4 requested, free 1 on node 0, 0 on node 1, 2 on no NUMA node")
	same(t, placeOf(r.admit("b", twoCPUs+" "+gpu+"=1")), "1,9/0/gpu0")
	same(t, devicesOf(r.admit("c", "init "+gpu+"=1", gpu+"=2")), "a1 a1,a2")
}
