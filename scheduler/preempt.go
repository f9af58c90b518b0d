package scheduler

// Preemption is the scheduler's own. The plugin answers its dry runs, and keeps it from evicting for nothing.

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
)

func (p *plugin) PreFilterExtensions() fwk.PreFilterExtensions { return p }

// AddPod spares a victim. A nominated pod comes here too, and Filter finds that in its NodeInfo.
func (*plugin) AddPod(
	_ context.Context,
	state fwk.CycleState,
	_ *v1.Pod,
	added fwk.PodInfo,
	_ fwk.NodeInfo,
) *fwk.Status {
	c, err := readCycle(state)
	if err == nil {
		delete(c.victims, runtimeUID(added.GetPod()))
	}
	return fwk.AsStatus(err)
}

func (*plugin) RemovePod(
	_ context.Context,
	state fwk.CycleState,
	_ *v1.Pod,
	removed fwk.PodInfo,
	_ fwk.NodeInfo,
) *fwk.Status {
	c, err := readCycle(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if c.victims == nil {
		c.victims = map[types.UID]*v1.Pod{}
	}
	c.victims[runtimeUID(removed.GetPod())] = removed.GetPod()
	return nil
}

// dryRun judges the node without the victims. It has none chosen while it is not known where they all are.
func (p *plugin) dryRun(c *cycle, r *report, info fwk.NodeInfo) outcome {
	pods, nominated := c.podsOn(info)
	all := slices.Clip(pods)
	for _, victim := range c.victims {
		if victim.Spec.NodeName == info.Node().Name { // a group's other pods are victims with it
			all = append(all, victim)
		}
	}
	var gone []types.UID
	if c.patient {
		gone = r.departed(all)
	}
	if len(c.victims) > 0 && needsPlace(c.pod) && !p.newForecast(r, all, gone).certain {
		c.awaitsCertainty.Store(true)
		return outcome{code: fwk.Unschedulable, reason: reasonUncertain}
	}
	gone = slices.AppendSeq(gone, maps.Keys(c.victims))
	return p.newForecast(r, pods, gone).place(c.request, nominated).outcome
}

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
	return !f.isOf(n.report.Load(), info) || !f.certain || len(f.assumed) > 0 || f.hasDeparted()
}
