package placement

import (
	"slices"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Complete gives a partial pod the name and the demands of its manifest. It keeps what it holds as
// far as that matches them; what is missing stays unpinned. A pod whose devices are unknown is refused.
func (p *Planner) Complete(tx *state.Tx, request *state.Pod) error {
	if tx.Incomplete() {
		return awaitsAdoption(request)
	}
	partial := tx.Pod(request.UID)
	pod, filled := partial.Clone(), fill(request, partial)
	pod.Namespace, pod.Name, pod.Priority, pod.Containers, pod.PodLevel = request.Namespace, request.Name, request.Priority, filled.Containers, filled.PodLevel
	for i := range pod.Containers {
		if c := &pod.Containers[i]; c.Kind == state.Init && c.Mems.IsEmpty() && len(c.Demand.Memory) > 0 {
			c.Mems = memoryHandedOn(partial, c)
		}
	}
	if refusal := tx.Usage().LostDevices(pod); refusal != nil {
		return refusal
	}
	// After damage, a resource that nobody offers may be one whose plugin has yet to come back.
	pod.Partial = partial.Name != "" && missesDevices(pod)

	// The manifest's amounts can exceed what was on record.
	leanInits := pod.Clone()
	for i, c := range pod.Containers {
		if c.Kind == state.Init {
			leanInits.Containers[i].Mems = nil
		}
	}
	var err error
	for _, candidate := range []*state.Pod{pod, leanInits, pod.Stripped((*state.Assignment).DropMemory), unpinned(pod)} {
		if err = tx.Amend(candidate); err == nil {
			tx.Flush()
			break
		}
	}
	return err
}

// NeedsNothing reports whether a pod's admission takes nothing, and so does not depend on what others hold.
func (p *Planner) NeedsNothing(s *state.Snapshot, request *state.Pod) bool {
	if known := s.Pod(request.UID); known != nil && (known.Partial || !known.HoldsNothing()) {
		return false
	}
	planned, refusal := p.plan(nil, s.Usage(), request)
	return refusal == nil && planned.HoldsNothing()
}

func awaitsAdoption(pod *state.Pod) *state.Refusal {
	return &state.Refusal{
		Reason: state.UnexpectedAdmissionError, Pod: pod.String(), Retryable: true,
		Detail: "the stored state is damaged or new, and the host has yet to say what its running containers hold",
	}
}

// memoryHandedOn returns the likeliest nodes of an init container's memory, of which a kubelet keeps
// no more than the nodes, if that, once the next containers have taken it over.
func memoryHandedOn(partial *state.Pod, c *state.Container) topology.Set {
	if held := partial.Container(c.Name); held != nil && !held.Nodes.IsEmpty() {
		return held.Nodes
	}
	if blocks := partial.Memory(); len(blocks) == 1 {
		return blocks[0].Nodes
	}
	return nil
}

// fill returns the request with those of the holdings that are of the size that it asks for.
func fill(request, holdings *state.Pod) *state.Pod {
	pod := request.Clone()
	if pod.PodLevel != nil && holdings.PodLevel != nil {
		pod.PodLevel.Assignment = matching(holdings.PodLevel.Assignment, pod.PodLevel.Demand)
	}
	for i := range pod.Containers {
		c := &pod.Containers[i]
		if held := holdings.Container(c.Name); held != nil {
			c.Assignment = matching(held.Assignment, c.Demand)
		}
	}
	return pod
}

func matching(a state.Assignment, d state.Demand) state.Assignment {
	if a.CPUs.Len() != d.CPUs {
		a.DropCPUs()
	}
	if len(d.Memory) == 0 {
		a.DropMemory()
	}
	a.Devices = slices.DeleteFunc(slices.Clone(a.Devices), func(g state.DeviceGrant) bool { return int64(len(g.Devices)) != d.Devices.Of(g.Resource) })
	return a
}

func missesDevices(pod *state.Pod) bool {
	return slices.ContainsFunc(pod.Containers, func(c state.Container) bool { return c.Kind != state.Init && len(c.Devices) < len(c.Demand.Devices) })
}
