package placement

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// Adopted returns a running pod's entry: from its manifest, from where its containers run, and for the
// rest from what the ledger still knows. It returns nil if the ledger's entry will do.
func (p *Planner) Adopted(usage ledger.Usage, request, running, known *ledger.Pod) *ledger.Pod {
	request, _ = p.classify(request, known) // it runs already, so a class that it may not have is none
	found := p.pinnedPart(usage, withMatching(request, running))
	if known == nil {
		found.Partial = missesDevices(found)
		return found
	}
	pod := withMatching(request, known)
	pod.Unpinned = known.Unpinned
	seen := found.Assignments()
	dropContradicted(pod.Assignments(), seen)
	news := known.Standing().MayLackDevices()
	for i, a := range pod.Assignments() {
		if addMissing(a, seen[i]) {
			news = true
		}
	}
	if !news {
		return nil
	}
	pod.Partial = known.Standing().MayLackDevices() && missesDevices(pod)
	return pod
}

// dropContradicted drops what the host shows to be out of date, since a later record was lost. A pod
// is moved as a whole, so one container's other CPUs or memory nodes speak for those that do not run too.
func dropContradicted(recorded, seen []*ledger.Assignment) {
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
		a.Devices = slices.DeleteFunc(a.Devices, func(grant ledger.DeviceGrant) bool {
			other := seen[i].Grant(grant.Resource)
			return other != nil && !sets.New(other.IDs()...).Equal(sets.New(grant.IDs()...))
		})
	}
}

// addMissing gives an assignment what it lacks of another, and reports whether there was any.
func addMissing(a, from *ledger.Assignment) (added bool) {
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
	slices.SortFunc(a.Devices, func(a, b ledger.DeviceGrant) int { return cmp.Compare(a.Resource, b.Resource) })
	return added
}

// pinnedPart drops the cpusets that only show the lack of a limit.
func (p *Planner) pinnedPart(usage ledger.Usage, pod *ledger.Pod) *ledger.Pod {
	reserved := p.sharedPool.Minus(p.cpu.Allocatable())
	allNodes := p.memory.Mems(p.layout.Nodes())
	for _, part := range partsOf(pod) {
		_, a := partOf(pod, part)
		pinned := p.pinned(pod, part)
		// The shared pool can happen to be of the size asked for, but it has the reserved CPUs in it.
		if pinned.CPUs == 0 || !reserved.IsEmpty() && reserved.Within(a.CPUs) {
			a.CPUs = nil
		}
		clashesWithGroups := len(usage.Memory) > 0 && usage.Memory.Find(a.Mems) < 0
		if len(pinned.Memory) == 0 || allNodes.Within(a.Mems) && clashesWithGroups {
			a.Mems = nil
		}
		// A cpuset shows neither the shares of split memory, nor which of several CPUs are a container's own.
		// The repair that follows an adoption pins those again.
		if pod.Policy().Memory == class.Split && a.Mems.Len() > 1 {
			a.Mems = nil
			pod.Unpinned = true
		}
		if pod.Policy().CPUs == class.ExclusiveAndShared && pinned.CPUs > a.CPUs.Len() {
			pod.Unpinned = true
		}
	}
	return pod
}

// Refill follows an adoption. The containers that were not running, and so lost their places with a stale
// record, get new ones beside the others. Those for which there is no room stay unpinned.
func (v View) Refill(stale *ledger.Pod) *ledger.Pod {
	adopted := v.snapshot.Pod(stale.UID)
	if adopted == nil {
		return nil
	}
	former := withMatching(adopted.Stripped(unpin), stale)
	return v.pin(goal{purpose: pinning, pod: adopted, wants: wantsWhatItHad(former)})
}

// withMatching returns the request with those of the holdings that are of the size that it asks for.
func withMatching(request, holdings *ledger.Pod) *ledger.Pod {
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
	ledger.CompleteShares(pod, holdings)
	return pod
}

func matching(a ledger.Assignment, d ledger.Demand) ledger.Assignment {
	if a.CPUs.Len() != d.CPUs {
		a.DropCPUs()
	}
	if len(d.Memory) == 0 {
		a.DropMemory()
	}
	isOtherSize := func(g ledger.DeviceGrant) bool { return int64(len(g.Devices)) != d.Devices.Of(g.Resource) }
	a.Devices = slices.DeleteFunc(slices.Clone(a.Devices), isOtherSize)
	return a
}

func missesDevices(pod *ledger.Pod) bool {
	return slices.ContainsFunc(pod.Containers, func(c ledger.Container) bool {
		return c.Kind != ledger.Init && len(c.Devices) < len(c.Demand.Devices)
	})
}
