package scheduler

// Preemption is the scheduler's own. The plugin answers its dry runs, and keeps it from evicting for nothing.

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/podspec"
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
		delete(c.victims, podspec.RuntimeUID(added.GetPod()))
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
	c.victims[podspec.RuntimeUID(removed.GetPod())] = removed.GetPod()
	return nil
}

// withoutVictims judges the node for a preemption's dry run. It has none chosen while it is not known where they all are.
func (p *plugin) withoutVictims(c *cycle, claimed *choices, r *report, info fwk.NodeInfo) outcome {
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
	if len(c.victims) > 0 && needsPlace(c.pod) && !p.newForecast(r, all, gone, nil).certain {
		c.awaitsCertainty.Store(true)
		return outcome{code: fwk.Unschedulable, reason: reasonUncertain}
	}
	gone = slices.AppendSeq(gone, maps.Keys(c.victims))
	f := p.newForecast(r, pods, gone, nil)
	return best(c.request, claimed, func(o *option) proposal { return f.place(o, nominated) }).outcome
}

// PostFilter nominates a node that will have room once its view has caught up. A victim is gone from the API server
// before it is gone from the view, and DefaultPreemption would meanwhile evict others for the same pod.
// Failing that, it has the dry runs that follow count on such room too.
//
// It also ends the nominations that have lost their ground. DefaultPreemption does not for a pod that never preempts,
// and a profile need not have it.
func (p *plugin) PostFilter(
	ctx context.Context,
	state fwk.CycleState,
	pod *v1.Pod,
	statuses fwk.NodeToStatusReader,
) (*fwk.PostFilterResult, *fwk.Status) {
	c, err := readCycle(state)
	// The state is missing if another plugin has refused the pod before this one's PreFilter.
	// A pod that never preempts evicts nobody while it waits for the view, so it needs no nomination.
	if err != nil || neverPreempts(pod) {
		return p.endNomination(pod), fwk.NewStatus(fwk.Unschedulable)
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
			return nominate(info.Node().Name), nil
		}
	}
	return p.endNomination(pod), fwk.NewStatus(fwk.Unschedulable)
}

// nominate clears the nomination if the name is empty.
func nominate(nodeName string) *fwk.PostFilterResult {
	nomination := &fwk.NominatingInfo{NominatedNodeName: nodeName, NominatingMode: fwk.ModeOverride}
	return &fwk.PostFilterResult{NominatingInfo: nomination}
}

// endNomination returns nil, which changes nothing, for a pod that has none or whose victims are still terminating.
// A later plugin's result overrides it.
func (p *plugin) endNomination(pod *v1.Pod) *fwk.PostFilterResult {
	if pod.Status.NominatedNodeName == "" || p.awaitsVictims(pod) {
		return nil
	}
	return nominate("")
}

func (p *plugin) awaitsVictims(pod *v1.Pod) bool {
	info, err := p.handle.SnapshotSharedLister().NodeInfos().Get(pod.Status.NominatedNodeName)
	if err != nil || neverPreempts(pod) {
		return false
	}
	return slices.ContainsFunc(info.GetPods(), func(other fwk.PodInfo) bool {
		victim := other.GetPod()
		return victim.DeletionTimestamp != nil && corev1helpers.PodPriority(victim) < corev1helpers.PodPriority(pod)
	})
}

func neverPreempts(pod *v1.Pod) bool {
	return pod.Spec.PreemptionPolicy != nil && *pod.Spec.PreemptionPolicy == v1.PreemptNever
}

// isBehind is false if the node's view and the scheduler are known to have the same pods.
func (c *cluster) isBehind(info fwk.NodeInfo) bool {
	n := c.node(info.Node().Name)
	f := n.forecast.Load()
	return !f.isOf(n.report.Load(), info) || !f.certain || len(f.assumed) > 0 || f.hasDeparted()
}
