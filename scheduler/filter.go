package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/scheduler/internal/views"
)

const cycleKey fwk.StateKey = Name

// A cycle is the plugin's state for one try at one pod.
type cycle struct {
	*request

	// number counts from 1.
	number int64
	// victims are the pods that a preemption's dry run has taken off their nodes.
	victims map[types.UID]*v1.Pod
	// patient asks what will fit once the views have caught up with the scheduler.
	patient bool
	// nodes are those that the plugin knew when the cycle began. Reading them takes no lock.
	nodes map[string]*node

	// devices is nil if the request's claims are.
	devices *clusterDevices
	// wasReserved is for the pods of a group, which are reserved twice with one state.
	wasReserved bool
	// steered has the one allocation that Reserve has given to the stock plugin, if it has.
	steered *choices
	// hiddenState is the stock plugin's, between a refusal in Reserve and its Unreserve.
	hiddenState fwk.StateData
}

func (c *cycle) Clone() fwk.StateData {
	clone := *c
	clone.victims = maps.Clone(c.victims)
	return &clone
}

// isResize is true of a pod that has its node, and is queued to make room for its resize.
func (c *cycle) isResize() bool { return c.pod.Spec.NodeName != "" }

func (c *cycle) isPreempting() bool { return c.patient || len(c.victims) > 0 }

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
	c := &cycle{request: p.newRequest(pod), number: p.cycles.Add(1)}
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
	c.nodes = p.nodesNow()
	if c.hasClaims && c.invalid == nil && p.dra.runners != nil {
		p.readClaims(ctx, c)
	}
	return nil, nil
}

func (p *plugin) readClaims(ctx context.Context, c *cycle) {
	claims, devices, err := p.dra.read(c.pod)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Leaving a pod's claims to the stock plugin", "pod", klog.KObj(c.pod), "cause", err)
		return
	}
	c.claims = claims
	c.devices = devices
}

func (p *plugin) nodeIn(c *cycle, info fwk.NodeInfo) *node {
	if n := c.nodes[info.Node().Name]; n != nil {
		return n
	}
	return p.node(info.Node().Name)
}

// Filter does not end with its context: a preemption would take a pod that it has not judged for a victim.
func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	c, err := readCycle(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	n := p.nodeIn(c, info)
	r := n.report.Load()
	result := p.outcomeOn(ctx, c, n, r, info)
	if result.code != fwk.Success {
		p.waiting.add(c.request, n, r)
	}
	n.filtered.set(c, result.score)
	return result.status()
}

func (p *plugin) outcomeOn(ctx context.Context, c *cycle, n *node, r *report, info fwk.NodeInfo) outcome {
	f := n.forecast.Load()
	// The usual case reads as little memory as it can, since that is most of what a filter costs.
	if c.isJudged && c.claims == nil && !c.isPreempting() && f.isOf(r, info) && f.nodeObject == info.Node() {
		return f.outcomeOf(c.request, nil)
	}
	if state := r.stateFor(info.Node()); state != views.Usable {
		return p.withoutView(c, n, state, info)
	}
	if !c.isJudged && !sharedPoolCanRunOut(r.view) {
		return outcome{}
	}
	claimed := p.choicesOn(ctx, c, n, r, info)
	if c.isPreempting() {
		return p.withoutVictims(c, claimed, r, info)
	}
	if !f.isOf(r, info) {
		pods, nominated := c.podsOn(info)
		f = p.newForecast(r, pods, nil, f)
		f.nodeObject = info.Node()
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
		case pod.UID == c.pod.UID || c.victims[podspec.RuntimeUID(pod)] != nil:
		case pod.Spec.NodeName == "":
			nominated = append(nominated, pod)
		default:
			pods = append(pods, pod)
		}
	}
	return pods, nominated
}
