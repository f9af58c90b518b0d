package scheduler

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// PostFilter nominates a node that will have room once its view has caught up. A victim is gone from the API server
// before it is gone from the view, and DefaultPreemption would meanwhile evict others for the same pod.
// Failing that, it has the dry runs that follow count on such room too.
func (p *plugin) PostFilter(
	ctx context.Context,
	state fwk.CycleState,
	pod *v1.Pod,
	statuses fwk.NodeToStatusReader,
) (*fwk.PostFilterResult, *fwk.Status) {
	c, err := readCycle(state)
	if err != nil { // another plugin has refused the pod before this one's PreFilter
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	c.patient = true
	candidates, err := statuses.NodesForStatusCode(p.handle.SnapshotSharedLister().NodeInfos(), fwk.Unschedulable)
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	candidates = slices.DeleteFunc(candidates, func(info fwk.NodeInfo) bool {
		return statuses.Get(info.Node().Name).Plugin() != Name || !p.isBehind(info)
	})
	isNominated := func(info fwk.NodeInfo) bool { return info.Node().Name == pod.Status.NominatedNodeName }
	if at := slices.IndexFunc(candidates, isNominated); at > 0 {
		candidates[0], candidates[at] = candidates[at], candidates[0]
	}
	for _, info := range candidates {
		if p.handle.RunFilterPluginsWithNominatedPods(ctx, state, pod, info).IsSuccess() {
			nomination := &fwk.NominatingInfo{NominatedNodeName: info.Node().Name, NominatingMode: fwk.ModeOverride}
			return &fwk.PostFilterResult{NominatingInfo: nomination}, nil
		}
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// isBehind is false if the node's view and the scheduler are known to have the same pods.
func (c *cluster) isBehind(info fwk.NodeInfo) bool {
	n := c.node(info.Node().Name)
	f := n.forecast.Load()
	return !f.isOf(n.report.Load(), info) || len(f.assumed) > 0 || f.hasDeparted()
}
