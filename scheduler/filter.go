package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
)

const cycleKey fwk.StateKey = Name

// A cycle is the plugin's state for one try at one pod.
type cycle struct {
	*request

	// number counts from 1.
	number uint64
	// victims are the pods that a preemption's dry run has taken off their nodes.
	victims map[types.UID]*v1.Pod
	// patient asks what will fit once the views have caught up with the scheduler.
	patient bool
	// steered has the one allocation that Reserve has given to the stock plugin, if it has.
	steered *choices
}

func (c *cycle) Clone() fwk.StateData {
	clone := *c
	clone.victims = maps.Clone(c.victims)
	return &clone
}

// isResize is true of a pod that has its node, and is queued to make room for its resize.
func (c *cycle) isResize() bool { return c.pod.Spec.NodeName != "" }

func readCycle(state fwk.CycleState) (*cycle, error) {
	data, err := state.Read(cycleKey)
	c, ok := data.(*cycle)
	if !ok {
		return nil, fmt.Errorf("the plugin %s is not enabled for preFilter: %w", Name, err)
	}
	return c, nil
}

// PreFilter waits for the first list of views. Without it, a scheduler that has just started would bind blindly.
func (p *plugin) PreFilter(
	ctx context.Context,
	state fwk.CycleState,
	pod *v1.Pod,
	_ []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	c := &cycle{request: p.newRequest(ctx, pod), number: p.cycles.Add(1)}
	state.Write(cycleKey, c)
	if c.isResize() {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	select {
	case <-p.listed:
	case <-ctx.Done():
		return nil, fwk.AsStatus(context.Cause(ctx))
	}
	p.waiting.remove(pod.UID)
	return nil, nil
}

// Filter does not end with its context: a preemption would take a pod that it has not judged for a victim.
func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	c, err := readCycle(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	n := p.node(info.Node().Name)
	r := n.report.Load()
	result := p.outcomeOn(ctx, c, n, r, info)
	if result.code != fwk.Success {
		p.waiting.add(c.request, n, r)
	}
	n.filtered.set(c, result.score)
	return result.status()
}

func (p *plugin) outcomeOn(ctx context.Context, c *cycle, n *node, r *report, info fwk.NodeInfo) outcome {
	if state := r.stateFor(info.Node()); state != usable {
		return p.withoutView(c, n, state, info)
	}
	if !c.isJudged && !sharedPoolCanRunOut(r.view) {
		return outcome{}
	}
	claimed := p.choicesOn(ctx, c.request, n, r.layout(), info)
	if c.patient || len(c.victims) > 0 {
		return p.withoutVictims(c, claimed, r, info)
	}
	f := n.forecast.Load()
	if !f.isOf(r, info) {
		pods, nominated := c.podsOn(info)
		f = p.newForecast(r, pods, nil, f)
		n.forecast.Store(f)
		if len(nominated) > 0 {
			return f.judge(c.request, claimed, nominated).outcome
		}
	}
	return f.outcomeOf(c.request, claimed)
}

// isOf compares the pods, since a NodeInfo's generation stays the same when a pod of a group is assumed.
func (f *forecast) isOf(r *report, info fwk.NodeInfo) bool {
	isSame := func(pod *v1.Pod, other fwk.PodInfo) bool { return pod == other.GetPod() }
	return f != nil && f.report == r && slices.EqualFunc(f.pods, info.GetPods(), isSame)
}

// podsOn leaves out the cycle's own pod, and the victims.
func (c *cycle) podsOn(info fwk.NodeInfo) (pods, nominated []*v1.Pod) {
	pods = make([]*v1.Pod, 0, len(info.GetPods()))
	for _, podInfo := range info.GetPods() {
		switch pod := podInfo.GetPod(); {
		case pod.UID == c.pod.UID || c.victims[runtimeUID(pod)] != nil:
		case pod.Spec.NodeName == "":
			nominated = append(nominated, pod)
		default:
			pods = append(pods, pod)
		}
	}
	return pods, nominated
}
