package placement_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// twoNodeConfig has two nodes of 16 CPUs, with 31 and 32 GiB to give, and best-effort for pods without a class.
func twoNodeConfig(t *testing.T) berth.Config {
	config := testnode.Config(
		t, topology.Synthetic{Sockets: 2, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 32 << 30},
	)
	config.Alignment.Policy = topology.PolicyBestEffort
	config.PodLevelResourceManagers = true
	config.Classes = testclass.Parse(t, `{name: wide, topologyPolicy: fewest-numa-nodes, memory: split},
		{name: whole, topologyPolicy: fewest-numa-nodes, topologyScope: pod},
		{name: cores, topologyPolicy: fewest-numa-nodes, cpuOptions: {full-pcpus-only: true}}`)
	return config
}

func gibibytes(count int) string { return fmt.Sprintf("cpu=1 memory=%dGi", count) }

// memoryOf returns a pod's GiB on each set of nodes.
func memoryOf(r *testnode.Rig, pod string) string {
	var parts []string
	for _, block := range r.Snapshot().Pod(testpod.New(pod).UID).Memory() {
		parts = append(parts, fmt.Sprint(block.Nodes, ":", block.Amounts.Of("memory")>>30))
	}
	return strings.Join(parts, " ")
}

// cpusByNode counts all of pod a's.
func cpusByNode(r *testnode.Rig) string {
	var counts []int
	for _, node := range r.Config().Machine.Nodes {
		counts = append(counts, r.Snapshot().Pod("a").CPUs().CPUSet().Intersection(node.CPUs).Size())
	}
	return fmt.Sprint(counts)
}

func TestSplitMemoryMakesRoomForItsOwnPod(t *testing.T) {
	t.Run("a later container", func(t *testing.T) {
		simulate(t, twoNodeConfig(t)).admitAs("wide", "a", gibibytes(40), gibibytes(20))
	})
	t.Run("a container that grows", func(t *testing.T) {
		r := testnode.Open(t, twoNodeConfig(t))
		r.MustAdmitAs("wide", "a", "sidecar "+gibibytes(1), gibibytes(50))
		resize(r, "sidecar "+gibibytes(8), gibibytes(50))
		resize(r, "sidecar "+gibibytes(12), gibibytes(51))
	})
	t.Run("an init container reuses the CPUs", func(t *testing.T) {
		s := simulate(t, twoNodeConfig(t))
		s.admitAs("wide", "a", "init "+gibibytes(40), gibibytes(28))
		var total int64
		for _, block := range s.Snapshot().Pod("a").Memory() {
			total += block.Amounts.Of("memory")
		}
		expect.Equal(t, total>>30, 40)
	})
}

func TestSplitMemoryNeverJoinsASetOfNodes(t *testing.T) {
	s := simulate(t, twoNodeConfig(t))
	s.admit("pinned", gibibytes(34))
	_, err := s.try(testpod.InClass("wide", "a", "cpu=20 memory=8Gi"))
	if text := expect.ErrorAs[*berth.Refusal](t, err).Error(); !strings.Contains(text, "pod default/pinned has memory on {0-1}") {
		t.Error(text)
	}
}

func TestARepairDividesSplitMemoryAgain(t *testing.T) {
	config := twoNodeConfig(t)
	r := testnode.Open(t, config)
	r.MustAdmitAs("wide", "a", gibibytes(40))
	r.MustAdmit("x", gibibytes(10))
	r.MustAdmit("y", gibibytes(10))
	config.Memory.Reserved[0] = reservation(0, "3Gi")
	report, err := r.Reconfigure(t.Context(), config)
	expect.NoError(t, err)
	expect.Equal(t, len(report.Displaced), 0)
	expect.Equal(t, memoryOf(r, "a"), "0:19 1:21")
}

func TestCPUsKeepFollowingTheDevices(t *testing.T) {
	const withGPUs = " memory=1Gi " + gpu + "=4"
	withPlugin := func(t *testing.T, config berthtest.PluginConfig) *testnode.Rig {
		r := testnode.OpenWithPlugins(t, twoNodeConfig(t))
		r.Plug(config)
		return r
	}
	t.Run("in a resize", func(t *testing.T) {
		r := withPlugin(t, berthtest.PluginConfig{})
		r.MustAdmitAs("wide", "a", "cpu=16"+withGPUs)
		resize(r, "cpu=8"+withGPUs)
		expect.Equal(t, cpusByNode(r), "[4 4]")
	})
	t.Run("in a repair", func(t *testing.T) {
		r := withPlugin(t, berthtest.PluginConfig{})
		r.MustAdmitAs("wide", "a", "cpu=8"+withGPUs)
		config := r.Config()
		config.CPU.Reserved = config.CPU.Reserved.Union(cpuset.New(8, 9, 24, 25))
		_, err := r.Reconfigure(t.Context(), config)
		expect.NoError(t, err)
		expect.Equal(t, cpusByNode(r), "[4 4]")
	})
	t.Run("under pod-level resources", func(t *testing.T) {
		r := withPlugin(t, berthtest.PluginConfig{})
		r.MustAdmitAs("whole", "a", "pod cpu=8 memory=2Gi", gpu+"=4")
		expect.Equal(t, cpusByNode(r), "[4 4]")
	})
	t.Run("when a plugin prefers others", func(t *testing.T) {
		behavior := testnode.Preferring("gpu0", "gpu4", "gpu5", "gpu6", "gpu7")
		r := withPlugin(t, berthtest.PluginConfig{Devices: testnode.GPUs(8), Prefers: true, Behavior: behavior})
		r.MustAdmitAs("wide", "a", "cpu=10 memory=1Gi "+gpu+"=5")
		expect.Equal(t, cpusByNode(r), "[2 8]")
	})
}

func TestAWidthCountsOnlyCPUsThatThePodCanHave(t *testing.T) {
	config := twoNodeConfig(t)
	config.CPU.Reserved = cpuset.New(0, 1, 8, 9)
	simulate(t, config).admitAs("cores", "a", "cpu=14 memory=1Gi")

	config = twoNodeConfig(t)
	config.Machine.Isolated = cpuset.New(4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23, 28, 29, 30, 31)
	config.Classes = testclass.Parse(
		t, "{name: dpdk, cpuKind: isolated}, {name: two, topologyPolicy: restricted, memory: unpinned}",
	)
	simulate(t, config).admitAs("two", "a", "cpu=10 memory=1Gi")
}

func TestTheFirstClassThatSelectsAPodAppliesUnlessItNamesOne(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Classes = testclass.Parse(t, `{name: plain}, {name: named},
		{name: telco, namespaces: [telco], selector: {}},
		{name: web, selector: {matchLabels: {app: web}}},
		{name: any, selector: {matchExpressions: [{key: app, operator: Exists}]}}`)
	config.Classes.Default = "plain"
	r := testnode.Open(t, config)
	classOf := func(uid, named, namespace, app string) string {
		pod := testpod.InClass(named, uid, "burstable cpu=1")
		pod.Namespace = namespace
		if app != "" {
			pod.Labels = map[string]string{"app": app}
		}
		grant, err := r.Admit(t.Context(), pod)
		expect.NoError(t, err)
		return grant.Class()
	}
	expect.Equal(t, classOf("a", "", "default", ""), "plain")
	expect.Equal(t, classOf("b", "", "default", "web"), "web")
	expect.Equal(t, classOf("c", "", "default", "db"), "any")
	expect.Equal(t, classOf("d", "", "telco", "web"), "telco")
	expect.Equal(t, classOf("e", "named", "telco", "web"), "named")
	expect.Equal(t, classOf("b", "", "default", "db"), "web") // a new label does not change an admitted pod's class
}

func TestAnEncodedViewKnowsClasses(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Machine.Isolated = cpuset.New(7, 15)
	config.Classes = testclass.Parse(t, `
		{name: wide, topologyPolicy: fewest-numa-nodes, topologyScope: pod, memory: split, devicePairing: required},
		{name: fast, namespaces: [telco], cpus: exclusive-and-shared, cpuKind: isolated, cpuOptions: {full-pcpus-only: true}}`)
	config.Classes.Default = "wide"
	s := simulate(t, config)
	s.admit("p", "cpu=2 memory=40Gi")
	data, err := s.Encode()
	expect.NoError(t, err)
	view, err := planner.Decode(data)
	expect.NoError(t, err)
	got, want := view.Snapshot().Pod("p"), s.Snapshot().Pod("p")
	if !reflect.DeepEqual(view.Config().Classes, config.Classes) || !reflect.DeepEqual(got.Class, want.Class) {
		t.Errorf("it has the classes %+v, and the pod %+v", view.Config().Classes, got.Class)
	}
	expect.Equal(t, fmt.Sprint(got.Memory()), "[{0 [{memory 21474836480}]} {1 [{memory 21474836480}]}]")

	place := planner.Place{Container: "c0", Mems: cpuset.New(0, 1)}
	view, err = view.WithAt(testpod.New("q", "cpu=500m memory=20Gi"), place)
	expect.NoError(t, err)
	expect.Equal(t, len(view.Snapshot().Pod("q").Memory()), 2)
}

// Such a node has isolcpus=managed_irq and nohz_full, for all CPUs but the reserved ones.
func TestTheConfigurationNamesIsolatedCPUs(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Classes = testclass.Parse(t, `{name: fast, cpuKind: isolated},
		{name: mixed, cpuKind: isolated, cpus: exclusive-and-shared}`)
	r := testnode.Open(t, config)
	_, err := r.Admit(t.Context(), testpod.InClass("fast", "a", twoCPUs))
	expect.Mentions(t, err, "isolated")

	config.Classes.IsolatedCPUs = topology.SetOf(config.Machine.CPUs.Difference(config.CPU.Reserved))
	_, err = r.SetClasses(t.Context(), config.Classes)
	expect.NoError(t, err)
	expect.Equal(t, r.Snapshot().SharedCPUs().String(), "0,8")
	r.MustAdmitAs("mixed", "beside the reserved CPUs", "cpu=6500m memory=1Gi")
	expect.Equal(t, r.MustStart("beside the reserved CPUs", "1").CPUs.String(), "0-3,8-11")
	r.MustAdmitAs("mixed", "on the other node", "cpu=2500m memory=1Gi")
	expect.Equal(t, r.MustStart("on the other node", "2").CPUs.String(), "0,4,8,12")

	data, err := r.View().Encode()
	expect.NoError(t, err)
	view, err := planner.Decode(data)
	expect.NoError(t, err)
	expect.Equal(t, view.Config().Machine.Isolated.String(), "1-7,9-15")
}

func TestPreemptionGoesByTheClass(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Machine.Isolated = cpuset.New(7, 15)
	config.Classes = testclass.Parse(t, "{name: fast, cpuKind: isolated}")
	s := simulate(t, config)
	s.admitAs("fast", "holder", twoCPUs)
	s.admit("bystander", twoCPUs)
	pod := testpod.InClass("fast", "urgent", twoCPUs)
	pod.Spec.Priority = new(int32(10))
	eviction, err := s.preempt(t.Context(), pod)
	expect.NoError(t, err)
	expect.Equal(t, fmt.Sprint(eviction.Victims), "[holder]")

	pod.Annotations[class.Annotation] = "faster"
	_, err = s.preempt(t.Context(), pod)
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Reason, ledger.InvalidClass)
}
