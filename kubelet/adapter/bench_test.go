package adapter

import (
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/kubelet/internal/upstream"
	"github.com/berth/berth/topology"
)

// BenchmarkAgainstTheKubelet prints a row of "make bench-compare". It is here since the adapter's only public
// constructor takes over the machine's cgroups.
func BenchmarkAgainstTheKubelet(b *testing.B) {
	machine, err := measure.Machine(2, 64).Build()
	expect.NoError(b, err)
	r := newRig(b, func(r *rig) {
		r.machine = testnode.Sysfs(machine)
		r.nodeConfig.ReservedSystemCPUs = cpuset.New(0, 32)
	})
	policies := measure.StaticPolicies(topology.PolicySingleNUMANode)
	kubelet, err := upstream.Start(
		b.Context(), upstream.Config{Machine: machine, Kubelet: policies, StateDir: b.TempDir()},
	)
	expect.NoError(b, err)
	kubeletAdmits := func(pod *v1.Pod) { expect.Equal(b, kubelet.Admit(b.Context(), pod).Admit, true) }
	for _, pod := range measure.Residents() {
		r.run(r.add(pod))
		kubeletAdmits(pod)
		kubelet.Run(pod)
	}

	pod := measure.Pod(1000, measure.Container)
	ours := measure.Whole(50, func() {
		r.add(pod)
		r.remove(pod.UID)
		expect.NoError(b, r.UnprepareDynamicResources(b.Context(), pod))
	})
	theirs := measure.Whole(3, func() {
		kubeletAdmits(pod)
		expect.NoError(b, kubelet.Remove(pod))
	})
	for b.Loop() {
		measure.Interleave(150, ours, theirs)
	}
	mirrored, err := filepath.Glob(filepath.Join(r.dir, "*_manager_state"))
	expect.NoError(b, err)
	expect.Equal(b, len(mirrored), 3)
	expect.Equal(b, r.node.Snapshot().Len(), len(measure.Residents()))
	measure.Faster(
		"admit + release through the adapter, with the mirror and 110 running containers, on disk", ours, theirs, 25,
	)
}
