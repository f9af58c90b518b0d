package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/topology"
)

// scale admits on tmpfs, where the disk hides nothing, and opens from the disk.
func scale(b *bench) {
	const few, many, heapTarget = 1000, 10_000, 2048
	fill := func(dir string, pods int) (berth.Config, *berth.Node) {
		config := berthConfig(measure.Machine(2, 64), topology.PolicySingleNUMANode, dir)
		node := must(berth.Open(ctx, config))
		for i := range pods {
			must(node.Admit(ctx, measure.Pod(i, "cpu=5m memory=32Mi")))
		}
		return config, node
	}
	pod := measure.Pod(many, measure.Container)
	_, small := fill(b.onTmpfs(), few)
	before := liveHeap()
	_, large := fill(b.onTmpfs(), many)
	perPod := (liveHeap() - before) / many
	smallCycles := measure.Whole(100, func() { cycle(small, pod) })
	largeCycles := measure.Whole(100, func() { cycle(large, pod) })
	measure.Interleave(200, smallCycles, largeCycles)
	measure.Within("admit + release at 10,000 pods", largeCycles.Median(), "at 1,000", smallCycles.Median(), 2)
	check(small.Close())
	check(large.Close())

	opens := func(pods int) *measure.Series {
		config, node := fill(b.onDisk(), pods)
		return &measure.Series{Batch: 1, Sample: func() time.Duration {
			check(node.Close())
			return measure.Timed(func() { node = must(berth.Open(ctx, config)) })
		}}
	}
	smallOpens, largeOpens := opens(few), opens(many)
	measure.Interleave(21, smallOpens, largeOpens)
	measure.Within("Open at 10,000 pods", largeOpens.Median(), "at 1,000", smallOpens.Median(), 15)
	measure.Row{
		Case:   "heap for each of 10,000 pods",
		Berth:  fmt.Sprint(perPod, " B"),
		Target: "under 2 KiB",
		Met:    perPod < heapTarget,
	}.Print()
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}
