package placement_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	testingclock "k8s.io/utils/clock/testing"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func drawShape(t *rapid.T) topology.Synthetic {
	return topology.Synthetic{
		Sockets: rapid.IntRange(1, 3).Draw(t, "sockets"), NodesPerSocket: rapid.IntRange(1, 2).Draw(t, "nodes"),
		CachesPerNode: rapid.IntRange(1, 2).Draw(t, "caches"), CoresPerCache: rapid.IntRange(2, 3).Draw(t, "cores"),
		ThreadsPerCore: rapid.SampledFrom([]int{2, 1, 4}).Draw(t, "threads"), MemoryOnlyNodes: rapid.IntRange(0, 1).Draw(t, "memory-only"),
		MemoryPerNode: 16 << 30, HugePagesPerNode: []topology.HugePages{{Size: 1 << 30, Count: 4}},
	}
}

func drawConfig(t *rapid.T, shape topology.Synthetic) berth.Config {
	if rapid.Bool().Draw(t, "uneven") {
		shape.Offline = cpuset.New(rapid.IntRange(1, shape.CoresPerCache*shape.ThreadsPerCore*shape.Sockets-1).Draw(t, "offline"))
		shape.MemoryPerNode -= rapid.Int64Range(0, 4).Draw(t, "drift") << 30
	}
	config := testnode.Config(t, shape)
	config.Alignment = topology.Alignment{
		Policy: rapid.SampledFrom([]topology.Policy{"restricted", "best-effort", "single-numa-node", "none"}).Draw(t, "policy"),
		Scope:  rapid.SampledFrom([]topology.Scope{"container", "pod"}).Draw(t, "scope"),
	}
	if rapid.IntRange(0, 3).Draw(t, "kinds") == 3 {
		someCPUs := rapid.SliceOf(rapid.SampledFrom(config.Machine.CPUs.List()))
		config.Machine.Efficient = cpuset.New(someCPUs.Draw(t, "efficient")...)
		config.Machine.Isolated = cpuset.New(someCPUs.Draw(t, "isolated")...)
		last := &config.Machine.Nodes[len(config.Machine.Nodes)-1]
		last.MovableOnly = last.CPUs.IsEmpty() && last.ID > 0
	}
	config.PodLevelResourceManagers = rapid.Bool().Draw(t, "pod-level")
	switch rapid.IntRange(0, 9).Draw(t, "variant") {
	case 4:
		config.Memory = memorymanager.Config{}
	case 5:
		config.CPU = cpumanager.Config{}
	case 6:
		config.CPU.Options = cpumanager.Options{FullPCPUsOnly: true, DistributeAcrossNUMA: rapid.Bool().Draw(t, "distribute")}
	case 7:
		config.CPU.Options = cpumanager.Options{DistributeAcrossCores: true, StrictCPUReservation: true}
	case 8:
		config.CPU.Options = cpumanager.Options{PreferAlignByUncoreCache: true}
	}
	return config
}

func drawContainers(t *rapid.T) (containers []string) {
	add := func(kind string) {
		cpus, memory := rapid.SampledFrom([]string{"2", "1", "4", "3", "500m", "6", "10"}), rapid.SampledFrom([]int{1, 2, 5, 8, 14})
		text := fmt.Sprintf("%s cpu=%s memory=%dGi", kind, cpus.Draw(t, "cpu"), memory.Draw(t, "memory"))
		containers = append(containers, text+rapid.SampledFrom([]string{"", "", " hugepages-1Gi=2Gi", " hugepages-1Gi=5Gi"}).Draw(t, "pages"))
	}
	switch rapid.IntRange(0, 5).Draw(t, "kind of pod") {
	case 0, 1, 2:
		add("app")
	case 3:
		return []string{"pod cpu=4 memory=4Gi", "init cpu=2 memory=3Gi", "sidecar", "cpu=2 memory=1Gi"}
	default:
		for _, kind := range rapid.SliceOfN(rapid.SampledFrom([]string{"init", "sidecar"}), 0, 3).Draw(t, "inits") {
			add(kind)
		}
		for range rapid.IntRange(1, 2).Draw(t, "apps") {
			add("app")
		}
	}
	return containers
}

// model is the test's own account of the pods that must be held.
type model struct {
	node   *berth.Node
	config berth.Config
	shape  topology.Synthetic
	disk   *faultfs.FS
	clock  *testingclock.FakeClock
	pods   map[types.UID]*modelPod
	serial int
	// hasClasses has each configuration come with random ones.
	hasClasses bool
}

type modelPod struct {
	manifest *v1.Pod
	holds    string
	running  bool
	// runsOn are the exclusive CPUs that its container was last known to be on.
	runsOn   cpuset.CPUSet
	released bool
}

func holdings(pod *ledger.Pod) string {
	pod = pod.Stripped(func(a *ledger.Assignment) { a.Leaving = ledger.Leaving{} })
	for i := range pod.Containers {
		if c := &pod.Containers[i]; c.Kind == ledger.Init {
			c.DropMemory() // it comes and goes
		}
	}
	pod = pod.Stripped(func(a *ledger.Assignment) { a.Shares = nil }) // a repair can divide them again
	text := fmt.Sprint(pod.CPUs(), pod.Memory())
	for _, c := range pod.Containers {
		text += fmt.Sprintf(" %v/%v", c.CPUs, c.Mems)
	}
	return text
}

func (m *model) open(t *rapid.T) {
	m.config.FS, m.config.Clock = m.disk, m.clock
	var err error
	m.node, err = berth.Open(context.Background(), m.config)
	expect.NoError(t, err)
	if damage := m.node.Report().Damage; damage != nil {
		t.Fatalf("damage: %q", damage)
	}
	m.follow(m.node.Report())
	opened := m.node.Snapshot()
	m.sweep(t)
	if !opened.SharedCPUs().IsEmpty() {
		return
	}
	// The sweep may have found a container in the empty shared pool, for which a pod gives way.
	for _, pod := range m.node.Snapshot().Pods() {
		if was := opened.Pod(pod.UID); pod.Unpinned && was != nil && pod.CPUs().Len() < was.CPUs().Len() {
			m.follow(berth.Report{Displaced: []berth.Displaced{{UID: pod.UID}}})
		}
	}
}

func (m *model) follow(report berth.Report) {
	for _, displaced := range report.Displaced {
		if pod := m.pods[displaced.UID]; pod != nil {
			pod.holds, pod.runsOn = holdings(m.node.Snapshot().Pod(displaced.UID)), cpuset.New()
		}
	}
}

func (m *model) pick(t *rapid.T) (types.UID, *modelPod) {
	if len(m.pods) == 0 {
		t.Skip("no pods")
	}
	uid := rapid.SampledFrom(slices.Sorted(maps.Keys(m.pods))).Draw(t, "pod")
	return uid, m.pods[uid]
}

func (m *model) admit(t *rapid.T) {
	m.serial++
	containers := drawContainers(t)
	manifest := testpod.InClass(testclass.Name(sourceOf(t)), fmt.Sprint("p", m.serial), containers...)
	before := m.node.Snapshot()
	selected := rapid.SampledFrom([]int{-1, -1, -1, 0, 1, 2}).Draw(t, "selected")
	err := m.fitThenAdmit(t, manifest, selected)
	pod := m.node.Snapshot().Pod(manifest.UID)
	if err != nil && (expect.ErrorAs[*berth.Refusal](t, err).Error() == "" || m.node.Snapshot() != before) {
		t.Fatalf("a refusal left a trace: %v", err)
	}
	if len(containers) == 1 && selected < 0 && !m.hasClasses && !m.config.CPU.Options.FullPCPUsOnly {
		compareWithBruteForce(t, m.config, before, manifest, pod)
	}
	if err == nil {
		m.pods[manifest.UID] = &modelPod{manifest: manifest, holds: holdings(pod)}
		m.verifyGrant(t, pod)
	}
}

// verifyGrant checks that a new pod got all that it is entitled to, and where the policy says.
func (m *model) verifyGrant(t *rapid.T, pod *ledger.Pod) {
	if pod.PodLevel != nil {
		return
	}
	own := cmp.Or(pod.Class, &class.Class{})
	policy := cmp.Or(own.TopologyPolicy, m.config.Alignment.Policy)
	static := m.config.CPU.Policy != "" && own.CPUs != class.Shared && own.CPUs != class.SharedLocal
	unpinned := m.config.Memory.Policy == "" || own.Memory == class.Unpinned
	strict := policy != "none" && policy != "best-effort"
	for _, c := range pod.Containers {
		if static && c.CPUs.Len() != c.Demand.CPUs || c.Mems.IsEmpty() != unpinned {
			t.Fatalf("container %s was given too little: %s", c.Name, holdings(pod))
		}
		for _, node := range m.config.Machine.Nodes {
			used := c.Mems.Has(node.ID) || !c.CPUs.CPUSet().Intersection(node.CPUs).IsEmpty()
			if strict && used && !c.Nodes.Has(node.ID) || policy == "single-numa-node" && c.Nodes.Len() > 1 {
				t.Fatalf("container %s is not aligned on {%v}: %s", c.Name, c.Nodes, holdings(pod))
			}
		}
	}
	var peak ledger.Peak
	for _, c := range pod.Containers {
		peak.Add(c.Kind, c.Demand)
	}
	asOne := cmp.Or(own.TopologyScope, m.config.Alignment.Scope) == "pod" && strict || policy == "none"
	wholeCores := m.config.CPU.Options.FullPCPUsOnly || own.CPUOptions != nil && own.CPUOptions.FullPCPUsOnly
	if asOne && !wholeCores && pod.CPUs().Len() > peak.Demand().CPUs {
		t.Fatalf("the pod holds more than its effective request: %s", holdings(pod))
	}
}

func (m *model) readmit(t *rapid.T) {
	_, pod := m.pick(t)
	_, err := m.node.Admit(context.Background(), pod.manifest)
	expect.NoError(t, err)
	pod.released = false
}

func (m *model) release(t *rapid.T) {
	uid, pod := m.pick(t)
	expect.NoError(t, m.node.Release(context.Background(), uid))
	pod.released = true
}

func (m *model) startOrStop(t *rapid.T) {
	ctx := context.Background()
	uid, pod := m.pick(t)
	if pod.running {
		expect.NoError(t, m.node.ContainerStopped(ctx, string(uid)))
		pod.running = false
		return
	}
	options, err := m.node.PrepareContainer(ctx, uid, "c0")
	if err != nil && expect.ErrorAs[*berth.Refusal](t, err).Reason == ledger.EmptySharedPool {
		return
	}
	expect.NoError(t, errors.Join(err, m.node.ContainerStarted(ctx, uid, "c0", string(uid))))
	if pod.running, pod.runsOn = true, cpuset.New(); options.Exclusive {
		pod.runsOn = options.CPUs.Difference(m.node.SharedCPUs())
	}
}

func (m *model) sweep(t *rapid.T) {
	var h testnode.Host
	for uid, pod := range m.pods {
		if !pod.released {
			h.Pods = append(h.Pods, uid)
		}
		if pod.running {
			h = h.Runs(uid, string(uid))
		}
	}
	m.clock.Step(time.Hour)
	expect.NoError(t, m.node.RemoveStaleState(context.Background(), h))
}

// forceDelete has a pod vanish from the host's list without a word.
func (m *model) forceDelete(t *rapid.T) {
	_, pod := m.pick(t)
	pod.released = true
	m.sweep(t)
}

func (m *model) restart(t *rapid.T) {
	expect.NoError(t, m.node.Close())
	if rapid.Bool().Draw(t, "changed") {
		m.drawConfig(t)
	}
	m.open(t)
}

func sourceOf(t *rapid.T) testclass.Source {
	return func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "of a class") }
}

func (m *model) drawConfig(t *rapid.T) {
	m.config = drawConfig(t, m.shape)
	if m.hasClasses {
		m.config.Classes = testclass.Draw(sourceOf(t), m.config)
	}
}

func (m *model) reconfigure(t *rapid.T) {
	m.setClasses(t, class.Config{}) // the new policies may not serve the old ones
	m.drawConfig(t)
	report, err := m.node.Reconfigure(context.Background(), m.config)
	expect.NoError(t, err)
	m.follow(report)
	m.setClasses(t, m.config.Classes)
}

func (m *model) setClasses(t *rapid.T, classes class.Config) {
	if m.hasClasses {
		report, err := m.node.SetClasses(context.Background(), classes)
		expect.NoError(t, err)
		m.follow(report)
	}
}

func (m *model) powerCut(t *rapid.T) {
	m.disk = m.disk.PowerCut(func(size int) int { return rapid.SampledFrom([]int{0, size / 2, size}).Draw(t, "survives") })
	before := m.node.Snapshot()
	m.open(t)
	maps.DeleteFunc(m.pods, func(uid types.UID, _ *modelPod) bool {
		return m.node.Snapshot().Pod(uid) == nil && before.Pod(uid).HoldsNothing()
	})
	// A pod whose release was lost is back until the sweep, and may not fit a new configuration.
	for _, displaced := range m.node.Report().Displaced {
		if m.pods[displaced.UID] != nil && !before.Pod(displaced.UID).Unpinned {
			t.Fatalf("a power cut displaced %v", displaced)
		}
	}
}

func (m *model) check(t *rapid.T) {
	maps.DeleteFunc(m.pods, func(_ types.UID, pod *modelPod) bool { return pod.released && !pod.running })
	s := m.node.Snapshot()
	expect.NoError(t, s.Check())
	for uid, want := range m.pods {
		if got := s.Pod(uid); got == nil || holdings(got) != want.holds {
			t.Fatalf("pod %s has lost %s", uid, want.holds)
		}
		if got := s.Pod(uid); want.running && !want.runsOn.IsSubsetOf(got.CPUs().CPUSet()) || !want.running && got.IsResizing() {
			t.Fatalf("pod %s runs (%v) on %v, and holds %v", uid, want.running, want.runsOn, got.CPUs())
		}
	}
	if s.Len() != len(m.pods) {
		t.Fatalf("%d pods are held, want %d", s.Len(), len(m.pods))
	}
	if shared := m.node.SharedCPUs(); !shared.Intersection(s.Usage().CPUs.CPUSet()).IsEmpty() {
		t.Fatalf("the shared pool %v has exclusive CPUs", shared)
	}
}

func TestRandomOperations(t *testing.T) { checkRandomOperations(t, false) }

func TestRandomOperationsUnderClasses(t *testing.T) { checkRandomOperations(t, true) }

func checkRandomOperations(t *testing.T, hasClasses bool) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{shape: drawShape(t), disk: &faultfs.FS{}, clock: testingclock.NewFakeClock(time.Now()), pods: map[types.UID]*modelPod{}}
		m.hasClasses = hasClasses
		m.drawConfig(t)
		m.open(t)
		steps := map[string]func(*rapid.T){
			"": m.check, "readmit": m.readmit, "release": m.release, "start or stop": m.startOrStop, "sweep": m.sweep,
			"force-delete": m.forceDelete, "restart": m.restart, "reconfigure": m.reconfigure, "power cut": m.powerCut,
			"resize": m.resize, "resize again": m.resize, "force a resize": m.forceResize, "confirm": m.confirm,
		}
		for weight := range 6 {
			steps["admit"+strings.Repeat(" ", weight)] = m.admit
		}
		t.Repeat(steps)
	})
}

// fitThenAdmit has the model's every admission foretold. A negative node means that none is selected.
func (m *model) fitThenAdmit(t *rapid.T, pod *v1.Pod, selected int) error {
	var options []berth.PlaceOption
	if selected >= 0 {
		options = append(options, berth.OnNode(selected))
	}
	before := m.node.Snapshot()
	verdict, err := m.node.Fit(pod, planner.FitQuery{}, options...)
	if expect.NoError(t, err); m.node.Snapshot() != before {
		t.Fatalf("Fit changed the state")
	}
	asCandidate, err := m.node.Fit(pod, planner.FitQuery{Candidates: []int{selected}})
	expect.NoError(t, err)
	grant, err := m.node.Admit(context.Background(), pod, options...)
	foretold, got := fmt.Sprint(verdict.Refusal, verdict.Grant.Containers(), verdict.Grant.PodLevel()), fmt.Sprint(err, grant.Containers(), grant.PodLevel())
	if foretold != got || err == nil && !verdict.EverFits {
		t.Fatalf("Fit said %s (ever: %v), and Admit %s", foretold, verdict.EverFits, got)
	}
	if selected >= 0 && (slices.Contains(verdict.Unsuitable, selected) != (err != nil) || !slices.Equal(asCandidate.Unsuitable, verdict.Unsuitable) || !verdict.Nodes.IsSubsetOf(cpuset.New(selected))) {
		t.Fatalf("on node %d, Admit said %v, and Fit %+v and %+v", selected, err, verdict, asCandidate)
	}
	return err
}
