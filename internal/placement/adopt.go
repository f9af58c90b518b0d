package placement

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Adopted returns a running pod's entry: from its manifest, from where its containers run, and for the
// rest from what the ledger still knows. It returns nil if the ledger's entry will do.
func (p *Planner) Adopted(usage state.Usage, request, running, known *state.Pod) *state.Pod {
	found := p.pinnedPart(usage, fill(request, running))
	if known == nil {
		found.Partial = missesDevices(found)
		return found
	}
	pod, seen := fill(request, known), found.Assignments()
	dropContradicted(pod.Assignments(), seen)
	news := known.Partial
	for i, a := range pod.Assignments() {
		if addMissing(a, seen[i]) {
			news = true
		}
	}
	if !news {
		return nil
	}
	pod.Partial = known.Partial && missesDevices(pod)
	return pod
}

// dropContradicted drops what the host shows to be out of date, since a later record was lost. A pod
// is moved as a whole, so one container's other CPUs or memory nodes speak for those that do not run too.
func dropContradicted(recorded, seen []*state.Assignment) {
	differ := func(a, b topology.Set) bool { return !a.IsEmpty() && !b.IsEmpty() && !a.Equal(b) }
	var staleCPUs, staleMemory bool
	for i, a := range recorded {
		staleCPUs = staleCPUs || differ(a.CPUs, seen[i].CPUs)
		staleMemory = staleMemory || differ(a.Mems, seen[i].Mems)
	}
	for i, a := range recorded {
		if staleCPUs {
			a.DropCPUs()
			a.Nodes = nil
		}
		if staleMemory {
			a.DropMemory()
			a.Nodes = nil
		}
		a.Devices = slices.DeleteFunc(a.Devices, func(grant state.DeviceGrant) bool {
			other := seen[i].Grant(grant.Resource)
			return other != nil && !sets.New(other.IDs()...).Equal(sets.New(grant.IDs()...))
		})
	}
}

// addMissing gives an assignment what it lacks of another, and reports whether there was any.
func addMissing(a, from *state.Assignment) (added bool) {
	if a.CPUs.IsEmpty() && !from.CPUs.IsEmpty() {
		a.CPUs = from.CPUs
		added = true
	}
	if a.Mems.IsEmpty() && !from.Mems.IsEmpty() {
		a.Mems = from.Mems
		added = true
	}
	for _, grant := range from.Devices {
		if a.Grant(grant.Resource) == nil {
			a.Devices = append(a.Devices, grant)
			added = true
		}
	}
	slices.SortFunc(a.Devices, func(a, b state.DeviceGrant) int { return cmp.Compare(a.Resource, b.Resource) })
	return added
}

// pinnedPart drops the cpusets that only show the lack of a limit.
func (p *Planner) pinnedPart(usage state.Usage, pod *state.Pod) *state.Pod {
	if pod.PodLevel != nil && !p.podLevel {
		return unpinned(pod)
	}
	if pod.PodLevel != nil && p.alignment.Scope != topology.ScopePod {
		pod.PodLevel.Assignment = state.Assignment{}
	}
	reserved, allNodes := p.cpu.SharedPool().Minus(p.cpu.Allocatable()), p.memory.Mems(p.layout.Nodes())
	return pod.Stripped(func(a *state.Assignment) {
		// The shared pool can happen to be of the size asked for, but it has the reserved CPUs in it.
		if !p.cpu.Static() || !reserved.IsEmpty() && reserved.Within(a.CPUs) {
			a.CPUs = nil
		}
		if !p.memory.Static() || allNodes.Within(a.Mems) && len(usage.Memory) > 0 && usage.Memory.Find(a.Mems) < 0 {
			a.Mems = nil
		}
	})
}

// Refill follows an adoption. The containers that were not running, and so lost their places with a stale
// record, get new ones beside the others. Those for which there is no room stay unpinned.
func (p *Planner) Refill(tx *state.Tx, stale *state.Pod) {
	adopted := tx.Pod(stale.UID)
	if adopted == nil {
		return
	}
	pod := adopted.Clone()
	free := p.cpu.Allocatable().Minus(tx.Usage().Without(adopted).CPUs)
	if pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty() {
		free = pod.PodLevel.CPUs
	}
	free = p.cpu.On(p.nodesOf(pod.CPUs()), free)
	var refilled bool
	for i := range pod.InitsLast() {
		c, was := &pod.Containers[i], stale.Container(pod.Containers[i].Name)
		if was == nil {
			continue
		}
		if c.CPUs.IsEmpty() && !was.CPUs.IsEmpty() {
			from := free
			for j := range pod.Containers {
				if pod.RunTogether(i, j) {
					from = from.Minus(pod.Containers[j].CPUs)
				}
			}
			if cpus, err := p.cpu.Reuse(nil, from, c.Demand.CPUs); err == nil {
				c.CPUs = cpus
				refilled = true
			}
		}
		if blocks := adopted.Memory(); c.Mems.IsEmpty() && !was.Mems.IsEmpty() && len(c.Demand.Memory) > 0 && len(blocks) > 0 {
			c.Mems = blocks[0].Nodes
			refilled = true
		}
	}
	if refilled && tx.Amend(pod) != nil {
		for i := range pod.Containers {
			pod.Containers[i].Mems = adopted.Containers[i].Mems
		}
		_ = tx.Amend(pod) // without the memory, which may not fit
	}
}
