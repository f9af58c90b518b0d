package placement

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/state"
)

// total returns what the pod needs as a whole.
func (a *attempt) total() state.Demand {
	total := a.peak
	if a.whole.CPUs > 0 {
		total.CPUs = a.whole.CPUs
	}
	if len(a.whole.Memory) > 0 {
		total.Memory = a.whole.Memory
	}
	return total
}

// placeAsOne finds one set of nodes for the whole pod, and places every container within it.
func (a *attempt) placeAsOne() (placed bool) {
	seat := seat{demand: a.total(), anchors: a.anchorsOf(a.pod.Containers...), room: a.free}
	a.choices(&seat, func(where choice) (goOn bool) {
		a.given = &where
		var hopeless bool
		placed, hopeless = a.placeWithin(where, seat.room)
		a.given, a.free = nil, seat.room
		return !placed && !hopeless && !where.nodes.IsEmpty() && a.search.Spend(retrySteps*(1+len(a.order)))
	})
	return placed
}

func (a *attempt) placeWithin(where choice, free room) (placed, hopeless bool) {
	if !a.whole.IsZero() {
		whole := &a.pod.PodLevel.Assignment
		if *whole, placed, hopeless = a.assign(&seat{demand: a.whole, room: free}, where); !placed {
			return false, hopeless
		}
		if refusal := a.emptyPodPool(); refusal != nil {
			a.refusal = refusal
			return false, true
		}
		if a.whole.CPUs > 0 {
			a.free.cpus = whole.CPUs // the containers' CPUs are slices of the pod's
		}
	}
	return a.place(0, a.free), false
}

// emptyPodPool refuses a pod whose exclusive slices leave nothing for a container that has none.
func (a *attempt) emptyPodPool() *state.Refusal {
	for i, c := range a.pod.Containers {
		cpus, memory := a.whole.CPUs, a.whole.Memory
		for j, other := range a.pod.Containers {
			if other.Kind != state.Init && a.pod.RunTogether(i, j) {
				cpus, memory = cpus-a.demands[j].CPUs, memory.Minus(a.demands[j].Memory)
			}
		}
		var lacks string
		var shortfall state.Shortfall
		switch d := a.demands[i]; {
		case a.whole.CPUs > 0 && d.CPUs == 0 && cpus == 0:
			lacks = "CPUs"
			shortfall = state.Shortfall{Resource: v1.ResourceCPU, Requested: int64(a.whole.CPUs)}
		case len(a.whole.Memory) > 0 && len(d.Memory) == 0 && memory.Of(v1.ResourceMemory) == 0:
			lacks = "memory"
			shortfall = state.Shortfall{Resource: v1.ResourceMemory, Requested: a.whole.Memory.Of(v1.ResourceMemory)}
		default:
			continue
		}
		return &state.Refusal{
			Reason: state.EmptyPodSharedPoolError, Pod: a.pod.String(), Container: c.Name, Shortfall: shortfall,
			Detail: fmt.Sprintf("the containers beside it take all the pod's %s for themselves", lacks),
		}
	}
	return nil
}
