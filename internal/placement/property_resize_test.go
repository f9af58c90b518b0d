package placement_test

import (
	"cmp"
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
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
		if !errors.Is(err, berth.ErrInvalidPod) && expect.ErrorAs[*berth.Refusal](t, err).Reason == "" || m.node.Snapshot() != before {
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
		policy := cmp.Or(cmp.Or(now.Class, &class.Class{}).TopologyPolicy, m.config.Alignment.Policy)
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
	expect.NoError(t, m.node.ConfirmResize(context.Background(), pod.manifest))
	now := m.node.Snapshot().Pod(uid)
	if pod.runsOn = now.Containers[0].CPUs.CPUSet(); now.IsResizing() {
		t.Fatalf("the pod still holds %v", now.CPUs())
	}
}
