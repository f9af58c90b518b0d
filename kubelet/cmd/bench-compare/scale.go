package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/topology"
)

// scale admits on tmpfs, where the disk hides nothing, and opens from the disk.
func scale(b *bench) {
	const few, many, heapTarget = 1000, 10_000, 2048
	fill := func(dir string, pods int) (berth.Config, *berth.Node) {
		config := berthConfig(machine(2, 64), topology.PolicySingleNUMANode, dir)
		node := must(berth.Open(ctx, config))
		for i := range pods {
			must(node.Admit(ctx, podWithUID(i, "cpu=5m memory=32Mi")))
		}
		return config, node
	}
	pod := podWithUID(many, container)
	_, small := fill(b.onTmpfs(), few)
	before := liveHeap()
	_, large := fill(b.onTmpfs(), many)
	perPod := (liveHeap() - before) / many
	smallCycles, largeCycles := whole(100, func() { cycle(small, pod) }), whole(100, func() { cycle(large, pod) })
	interleave(200, smallCycles, largeCycles)
	within("admit + release at 10,000 pods", largeCycles.median(), "at 1,000", smallCycles.median(), 2)
	check(small.Close())
	check(large.Close())

	opens := func(pods int) *series {
		config, node := fill(b.onDisk(), pods)
		return &series{batch: 1, sample: func() time.Duration {
			check(node.Close())
			return timed(func() { node = must(berth.Open(ctx, config)) })
		}}
	}
	smallOpens, largeOpens := opens(few), opens(many)
	interleave(21, smallOpens, largeOpens)
	within("Open at 10,000 pods", largeOpens.median(), "at 1,000", smallOpens.median(), 15)
	row("heap for each of 10,000 pods", fmt.Sprint(perPod, " B"), "", "", "under 2 KiB", perPod < heapTarget)
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}
