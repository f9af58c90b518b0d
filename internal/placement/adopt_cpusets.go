package placement

// A cpuset says where a container may run, but not what it has to itself. This file tells the two apart.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// cpusOfSeveral returns the CPUs on which several containers run at once.
func cpusOfSeveral(running []RunningPod) (shared topology.Set) {
	var used topology.Set
	for _, r := range running {
		for _, seen := range r.Seen.Containers {
			if c := r.Request.Container(seen.Name); c == nil || c.Kind != ledger.Init {
				shared = shared.Union(used.Intersect(seen.CPUs))
				used = used.Union(seen.CPUs)
			}
		}
	}
	return shared
}

// showsSplitMemory returns a test for memory on several nodes, some of which serve another set of nodes too.
// Only split memory can be there. All nodes say nothing, since they may mean no limit.
func (p *Planner) showsSplitMemory(running []RunningPod) func(ledger.Block) bool {
	allNodes := p.memory.Mems(p.layout.Nodes())
	distinct := map[string]topology.Set{}
	for _, r := range running {
		for _, seen := range r.Seen.Assignments() {
			distinct[seen.Mems.String()] = seen.Mems
		}
	}
	var used, overlap topology.Set
	for _, nodes := range distinct {
		if !allNodes.Within(nodes) {
			overlap = overlap.Union(used.Intersect(nodes))
			used = used.Union(nodes)
		}
	}
	return func(b ledger.Block) bool {
		return b.Nodes.Len() > 1 && !allNodes.Within(b.Nodes) && b.Nodes.Intersects(overlap)
	}
}

// withoutDeviceMemory takes the nodes without CPUs from the cpuset of each container with devices, if the other nodes
// can hold its memory. Those nodes are then its devices' own. The devices may be unknown, so an outside device keeps
// the nodes in the container's cpuset.
func (p *Planner) withoutDeviceMemory(r RunningPod) RunningPod {
	r = RunningPod{Request: r.Request.Clone(), Seen: r.Seen.Clone()}
	for i := range r.Seen.Containers {
		seen := &r.Seen.Containers[i]
		c := r.Request.Container(seen.Name)
		if c == nil || len(c.Demand.Memory) == 0 || len(c.Demand.Devices)+len(c.Claims) == 0 {
			continue
		}
		counted := ledger.Block{Nodes: seen.Mems.Minus(p.layout.NodesWithoutCPUs()), Amounts: c.Demand.Memory}
		mayBeUnpinned := counted.Nodes.Len() > 1 && p.allocatable.MemoryNodes.Within(seen.Mems)
		if mayBeUnpinned || counted.Nodes.Equal(seen.Mems) || !p.memory.Allocatable().Holds(counted) {
			continue
		}
		c.Outside = append(slices.Clip(c.Outside), ledger.OutsideDevice{Name: "device memory", Nodes: seen.Mems})
		seen.Mems = counted.Nodes
	}
	return r
}

// pinnedPart returns a running pod with what it is seen to have to itself.
//
// If the record of its class is lost, it gets today's. It gets none if it has a place that today's would not have
// given it, since it is then older than that class.
func (v View) pinnedPart(r RunningPod, shared topology.Set) *ledger.Pod {
	request, _ := v.prepared(r.Request) // it runs already, so a class that it may not have is none
	own := v.withoutMixedInCPUs(request, r.Seen, shared)
	if usesOneThreadPerCore(request) {
		own = v.withIdleThreads(own)
	}
	pod := v.withoutLackOfLimits(withMatching(request, own))
	if known := v.snapshot.Pod(pod.UID); pod.Class == nil || known != nil && known.Standing().HasManifest() {
		return pod
	}
	classless := v.withoutLackOfLimits(withMatching(r.Request, r.Seen))
	allNodes := v.planner.memory.Mems(v.planner.layout.Nodes())
	allowed := v.planner.PolicyOf(pod.Class).allowedCPUs
	for _, part := range partsOf(pod) {
		_, held := part.of(pod)
		_, seen := part.of(classless)
		isOwn := part == wholePod || !seen.CPUs.Intersects(shared)
		losesCPUs := isOwn && !seen.CPUs.Within(held.CPUs.Intersect(allowed))
		losesMemory := !seen.Mems.Equal(allNodes) && !seen.Mems.Within(held.Mems)
		if losesCPUs || losesMemory {
			return classless
		}
	}
	return pod
}

// withoutMixedInCPUs takes the reserved CPUs, and those that other containers run on, from each cpuset that has
// shared CPUs beside the container's own.
func (v View) withoutMixedInCPUs(request, seen *ledger.Pod, shared topology.Set) *ledger.Pod {
	seen = seen.Clone()
	for i, c := range seen.Containers {
		if asked := request.Container(c.Name); MixesCPUs(request) && asked != nil && c.CPUs.Len() > asked.Demand.CPUs {
			seen.Containers[i].CPUs = c.CPUs.Minus(shared).Intersect(v.planner.cpu.Allocatable())
		}
	}
	return seen
}

// withIdleThreads widens each cpuset to whole cores. It drops one that has two threads of any core.
func (v View) withIdleThreads(seen *ledger.Pod) *ledger.Pod {
	seen = seen.Clone()
	for _, a := range seen.Assignments() {
		if !a.CPUs.Equal(oneThreadPerCore(v.planner.machine, a.CPUs)) {
			a.CPUs = nil
		}
		a.CPUs = WholeCores(v.planner.machine, a.CPUs)
	}
	return seen
}

// withoutLackOfLimits drops the cpusets that only show that a container is not pinned. It keeps what the pod
// can have got under another topology scope.
func (v View) withoutLackOfLimits(pod *ledger.Pod) *ledger.Pod {
	policy := v.planner.PolicyOf(pod.Class)
	reserved := policy.sharedPool.Minus(policy.cpu.Allocatable())
	allNodes := policy.memory.Mems(policy.layout.Nodes())
	groups := v.snapshot.Usage().Memory
	for _, part := range partsOf(pod) {
		_, held := part.of(pod)
		pinned := policy.pinned(pod, part)
		// The shared pool can happen to be of the size asked for, but it has the reserved CPUs in it.
		if !policy.PinsCPUs || !reserved.IsEmpty() && reserved.Within(held.CPUs) {
			held.CPUs = nil
		}
		clashes := slices.ContainsFunc(groups, func(group ledger.MemoryGroup) bool {
			return !policy.memoryMode.canJoin(group.Nodes, held.Mems)
		})
		if !policy.PinsMemory || allNodes.Within(held.Mems) && (clashes || len(pinned.Memory) == 0) {
			held.Mems = nil
		}
		// A cpuset may not show which of its CPUs are the container's own. The repair then pins some again.
		if MixesCPUs(pod) && pinned.CPUs > held.CPUs.Len() {
			pod.Unpinned = true
		}
	}
	// Nor does it show the shares of split memory. The repair divides those again if they are in the way.
	return v.planner.divideOrUnpin(pod, nil)
}
