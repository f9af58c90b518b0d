package main

import (
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/topology"
)

// largeRepair takes most of the memory from a machine of 8,192 CPUs, which displaces most of its 1,100 pods.
func largeRepair(b *bench) {
	shape := topology.Synthetic{Sockets: 64, CoresPerCache: 64, ThreadsPerCore: 2, MemoryPerNode: 64 << 30}
	containers := slices.Repeat([]string{"cpu=1 memory=40Mi"}, 7)
	waits := &measure.Series{Batch: 1, Sample: func() time.Duration {
		config := berthConfig(shape, topology.PolicyBestEffort, b.onTmpfs())
		node := must(berth.Open(ctx, config))
		defer func() { check(node.Close()) }()
		for i := range 1100 {
			must(node.Admit(ctx, measure.Pod(i, containers...)))
		}
		smaller := shape
		smaller.MemoryPerNode = 1 << 30
		config.Machine = must(smaller.Build())
		return longestWait(node, func() { must(node.Reconfigure(ctx, config)) })
	}}
	plans := smallPlans(b)
	measure.Interleave(7, waits, plans)
	const name = "the longest that a repair of 1,100 pods holds the write lock"
	measure.Within(name, waits.Median(), yardstick, plans.Median(), 1_000)
}

// longestWait keeps taking the write lock while a change is made, with a call that does nothing else.
func longestWait(node *berth.Node, change func()) (longest time.Duration) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		change()
	}()
	for {
		longest = max(longest, measure.Timed(func() { check(node.ContainerStopped(ctx, "unknown")) }))
		select {
		case <-done:
			return longest
		case <-time.After(50 * time.Microsecond):
		}
	}
}
