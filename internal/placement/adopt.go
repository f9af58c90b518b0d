package placement

// After damage to the ledger, the host says where its containers run, and those places are adopted.

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A RunningPod is a manifest's entry, and the same pod with only its containers' cpusets and devices.
type RunningPod struct {
	Request, Seen *ledger.Pod
}

// Adopt adds the running pods that the ledger has lost, or knows only in part. They win over other pods' claims.
// It returns a note on each loss. A repair must follow.
func (p *Planner) Adopt(tx *ledger.Tx, running []RunningPod) (losses []string) {
	var pods, corrected []*ledger.Pod
	running = slices.Clone(running)
	for i, r := range running {
		running[i] = p.withoutDeviceMemory(r)
	}
	shared := cpusOfSeveral(running)
	wasSplit := p.showsSplitMemory(running)
	for _, r := range running {
		known := tx.Pod(r.Request.UID)
		v := p.At(tx.Snapshot)
		found := v.pinnedPart(r, shared)
		if known == nil && slices.ContainsFunc(found.Memory(), wasSplit) {
			found = v.withoutLackOfLimits(WithClass(found, p.withSplitMemory(found.Class)))
		}
		pod := adopted(found, known)
		if pod == nil {
			continue
		}
		if known != nil {
			corrected = append(corrected, known)
			if hasShares(pod) && !known.SameDemands(pod) {
				pod = p.divideOrUnpin(pod, nil)
			}
		}
		pods = append(pods, pod)
	}
	// All nodes may mean no limit, so such a claim goes first, and gives way to any other.
	slices.SortStableFunc(pods, func(a, b *ledger.Pod) int { return widestMemory(b) - widestMemory(a) })
	losses = tx.Restore(pods)
	tx.MarkComplete()
	// The containers that were not running have lost their places with a stale record, and get new ones.
	for _, stale := range corrected {
		pod := tx.Pod(stale.UID)
		if pod == nil {
			continue
		}
		former := withMatching(pod.Stripped(unpin), stale)
		refilled := p.At(tx.Snapshot).pin(goal{purpose: pinning, pod: pod, wants: wantsWhatItHad(former)})
		if refilled == pod {
			continue
		}
		if err := tx.Amend(refilled); err != nil {
			losses = append(losses, "left unpinned: "+err.Error())
		}
	}
	return losses
}

func widestMemory(pod *ledger.Pod) (nodes int) {
	for _, block := range pod.Memory() {
		nodes = max(nodes, block.Nodes.Len())
	}
	return nodes
}

// adopted returns a running pod's entry: from where its containers run, and for the rest from what the ledger
// still knows. It returns nil if the ledger's entry will do.
func adopted(found, known *ledger.Pod) *ledger.Pod {
	if known == nil {
		found.Partial = missesDevices(found)
		return found
	}
	request := found.Stripped(func(a *ledger.Assignment) { *a = ledger.Assignment{} })
	pod := withMatching(request, known)
	pod.Unpinned = known.Unpinned
	pod.HintOutcome = known.HintOutcome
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
		a.Shares = from.Shares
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
