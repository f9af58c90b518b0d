package berth_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

func drawResized(t *rapid.T, manifest *v1.Pod) *v1.Pod {
	manifest = manifest.DeepCopy()
	all := []*v1.ResourceRequirements{manifest.Spec.Resources}
	for _, list := range [][]v1.Container{manifest.Spec.InitContainers, manifest.Spec.Containers} {
		for i := range list {
			all = append(all, &list[i].Resources)
		}
	}
	for _, r := range all {
		if r != nil && len(r.Limits) > 0 && rapid.IntRange(0, 2).Draw(t, "stays") < 2 {
			r.Limits[v1.ResourceCPU] = resource.MustParse(rapid.SampledFrom([]string{"2", "4", "1", "3", "1500m", "6", "8"}).Draw(t, "cpu"))
			r.Limits[v1.ResourceMemory] = resource.MustParse(rapid.SampledFrom([]string{"1Gi", "4Gi", "8Gi", "14Gi"}).Draw(t, "memory"))
			r.Requests = r.Limits
		}
	}
	return manifest
}

func (m *model) resize(t *rapid.T) {
	uid, pod := m.pick(t)
	manifest, before := drawResized(t, pod.manifest), m.node.Snapshot()
	if _, err := m.node.Resize(context.Background(), manifest); err != nil {
		if !errors.Is(err, berth.ErrInvalidPod) && refusalIn(t, err).Reason == "" || m.node.Snapshot() != before {
			t.Fatalf("a refusal left a trace: %v", err)
		}
		return
	}
	was, now := before.Pod(uid), m.node.Snapshot().Pod(uid)
	m.followResize(pod, manifest, before)
	for i, a := range now.Assignments() {
		old := was.Assignments()[i]
		if !old.CPUs.Within(a.CPUs) && !a.CPUs.Within(old.CPUs) || !old.Mems.Within(a.Mems) || old.Mems.IsEmpty() != a.Mems.IsEmpty() {
			t.Fatalf("the pod moved from %s to %s", holdings(was), holdings(now))
		}
		policy := cmp.Or(now.Policy().TopologyPolicy, m.config.Alignment.Policy)
		if policy != topology.PolicySingleNUMANode || old.Nodes.Len() != 1 {
			continue
		}
		if node := m.config.Machine.Nodes[old.Nodes.Max()]; !a.Mems.Equal(old.Mems) || !a.CPUs.Minus(old.CPUs).CPUSet().IsSubsetOf(node.CPUs) {
			t.Fatalf("the pod left its node: from %s to %s", holdings(was), holdings(now))
		}
	}
}

func (m *model) followResize(pod *modelPod, manifest *v1.Pod, before *ledger.Snapshot) {
	pod.manifest = manifest
	pod.holds = holdings(m.node.Snapshot().Pod(manifest.UID))
	if before.SharedCPUs().IsEmpty() { // a container that joins an empty pool brings its CPUs along
		pod.runsOn = pod.runsOn.Difference(m.node.SharedCPUs())
	}
}

// forceResize checks that the ledger ends with the manifest's demands, whether or not they fit.
func (m *model) forceResize(t *rapid.T) {
	_, pod := m.pick(t)
	manifest := drawResized(t, pod.manifest)
	before := m.node.Snapshot()
	fits := m.node.CheckResize(manifest) == nil
	if _, err := m.node.ForceResize(context.Background(), manifest); err != nil {
		if fits || m.node.Snapshot() != before {
			t.Fatalf("it fits (%t), or a failure left a trace: %v", fits, err)
		}
		if refusal, refused := errors.AsType[*berth.Refusal](err); refused && refusal.Reason == ledger.TopologyAffinityError {
			t.Fatalf("it was refused for lack of room: %v", err)
		}
		return
	}
	m.followResize(pod, manifest, before)
	if !fits {
		pod.runsOn = cpuset.New()
	}
	if _, err := m.node.Admit(context.Background(), manifest); err != nil && !pod.released {
		t.Fatalf("the ledger does not have the new size: %v", err)
	}
}

func (m *model) confirm(t *rapid.T) {
	uid, pod := m.pick(t)
	must(t, m.node.ConfirmResize(context.Background(), pod.manifest))
	now := m.node.Snapshot().Pod(uid)
	if pod.runsOn = now.Containers[0].CPUs.CPUSet(); now.IsResizing() {
		t.Fatalf("the pod still holds %v", now.CPUs())
	}
}

// resize resizes pod a, and returns the places as CPUs/memory nodes.
func (r *rig) resize(containers ...string) string {
	r.t.Helper()
	grant, err := r.Resize(r.t.Context(), testpod.New("a", containers...))
	must(r.t, errors.Join(err, r.Snapshot().Check()))
	var places []string
	for _, place := range grant.Containers() {
		places = append(places, fmt.Sprintf("%v/%v", place.CPUs, place.Mems))
	}
	return strings.Join(places, " ")
}

func (r *rig) refuseResize(containers ...string) *berth.Refusal {
	r.t.Helper()
	_, err := r.Resize(r.t.Context(), testpod.New("a", containers...))
	return refusalIn(r.t, err)
}

func same[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func cpus(count string) string { return "cpu=" + count + " memory=1Gi" }

func TestAForcedResizeGivesUpOnlyWhatNoLongerFits(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", "cpu=2 memory=20Gi")
	force := func(container string) string {
		_, err := r.ForceResize(t.Context(), testpod.New("a", container))
		must(t, err)
		grant, err := r.Pin(t.Context(), "a")
		must(t, errors.Join(err, r.Snapshot().Check()))
		place := grant.Containers()[0]
		return fmt.Sprintf("CPUs {%v}, nodes {%v}", place.CPUs, place.Mems)
	}
	same(t, force("cpu=4 memory=20Gi"), "CPUs {1-2,9-10}, nodes {0}")
	same(t, force("cpu=4 memory=50Gi"), "CPUs {1-2,9-10}, nodes {}")
	same(t, force("cpu=4 memory=20Gi"), "CPUs {1-2,9-10}, nodes {0}")
	same(t, force("cpu=10 memory=20Gi"), "CPUs {}, nodes {0}")
}

func TestShrinkingGivesUpTheLatestAdditionsAlsoAfterAPowerCut(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("first", twoCPUs)
	r.admit("second", twoCPUs)
	r.admit("a", twoCPUs)
	must(t, r.Release(t.Context(), "second"))
	same(t, r.resize(cpus("4")), "2-3,10-11/0")
	must(t, r.Release(t.Context(), "first"))
	same(t, r.resize(cpus("6")), "1-3,9-11/0")

	r.config.FS = r.disk().PowerCut(nil)
	r = open(t, r.config)
	r.sweep(listing("a"))
	same(t, r.resize(cpus("3")), "2-3,11/0")
	same(t, r.resize(cpus("2")), "3,11/0")
	same(t, r.resize(cpus("1500m")), "/0")
	same(t, r.resize(cpus("1")), "1/0")
}

func TestWhatIsGivenUpIsHandedOnOnlyOnceItIsLeft(t *testing.T) {
	const large, middling, small = "cpu=8 memory=30Gi", "cpu=4 memory=20Gi", "cpu=2 memory=10Gi"
	for name, leave := range map[string]func(*rig) error{
		"confirmed": func(r *rig) error { return r.ConfirmResize(t.Context(), testpod.New("a", small), "c0") },
		"stopped":   func(r *rig) error { return r.ContainerStopped(t.Context(), "1") },
		"not found": func(r *rig) error { return r.RemoveStaleState(t.Context(), listing("a", "filler")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := open(t, smallConfig(t))
			r.admit("a", large)
			r.admit("filler", "cpu=6 memory=31Gi")
			r.start("a", "1")
			r.resize(middling)
			r.resize(small)
			must(t, r.ConfirmResize(t.Context(), testpod.New("a", middling))) // late, and says nothing of the second resize

			r.config.FS = r.disk().PowerCut(nil)
			r = open(t, r.config)
			r.sweep(listing("a", "filler").runs("a", "1"))
			same(t, r.SharedCPUs().String(), "0,8")
			same(t, r.refuse("b", twoCPUs).Resource, v1.ResourceCPU)
			same(t, r.refuse("b", "cpu=100m memory=3Gi").Resource, v1.ResourceMemory)
			must(t, leave(r))
			r.admit("b", "cpu=6 memory=22Gi")
		})
	}
}

func TestASiblingWaitsForItsTurnToo(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", cpus("4"), cpus("2"))
	r.start("a", "1")
	same(t, r.refuseResize(cpus("2"), cpus("4")).Container, "c1")
	same(t, r.resize(cpus("2"), cpus("2")), "1,9/0 3,11/0")
	same(t, r.refuseResize(cpus("2"), cpus("4")).Retryable, true)
	same(t, r.resize(cpus("4"), cpus("2")), "1-2,9-10/0 3,11/0") // it can take its own back
	must(t, r.ContainerStopped(t.Context(), "1"))
	same(t, r.resize(cpus("2"), cpus("4")), "1,9/0 2-3,10-11/0")
}

func TestNotNowIsNotNever(t *testing.T) {
	config := smallConfig(t)
	config.CPU.Options.FullPCPUsOnly = true
	r := openWithPlugins(t, config)
	r.plug(berthtest.PluginConfig{})
	r.admit("a", withGPU)
	r.admit("b", "cpu=2 memory=20Gi")
	before := r.Snapshot()
	for container, want := range map[string]string{
		"cpu=6 memory=1Gi " + gpu + "=1":  "SMTAlignmentError true",
		"cpu=4 memory=20Gi " + gpu + "=1": "TopologyAffinityError true",
		"cpu=2 memory=32Gi " + gpu + "=1": "TopologyAffinityError false",
		"cpu=3 memory=1Gi " + gpu + "=1":  "SMTAlignmentError false",
		"cpu=1 memory=1Gi " + gpu + "=1":  "SMTAlignmentError false",
		"cpu=2 memory=1Gi " + gpu + "=2":  "Infeasible false",
		"burstable cpu=2 " + gpu + "=1":   "Infeasible false",
	} {
		if refusal := r.refuseResize(container); fmt.Sprint(refusal.Reason, " ", refusal.Retryable) != want || r.Snapshot() != before {
			t.Errorf("%s: got %v (retryable: %v), want %s", container, refusal, refusal.Retryable, want)
		}
	}
	same(t, r.refuseResize(withGPU, twoCPUs).Reason, ledger.Infeasible)
	_, err := r.Resize(t.Context(), testpod.New("unknown", twoCPUs))
	same(t, errors.Is(err, berth.ErrNotFound), true)

	r.disk().SetHook(func(faultfs.Op) error { return syscall.EIO })
	_, err = r.Resize(t.Context(), testpod.New("b", twoCPUs))
	r.disk().SetHook(nil)
	same(t, errors.Is(err, syscall.EIO) && r.Snapshot() == before, true)
}

func TestGrowthBeyondTheNodeGoesByThePolicy(t *testing.T) {
	for _, c := range []struct {
		policy        topology.Policy
		pinsMemory    bool
		resized, want string
	}{
		{"restricted", true, "cpu=10 memory=40Gi", "1,4-7,9,12-15/0-1"},
		{"restricted", true, cpus("10"), "refused"},
		{"restricted", false, cpus("10"), "1,4-7,9,12-15/"},
		{"restricted", false, cpus("8"), "refused"},
		{"best-effort", true, cpus("8"), "1-4,9-12/0-1"},
		{"none", true, cpus("8"), "1-4,9-12/0"},
		{"none", true, "cpu=4 memory=40Gi", "1-2,9-10/0-1"},
	} {
		config := smallConfig(t)
		if config.Alignment.Policy = c.policy; !c.pinsMemory {
			config.Memory = memorymanager.Config{}
		}
		r := open(t, config)
		r.admit("a", twoCPUs)
		if c.want == "refused" {
			same(t, r.refuseResize(c.resized).Retryable, false)
		} else if got := r.resize(c.resized); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAPodLevelAllocationIsResizedWithItsSlices(t *testing.T) {
	config := smallConfig(t)
	config.PodLevelResourceManagers, config.Alignment.Scope = true, topology.ScopePod
	r := open(t, config)
	whole := func(uid types.UID) cpuset.CPUSet { return r.Snapshot().Pod(uid).CPUs().CPUSet() }
	r.admit("a", "pod cpu=4 memory=4Gi", "", twoCPUs)
	r.start("a", "1")
	same(t, r.resize("pod cpu=6 memory=4Gi", "", cpus("4")), "/ 1-2,9-10/0")
	same(t, r.refuseResize("pod cpu=4 memory=4Gi", "", cpus("4")).Reason, ledger.EmptyPodSharedPoolError)
	r.resize("pod cpu=3 memory=2Gi", "", twoCPUs)
	same(t, whole("a").String(), "1-3,9,11")
	must(t, r.ContainerStopped(t.Context(), "1"))
	same(t, whole("a").String(), "1-2,9")
}

func TestAContainerThatComesToBePinnedKeepsToItsOptions(t *testing.T) {
	for selected, want := range []string{"refused", "4,12/"} {
		config := smallConfig(t)
		config.Memory = memorymanager.Config{}
		r := open(t, config)
		_, err := r.Admit(t.Context(), testpod.New("a", cpus("500m")), berth.OnNode(selected), berth.Near(topology.OutsideDevice{Container: "c0", Name: "nic", Nodes: cpuset.New(1)}))
		if must(t, err); want == "refused" {
			same(t, r.refuseResize(twoCPUs).Retryable, false)
		} else {
			same(t, r.resize(twoCPUs), want)
		}
	}
}
