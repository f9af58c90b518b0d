package placement

import (
	"slices"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Pinned returns a pod with the CPUs or the memory that it asks for and has none of, near what it holds.
// It returns nil if the pod lacks nothing, or there is no room.
func (p *Planner) Pinned(s *state.Snapshot, pod *state.Pod) *state.Pod {
	if s.Incomplete() || pod.Partial || pod.IsResizing() {
		return nil
	}
	planned := p.fits(s.Usage(), p.lackedBy(pod))
	if planned == nil || planned.CPUs().IsEmpty() && len(planned.Memory()) == 0 {
		return nil
	}
	if !planned.CPUs().IsEmpty() && planned.CPUs().Equal(s.SharedCPUs()) {
		return nil // the containers in the shared pool would have nowhere to go
	}
	pinned := pod.Clone()
	gains := planned.Assignments()
	for i, a := range pinned.Assignments() {
		a.Nodes = a.Nodes.Union(gains[i].Nodes)
		a.CPUs = a.CPUs.Union(gains[i].CPUs)
		a.Mems = a.Mems.Union(gains[i].Mems)
	}
	return pinned
}

// lackedBy returns a request for what the pod lacks. What it holds stands in as outside devices, to be aligned with.
func (p *Planner) lackedBy(pod *state.Pod) *state.Pod {
	lacked := func(d state.Demand) (rest state.Demand) {
		if pod.CPUs().IsEmpty() {
			rest.CPUs = d.CPUs
		}
		if len(pod.Memory()) == 0 {
			rest.Memory = d.Memory
		}
		return rest
	}
	request := pod.Stripped(func(a *state.Assignment) { *a = state.Assignment{} })
	var podWide []state.OutsideDevice
	if pod.PodLevel != nil {
		request.PodLevel.Demand = lacked(pod.PodLevel.Demand)
		podWide = p.asOutsideDevices(pod.PodLevel.Assignment)
	}
	for i, c := range pod.Containers {
		request.Containers[i].Demand = lacked(c.Demand)
		request.Containers[i].Outside = slices.Concat(c.Outside, podWide, p.asOutsideDevices(c.Assignment))
	}
	return request
}

func (p *Planner) asOutsideDevices(held state.Assignment) (devices []state.OutsideDevice) {
	add := func(name string, nodes topology.Set) {
		if !nodes.IsEmpty() {
			devices = append(devices, state.OutsideDevice{Name: name, Nodes: nodes})
		}
	}
	add("cpu", p.nodesOf(held.CPUs))
	add("memory", held.Mems)
	for _, grant := range held.Devices {
		for _, device := range grant.Devices {
			add(string(grant.Resource), device.Nodes)
		}
	}
	return devices
}
