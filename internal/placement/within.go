package placement

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// confine takes from the room all that lies outside the pod's selected nodes.
func (a *attempt) confine() {
	within := a.pod.Within
	a.free.cpus = a.cpu.On(within, a.free.cpus)
	for i, s := range a.free.devices {
		free := bitset.Clone(s.free)
		for _, class := range s.Classes {
			for at := free.Next(class.From); at >= 0 && at < class.To && !class.Nodes.IsEmpty() && !class.Nodes.Intersects(within); at = free.Next(at + 1) {
				bitset.Remove(&free, at)
			}
		}
		a.free.devices[i].free = free
	}
}

// open returns the nodes that the pod may have.
func (a *attempt) open() topology.Set {
	if a.pod.Within.IsEmpty() {
		return a.layout.Nodes()
	}
	return a.pod.Within.Intersect(a.layout.Nodes())
}

// confineQuery keeps memory, and the choice of nodes, within the pod's selected nodes.
func (a *attempt) confineQuery(q *topology.Query) {
	if within := a.pod.Within; !within.IsEmpty() {
		q.Open = q.Open.Intersect(within)
		q.Groups = slices.DeleteFunc(q.Groups, func(group topology.Set) bool { return !group.Within(within) })
	}
}

// planWithin is plan for a pod with a selected node, which binds under every policy.
func (p *Planner) planWithin(s *state.Snapshot, usage state.Usage, request *state.Pod) (*state.Pod, *state.Refusal) {
	if !request.Within.Within(p.layout.Nodes()) {
		return nil, &state.Refusal{Reason: state.TopologyAffinityError, Pod: request.String(), Detail: fmt.Sprintf("the machine has no NUMA node %v", request.Within)}
	}
	pod, refusal := p.planByPolicy(s, usage, request)
	if refusal != nil {
		refusal.Detail += fmt.Sprintf(" (only the selected NUMA node %v counts)", request.Within)
		return nil, refusal
	}
	// A plugin's preference must not take a device from elsewhere.
	for i := range pod.Containers {
		if c := &pod.Containers[i]; c.Nodes.IsEmpty() && len(c.Devices) > 0 {
			c.Nodes = request.Within
		}
	}
	return pod, nil
}
