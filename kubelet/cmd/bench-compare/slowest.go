package main

// The slowest pod is looked for at random, among hard machines and hard pods. Each plan is timed whole, and as far
// as it may go under the write lock. The few slowest of each kind are then timed again, in turns with the yardstick.

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/state"
)

const (
	podsPerNode = 20
	finalists   = 5
)

var (
	hardNodes = flag.Int("nodes", 200, "for the case slowest: how many nodes to try")
	verbose   = flag.Bool("v", false, "for the case slowest: describe the slowest plans")
)

// A job is some planning, and how long it took when it was first tried.
type job struct {
	about string
	run   func()
	took  time.Duration
}

// A ranking keeps the slowest jobs.
type ranking []job

func (r *ranking) try(about string, run func()) {
	took := measure.Timed(run)
	if len(*r) == finalists && took < (*r)[finalists-1].took {
		return
	}
	took = min(took, measure.Timed(run), measure.Timed(run)) // it may have met the garbage collector
	*r = append(*r, job{about, run, took})
	slices.SortFunc(*r, func(a, b job) int { return cmp.Compare(b.took, a.took) })
	*r = (*r)[:min(len(*r), finalists)]
}

func slowest(b *bench) {
	var plans, turns ranking
	for seed := range *hardNodes {
		node := newHardNode(seed)
		locked := node.view.Until(placement.IsSlow)
		for range podsPerNode {
			request, about := node.hardPod()
			about = fmt.Sprintf("seed %d: %s; %s", seed, node.about, about)
			// A refusal is a result.
			plans.try(about, func() { _, _ = node.view.Admit(request) })
			turns.try(about, func() { _, _ = locked.Admit(request) })
			if planned, err := node.view.Admit(request); err == nil {
				holdsIn := node.view.StillHolds(planned)
				turns.try("the commit's check; "+about, func() { holdsIn(node.view) })
				tryResize(&plans, &turns, node, planned, about)
			}
		}
	}
	pods := *hardNodes * podsPerNode
	plans.report(b, fmt.Sprintf("the slowest of %d hard pods, on up to 64 NUMA nodes", pods), 10_000)
	turns.report(b, "the longest that one of them holds the write lock", 1_000)
}

func tryResize(plans, turns *ranking, node hardNode, pod *state.Pod, about string) {
	view := node.view.Planner().At(must(node.view.Snapshot().With(pod)))
	locked := view.Until(placement.IsSlow)
	resized := node.resized(pod)
	plans.try("a resize; "+about, func() { _, _ = view.Resize(resized) })
	turns.try("a resize; "+about, func() { _, _ = locked.Resize(resized) })
}

func (r *ranking) report(b *bench, name string, target float64) {
	plans := smallPlans(b)
	var all []*measure.Series
	for _, job := range *r {
		all = append(all, measure.Whole(1, job.run))
	}
	measure.Interleave(51, append(all, plans)...)
	var worst measure.Figure
	for i, series := range all {
		median := series.Median()
		if median.Time > worst.Time {
			worst = median
		}
		if *verbose {
			fmt.Fprintln(os.Stderr, median, (*r)[i].about)
		}
	}
	measure.Within(name, worst, yardstick, plans.Median(), target)
}
