package placement

import (
	"github.com/berth/berth/internal/ledger"
)

// A goal is what a caller asks of the planner.
type goal struct {
	purpose purpose
	// pod has the demands. All that it holds must be kept, which may be only some of a part's CPUs or devices.
	pod *ledger.Pod
	// wants says which of the things that a part lacks it is to get. With kept memory, wantMemory means more of it.
	wants func(part) wanted
	// hint, if set, has the only places that will do.
	hint *hint
	// policy, if set, takes the place of the pod's own.
	policy *Policy
	// wishes is set for the first try at a pod that has any; see wishes.go.
	wishes bool
}

// The purpose says what happens if a part cannot have the rest beside what it keeps.
type purpose int

const (
	admission purpose = iota // it keeps nothing
	addition                 // it is refused
	resize                   // it may take more NUMA nodes
	pinning                  // it stays unpinned
	repair                   // the pod may move; failing that, the part stays unpinned
)

// wanted is a set of kinds of resource.
type wanted int

const (
	wantCPUs wanted = 1 << iota
	wantMemory
	wantDevices
)

func (w wanted) has(kind wanted) bool { return w&kind != 0 }

func wantsAll(part) wanted { return wantCPUs | wantMemory | wantDevices }

func wantsOnly(only part, kind wanted) func(part) wanted {
	return func(other part) wanted {
		if other == only {
			return kind
		}
		return 0
	}
}

// A part is what gets a place: the container at that index, or the pod as a whole.
type part int

const wholePod part = -1

// partsOf returns the parts in the order in which they choose.
func partsOf(pod *ledger.Pod) []part {
	parts := make([]part, 0, len(pod.Containers)+1)
	if pod.PodLevel != nil {
		parts = append(parts, wholePod)
	}
	for i := range pod.InitsLast() {
		parts = append(parts, part(i))
	}
	return parts
}

// of returns what the part asks for, and what it holds.
func (p part) of(pod *ledger.Pod) (*ledger.Demand, *ledger.Assignment) {
	if p == wholePod {
		return &pod.PodLevel.Demand, &pod.PodLevel.Assignment
	}
	return &pod.Containers[p].Demand, &pod.Containers[p].Assignment
}

func (p part) isInit(pod *ledger.Pod) bool {
	return p != wholePod && pod.Containers[p].Kind == ledger.Init
}

// lacks reports whether the part holds fewer CPUs than its manifest asks for, or no memory.
func (p part) lacks(pod *ledger.Pod, kind wanted) bool {
	asked, held := p.of(pod)
	return lackOf(*asked, held).has(kind)
}

func lackOf(demand ledger.Demand, held *ledger.Assignment) (lack wanted) {
	if held.CPUs.Len() < demand.CPUs {
		lack |= wantCPUs
	}
	if held.Mems.IsEmpty() && len(demand.Memory) > 0 {
		lack |= wantMemory
	}
	return lack
}
