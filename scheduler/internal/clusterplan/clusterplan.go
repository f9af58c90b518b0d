// Package clusterplan says whether workloads fit a cluster, and how many nodes they need.
//
// A plan takes several passes, each with a new scheduler. The first adds a node only when a pod fits no other, which
// packs the pods. A real scheduler that has all those nodes from the start may spread the pods, and then have no room
// for a large one. So each later pass starts with as many new nodes as the one before has used, until they suffice.
// Last, it tries the pods in other orders on those nodes, since controllers create their pods at the same time.
package clusterplan

import (
	"context"
	"slices"

	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// After exactPasses, each pass has at least a quarter more nodes than the last, so that the search soon ends.
const exactPasses = 6

// A plan tries as many random orders as take about a second: the budget is in pods times nodes.
const (
	shuffleBudget = 100_000
	maxShuffles   = 30
)

// A Request is one question.
type Request struct {
	// Cluster is nil for a plan on new nodes alone.
	Cluster *snapshot.Cluster
	// NewNode is what each added node is like. If it is nil, none is added.
	NewNode *snapshot.Node
	// Input has been through Admit.
	Input *manifests.Input
	// Class, if set, is named by every pod.
	Class string
	// Progress is called for each pod.
	Progress func(pass, placed, pods int)
}

// Plan changes nothing that the request points to.
func Plan(ctx context.Context, request Request) (*Result, error) {
	p, err := prepare(ctx, request)
	if err != nil {
		return nil, err
	}
	packed, err := p.pack(ctx)
	if err != nil {
		return nil, err
	}
	last := packed
	for nodes := 0; last.usedNodes() > nodes; {
		if p.passes >= exactPasses {
			nodes += nodes / 4
		}
		nodes = max(nodes, last.usedNodes())
		if last, err = p.run(ctx, setUp{newNodes: nodes, packed: packed}); err != nil {
			return nil, err
		}
	}
	result := p.resultOf(last)
	result.PackedNodes = packed.usedNodes()
	if result.Placed == result.Pods {
		result.DependsOnLuck, err = p.dependsOnLuck(ctx, result)
	}
	if result.DependsOnLuck && result.NewNodes == 0 {
		result.NotJudged = append(result.NotJudged, "the order in which the pods reach the scheduler, and its choices among equal nodes")
	}
	return result, err
}

// pack starts with no new nodes, or with one if otherwise nothing would judge the daemons.
func (p *plan) pack(ctx context.Context) (*pass, error) {
	first := setUp{isPacking: true}
	if p.Cluster == nil && p.daemons != nil {
		first.newNodes = 1
	}
	packed, err := p.run(ctx, first)
	if err != nil || !packed.hasHadSpare {
		return packed, err
	}
	// An empty spare node draws the pods that must be spread, so pack again without the pods that it was added for.
	first.packed = packed
	return p.run(ctx, first)
}

// dependsOnLuck is for pods that all fit in the order of the manifests.
func (p *plan) dependsOnLuck(ctx context.Context, result *Result) (bool, error) {
	others := slices.DeleteFunc(slices.Clone(p.workloads), func(w *workload) bool { return w.OnEveryNode })
	if !slices.ContainsFunc(others, func(w *workload) bool { return w.followsOthers || w.shape != others[0].shape }) {
		return false, nil // each node takes as many of these pods as it can, in any order
	}
	cost := 1 + result.Pods*(len(p.start.Nodes)+result.NewNodes)
	for _, node := range p.start.Nodes {
		cost += 1 + len(node.Pods)
	}
	shuffles := min(max(shuffleBudget/cost, 1), maxShuffles)
	for _, other := range append([]order{reversed}, slices.Repeat([]order{shuffled}, shuffles)...) {
		r, err := p.run(ctx, setUp{newNodes: result.NewNodes, order: other})
		if err != nil || r.placed < r.pods {
			return err == nil, err
		}
	}
	return false, nil
}
