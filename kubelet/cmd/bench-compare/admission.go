package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/baresync"
	"github.com/berth/berth/kubelet/internal/upstream"
	"github.com/berth/berth/topology"
)

// cycles time an admission and its release.
func (r rivals) cycles(pod *v1.Pod) (berth, kubelet *series) {
	return whole(50, func() { cycle(r.node, pod) }), whole(3, func() { r.kubeletAdmits(pod); check(r.kubelet.Remove(pod)) })
}

// admissions time the admission alone.
func (r rivals) admissions(pod *v1.Pod) (berth, kubelet *series) {
	berth = &series{batch: 200, sample: func() time.Duration {
		defer func() { check(r.node.Release(ctx, pod.UID)) }()
		return timed(func() { must(r.node.Admit(ctx, pod)) })
	}}
	kubelet = &series{batch: 1, sample: func() time.Duration {
		defer func() { check(r.kubelet.Remove(pod)) }()
		return timed(func() { r.kubeletAdmits(pod) })
	}}
	return berth, kubelet
}

func onDisk(b *bench) {
	dir := b.onDisk()
	berth, kubelet := newRivals(machine(2, 64), topology.PolicySingleNUMANode, dir, false).withResidents().cycles(podWithUID(1000, container))
	file := must(baresync.Create(dir))
	bare := whole(berth.batch, func() { check(file.Overwrite()) })
	interleave(150, berth, bare, kubelet)
	const name = "admit + release, 2 x 64 CPUs, 110 pods, on disk"
	faster(name, berth, kubelet, 30)
	within(name, berth.median(), "overwrite + fdatasync", bare.median(), 1.3)
}

func onTmpfs(b *bench) {
	r := newRivals(machine(2, 64), topology.PolicySingleNUMANode, b.onTmpfs(), false).withResidents()
	for _, c := range []struct {
		containers int
		target     float64
	}{{1, 100}, {4, 300}} {
		berth, kubelet := r.cycles(podWithUID(1000, slices.Repeat([]string{container}, c.containers)...))
		interleave(100, berth, kubelet)
		faster(fmt.Sprintf("the same on tmpfs, %d-container pod", c.containers), berth, kubelet, c.target)
	}
}

func eightNodes(b *bench) {
	r := newRivals(machine(8, 384), topology.PolicyRestricted, b.onDisk(), true)
	r.startPlugin(filepath.Join(upstream.PluginDir, "gpu.sock"), 8, berthtest.PluginBehavior{})
	berth, kubelet := r.admissions(podWithUID(1, container+" "+gpu+"=1"))
	interleave(9, berth, kubelet)
	faster("admit on an empty 8 x 384, restricted, one device", berth, kubelet, 5000)
}

func sixteenNodes(b *bench) {
	berth, kubelet := newRivals(machine(16, 768), topology.PolicySingleNUMANode, b.onDisk(), false).admissions(podWithUID(1, container))
	interleave(9, berth, kubelet)
	faster("admit on an empty 16 x 768, single-numa-node", berth, kubelet, 20000)
}
