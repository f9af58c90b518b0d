package placement

import (
	"slices"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Complete gives a partial pod the name and the demands of its manifest. It keeps what it holds as
// far as that matches them; what is missing stays unpinned. A pod whose devices are unknown is refused:
// it may be using some that now have another owner.
func (p *Planner) Complete(tx *state.Tx, request *state.Pod) error {
	partial := tx.Pod(request.UID)
	pod := partial.Clone()
	pod.Namespace, pod.Name, pod.Priority, pod.Partial = request.Namespace, request.Name, request.Priority, false
	filled := fill(request, partial)
	pod.Containers, pod.PodLevel = filled.Containers, filled.PodLevel
	for i := range pod.Containers {
		if c := &pod.Containers[i]; c.Kind == state.Init && c.Mems.IsEmpty() && len(c.Demand.Memory) > 0 {
			c.Mems = memoryHandedOn(partial, c)
		}
	}
	if c, devices := lacksDevices(tx.Usage(), pod); c != nil {
		return &state.Refusal{
			Reason: state.UnexpectedAdmissionError, Pod: pod.String(), Container: c.Name,
			Shortfall: state.Shortfall{Resource: devices.Resource, Requested: devices.Quantity},
			Detail:    "the record of its devices is lost, so the pod must be created anew",
		}
	}
	// The manifest's amounts can exceed what was on record.
	for _, lesser := range []func(){
		func() {},
		func() {
			for i := range pod.Containers {
				if pod.Containers[i].Kind == state.Init {
					pod.Containers[i].Mems = nil
				}
			}
		},
		func() { pod = pod.Stripped(func(a *state.Assignment) { a.Mems = nil }) },
		func() { pod = unpinned(pod) },
	} {
		if lesser(); tx.Amend(pod) == nil {
			tx.Flush()
			return nil
		}
	}
	return tx.Amend(pod)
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

// Adopted returns a running pod's entry, from its manifest, from where its containers run, and from
// what the ledger still knows, if anything. It returns nil if the ledger's entry will do.
func (p *Planner) Adopted(usage state.Usage, request, running, known *state.Pod) *state.Pod {
	pod := fill(request, running).Stripped(func(a *state.Assignment) {
		// The shared pool can happen to be of the size asked for, but it has the reserved CPUs in it.
		if !a.CPUs.Within(p.cpu.Allocatable()) {
			a.CPUs = nil
		}
		// A container whose memory is not pinned shows all nodes.
		everywhere := p.memory.Mems(p.layout.Nodes()).Within(a.Mems)
		if !p.memory.Static() || everywhere && len(usage.Memory) > 0 && usage.Memory.Find(a.Mems) < 0 {
			a.Mems = nil
		}
	})
	if request.PodLevel != nil && !p.podLevel {
		pod = unpinned(pod)
	} else if request.PodLevel != nil && p.alignment.Scope != topology.ScopePod {
		pod.PodLevel.Assignment = state.Assignment{}
	}
	if known != nil {
		if !known.Partial && pod.CPUs().Within(known.CPUs()) {
			return nil
		}
		pod.Order = known.Order
		for i, was := range fill(request, known).Containers {
			if was.Devices != nil {
				pod.Containers[i].Devices = was.Devices
			}
		}
	}
	c, _ := lacksDevices(usage, pod)
	pod.Partial = c != nil
	return pod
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
		a.CPUs = nil
	}
	if len(d.Memory) == 0 {
		a.Mems = nil
	}
	a.Devices = slices.DeleteFunc(slices.Clone(a.Devices), func(g state.DeviceGrant) bool { return int64(len(g.Devices)) != d.Devices.Of(g.Resource) })
	return a
}

// lacksDevices returns a sidecar or app container that asks for a plugin's devices, and has none.
func lacksDevices(usage state.Usage, pod *state.Pod) (*state.Container, state.Amount) {
	for i := range pod.Containers {
		c := &pod.Containers[i]
		for _, request := range c.Demand.Devices {
			if _, offered := usage.Pool(request.Resource); offered && c.Kind != state.Init && c.Grant(request.Resource) == nil {
				return c, request
			}
		}
	}
	return nil, state.Amount{}
}
