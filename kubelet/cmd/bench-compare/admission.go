package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/baresync"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/kubelet/internal/upstream"
	"github.com/berth/berth/topology"
)

// cycles time an admission and its release.
func (r rivals) cycles(pod *v1.Pod) (berth, kubelet *measure.Series) {
	berth = measure.Whole(50, func() { cycle(r.node, pod) })
	kubelet = measure.Whole(3, func() {
		r.kubeletAdmits(pod)
		check(r.kubelet.Remove(pod))
	})
	return berth, kubelet
}

// admissions time the admission alone.
func (r rivals) admissions(pod *v1.Pod) (berth, kubelet *measure.Series) {
	berth = &measure.Series{Batch: 200, Sample: func() time.Duration {
		defer func() { check(r.node.Release(ctx, pod.UID)) }()
		return measure.Timed(func() { must(r.node.Admit(ctx, pod)) })
	}}
	kubelet = &measure.Series{Batch: 1, Sample: func() time.Duration {
		defer func() { check(r.kubelet.Remove(pod)) }()
		return measure.Timed(func() { r.kubeletAdmits(pod) })
	}}
	return berth, kubelet
}

func onDisk(b *bench) {
	dir := b.onDisk()
	r := newRivals(measure.Machine(2, 64), topology.PolicySingleNUMANode, dir, false).withResidents()
	berth, kubelet := r.cycles(measure.Pod(1000, measure.Container))
	file := must(baresync.Create(dir))
	bare := measure.Whole(berth.Batch, func() { check(file.Overwrite()) })
	measure.Interleave(150, berth, bare, kubelet)
	const name = "admit + release, 2 x 64 CPUs, 110 pods, on disk"
	measure.Faster(name, berth, kubelet, 30)
	measure.Within(name, berth.Median(), "overwrite + fdatasync", bare.Median(), 1.4)
}

func onTmpfs(b *bench) {
	r := newRivals(measure.Machine(2, 64), topology.PolicySingleNUMANode, b.onTmpfs(), false).withResidents()
	for _, c := range []struct {
		containers int
		target     float64
	}{{1, 100}, {4, 300}} {
		berth, kubelet := r.cycles(measure.Pod(1000, slices.Repeat([]string{measure.Container}, c.containers)...))
		measure.Interleave(100, berth, kubelet)
		measure.Faster(fmt.Sprintf("the same on tmpfs, %d-container pod", c.containers), berth, kubelet, c.target)
	}
}

func eightNodes(b *bench) {
	r := newRivals(measure.Machine(8, 384), topology.PolicyRestricted, b.onDisk(), true)
	r.startPlugin(gpuOnEach(8, filepath.Join(upstream.PluginDir, "gpu.sock")))
	berth, kubelet := r.admissions(measure.Pod(1, measure.Container+" "+gpu+"=1"))
	measure.Interleave(9, berth, kubelet)
	measure.Faster("admit on an empty 8 x 384, restricted, one device", berth, kubelet, 5000)
}

func sixteenNodes(b *bench) {
	r := newRivals(measure.Machine(16, 768), topology.PolicySingleNUMANode, b.onDisk(), false)
	berth, kubelet := r.admissions(measure.Pod(1, measure.Container))
	measure.Interleave(9, berth, kubelet)
	measure.Faster("admit on an empty 16 x 768, single-numa-node", berth, kubelet, 20000)
}
