package placement_test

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
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// hybridConfig has the performance CPUs 0-3, of which 0 is reserved, the isolated 4-5, and the efficient 6-11.
func hybridConfig(t expect.T, offline ...int) berth.Config {
	t.Helper()
	config := testnode.Config(
		t, topology.Synthetic{CoresPerCache: 12, MemoryPerNode: 32 << 30, Offline: cpuset.New(offline...)},
	)
	config.Machine.Isolated = cpuset.New(4, 5)
	config.Machine.Efficient = cpuset.New(6, 7, 8, 9, 10, 11)
	return config
}

func TestAResizeKeepsToAContainersKindOfCPU(t *testing.T) {
	r := testnode.Open(t, hybridConfig(t))
	r.MustAdmit("a", cpus("4"))
	expect.Equal(t, resize(r, cpus("5")), "6-10/0")
	expect.Equal(t, alignmentOf(r.Snapshot(), "a").CPUKind, topology.EfficientCPU)

	expect.Equal(t, resize(r, cpus("7")), "1-2,6-10/0")
	expect.Equal(t, alignmentOf(r.Snapshot(), "a").CPUKind, planner.MixedCPUs)
	expect.Equal(t, resize(r, cpus("9")), "1-3,6-11/0")
}

func TestARepairKeepsToAContainersKindOfCPU(t *testing.T) {
	r := testnode.Open(t, hybridConfig(t))
	r.MustAdmit("a", cpus("4"))
	r.MustAdmit("b", cpus("2"))
	reconfigure(r, hybridConfig(t, 1, 6))
	r.ExpectCPUs("a", "7-10")
	r.ExpectCPUs("b", "2-3")
}

func TestKindsCostNoPodItsPlace(t *testing.T) {
	// Beside the reserved core there is one core of two threads, and four efficient ones of one.
	config := testnode.Config(t, topology.Synthetic{
		CoresPerCache: 6, ThreadsPerCore: 2, MemoryPerNode: 32 << 30, Offline: cpuset.New(8, 9, 10, 11),
	})
	config.Machine.Efficient = cpuset.New(2, 3, 4, 5)
	config.CPU.Options.FullPCPUsOnly = true
	simulate(t, config).admit("a", cpus("4"), cpus("1"))
}

// pmemConfig has 32 GiB on the nodes 0 and 1, and 128 GiB that is not normal on node 2.
func pmemConfig(t expect.T, policy topology.Policy) berth.Config {
	t.Helper()
	config := testnode.Config(
		t, topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30, MemoryOnlyNodes: 1},
	)
	config.Machine.Nodes[2].Memory = 128 << 30
	config.Machine.Nodes[2].MovableOnly = true
	config.Alignment.Policy = policy
	return config
}

func TestMemoryThatIsNotNormalNeverServesAlone(t *testing.T) {
	s := simulate(t, pmemConfig(t, topology.PolicyRestricted))
	expect.Equal(t, s.admit("a", "cpu=500m memory=100Gi").Container("c0").Mems.String(), "0,2")
	expect.Equal(t, alignmentOf(s.Snapshot(), "a").NUMA, planner.NUMAAligned)

	s = simulate(t, pmemConfig(t, topology.PolicySingleNUMANode))
	expect.Mentions(t, s.refuse("a", "cpu=500m memory=40Gi"), "memory takes 2 NUMA nodes", "{2} have no normal memory")
}

func TestARepairMovesNoMemoryToANodeWithoutNormalMemory(t *testing.T) {
	r := testnode.Open(t, pmemConfig(t, topology.PolicyNone))
	r.MustAdmit("a", "cpu=500m memory=30Gi")
	r.MustAdmit("b", "cpu=500m memory=30Gi")
	shrunk := pmemConfig(t, topology.PolicyNone)
	shrunk.Machine.Nodes[1].Memory = 16 << 30
	reconfigure(r, shrunk)
	expect.Equal(t, r.MustStart("b", "1").Mems.String(), "1-2")
}

func TestAPodThatAlreadyHasSuchMemoryKeepsIt(t *testing.T) {
	earlier := pmemConfig(t, topology.PolicyNone)
	earlier.Machine.Nodes[2].MovableOnly = false
	r := testnode.Open(t, earlier)
	r.MustAdmit("a", "cpu=500m memory=40Gi")
	r = restart(r, pmemConfig(t, topology.PolicyNone))
	expect.Equal(t, r.MustStart("a", "1").Mems.String(), "2")
}

func TestNodesWithCPUsComeFirstUnderAStrategyToo(t *testing.T) {
	config := pmemConfig(t, topology.PolicySingleNUMANode)
	config.Machine.Nodes[2].MovableOnly = false
	config.Alignment.Strategy = topology.LeastAllocated
	s := simulate(t, config)
	for i, want := range []string{"0", "1", "1", "0", "2"} {
		expect.Equal(t, s.admit(fmt.Sprint("p", i), "cpu=500m memory=15Gi").Container("c0").Mems.String(), want)
	}
}

func TestWithoutMeminfoOnlyPinnedMemoryIsRefused(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Machine.MissingMeminfo = "proc/meminfo"
	s := simulate(t, config)
	s.admit("web", "burstable cpu=1")
	expect.Mentions(t, s.refuse("a", twoCPUs), "proc/meminfo")

	config = testnode.SmallConfig(t)
	config.Machine.MissingMeminfo = "proc/meminfo"
	config.Memory = memorymanager.Config{}
	expect.Equal(t, simulate(t, config).admit("a", twoCPUs).Container("c0").CPUs.String(), "1,9")
}

// fourNodes has the CPUs 8n to 8n+7 and two GPUs on node n.
func fourNodes(t *testing.T, policy topology.Policy, options cpumanager.Options) *sim {
	t.Helper()
	config := testnode.Config(
		t, topology.Synthetic{Sockets: 2, NodesPerSocket: 2, CoresPerCache: 8, MemoryPerNode: 32 << 30},
	)
	config.Alignment.Policy = policy
	config.CPU.Options = options
	s := simulate(t, config)
	var devices []*api.Device
	for i := range 8 {
		devices = append(devices, berthtest.Device(fmt.Sprint("gpu", i), i/2))
	}
	s.offer(gpu, devices)
	return s
}

func placeOf(s *ledger.Snapshot, pod types.UID) string {
	place := planner.GrantOf(s, s.Pod(pod)).Container("c0")
	return fmt.Sprintf("%v/%v/%s", place.CPUs, place.Mems, strings.Join(place.Devices[gpu], ","))
}

func TestWithoutAPreferredSetCPUsStayByMostOfTheDevices(t *testing.T) {
	s := fourNodes(t, topology.PolicyBestEffort, cpumanager.Options{})
	s.admit("first", cpus("1")+" "+gpu+"=1")
	s.admit("a", cpus("4")+" "+gpu+"=3")
	expect.Equal(t, placeOf(s.Snapshot(), "a"), "8-11/1/gpu1,gpu2,gpu3")
	expect.Equal(t, alignmentOf(s.Snapshot(), "a").NUMA, planner.NUMAMisaligned)
	expect.Equal(t, alignmentOf(s.Snapshot(), "first").NUMA, planner.NUMAAligned)
}

func TestDistributedCPUsFollowTheDevices(t *testing.T) {
	s := fourNodes(t, topology.PolicyBestEffort, cpumanager.Options{DistributeAcrossNUMA: true})
	s.admit("a", cpus("6")+" "+gpu+"=6")
	expect.Equal(t, placeOf(s.Snapshot(), "a"), "1-2,8-9,16-17/0-2/gpu0,gpu1,gpu2,gpu3,gpu4,gpu5")
}

func TestAlignBySocketHoldsBesideAnotherOption(t *testing.T) {
	s := fourNodes(t, topology.PolicyNone, cpumanager.Options{AlignBySocket: true, DistributeAcrossNUMA: true})
	expect.Equal(t, s.admit("a", cpus("16")).Container("c0").CPUs.String(), "16-31")
}

func TestContainersOfAnAlignedPodAreAligned(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Alignment = topology.Alignment{Policy: topology.PolicyRestricted, Scope: topology.ScopePod}
	grant := simulate(t, config).admit("a", "cpu=5 memory=20Gi", "cpu=5 memory=20Gi")
	expect.Equal(t, fmt.Sprint(grant.Alignments()), "[{c0 aligned  performance} {c1 aligned  performance}]")
}

func TestDevicesWithoutANodeAreTakenLast(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	r.Plug(berthtest.PluginConfig{Prefers: true, Behavior: testnode.Preferring("a0", "a1"), Devices: []*api.Device{
		berthtest.Device("a0"), berthtest.Device("a1"), berthtest.Device("a2"),
		berthtest.Device("gpu0", 0), berthtest.Device("gpu1", 1), berthtest.Device("gpu2", 1),
	}})
	r.MustAdmit("a", twoCPUs+" "+gpu+"=3")
	expect.Equal(t, placeOf(r.Snapshot(), "a"), "4,12/1/a0,gpu1,gpu2")
	expect.Mentions(t, r.MustRefuse("b", twoCPUs+" "+gpu+"=4"), "4 requested, free 1 on node 0, 0 on node 1, 2 on no NUMA node")
	r.MustAdmit("b", twoCPUs+" "+gpu+"=1")
	expect.Equal(t, placeOf(r.Snapshot(), "b"), "1,9/0/gpu0")
	grant := r.MustAdmit("c", "init "+gpu+"=1", gpu+"=2")
	expect.Equal(t, fmt.Sprint(grant.Container("c0").Devices[gpu], grant.Container("c1").Devices[gpu]), "[a1] [a1 a2]")
}
