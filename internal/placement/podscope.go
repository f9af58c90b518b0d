package placement

import (
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
)

// podRequest returns the sum of all parts' requests, for choosing the pod's nodes.
func (a *attempt) podRequest() *request {
	pod := &request{
		part:   wholePod,
		demand: a.total(),
		cpus:   a.givableCPUs,
		keep:   &ledger.Assignment{CPUs: a.keptCPUs},
	}
	a.anchor(pod, a.pod.Containers...)
	for i := range a.containers {
		if r := &a.containers[i]; r.kind != ledger.Init && a.whole.demand.CPUs == 0 {
			pod.localMilliCPUs += r.localMilliCPUs
		}
	}
	if a.keeps {
		for _, part := range partsOf(a.pod) {
			r := a.requestOf(part)
			pod.ownNodes = pod.ownNodes.Union(r.ownNodes)
			pod.keep.Mems = pod.keep.Mems.Union(r.keep.Mems)
		}
	}
	return pod
}

// placeAsOne finds one set of nodes for the whole pod, and places every container within it.
func (a *attempt) placeAsOne() (placed bool) {
	pod := a.podRequest()
	free := a.free
	usable := a.usableBy(pod, free)
	a.offer(pod, &usable, func(where choice) (goOn bool) {
		a.podChoice = &where
		result := a.placeWithin(where)
		a.podChoice = nil
		a.free = free
		placed = result == assigned
		return result == tryElsewhere && a.procedure.looksBack() && a.search.Spend(retryCost)
	})
	return placed
}

func (a *attempt) placeWithin(where choice) outcome {
	if !a.whole.demand.IsZero() {
		usable := a.usableBy(&a.whole, a.free)
		whole, result := a.assign(&a.whole, &usable, where)
		if result != assigned {
			return result
		}
		if !a.leavesPodPool() {
			return hopeless
		}
		a.planned.PodLevel.Assignment = whole
		// The containers' CPUs and memory are slices of the pod's.
		if !whole.CPUs.IsEmpty() {
			a.free.cpus = whole.CPUs
		}
		if !whole.Mems.IsEmpty() {
			a.podChoice.mems = whole.Mems
		}
	}
	switch {
	case a.place(0, a.free):
		if a.hasInits() && !a.keeps && a.procedure.looksBack() {
			a.shed(a.holdsExcessDevices) // a required pair can keep an init container from reusing the apps' devices
		}
		return assigned
	case a.failedOnOddCount():
		return hopeless
	default:
		return tryElsewhere
	}
}

// leavesPodPool reports whether the exclusive slices leave something for each container that has none.
func (a *attempt) leavesPodPool() bool {
	whole := a.whole.demand
	var allCPUs, earlierCPUs int
	var allMemory, earlierMemory int64
	for i := range a.containers {
		if r := &a.containers[i]; r.kind != ledger.Init {
			allCPUs += r.demand.CPUs
			allMemory += r.demand.Memory.Of(v1.ResourceMemory)
		}
	}
	for i := range a.containers {
		r := &a.containers[i]
		besideCPUs, besideMemory := earlierCPUs, earlierMemory
		if r.kind != ledger.Init {
			besideCPUs, besideMemory = allCPUs, allMemory
			earlierCPUs += r.demand.CPUs
			earlierMemory += r.demand.Memory.Of(v1.ResourceMemory)
		}
		if whole.CPUs > 0 && r.demand.CPUs == 0 && besideCPUs >= whole.CPUs {
			a.failure = failure{cause: emptyPodPool, request: r, resource: v1.ResourceCPU}
			return false
		}
		if len(whole.Memory) > 0 && len(r.demand.Memory) == 0 && besideMemory >= whole.Memory.Of(v1.ResourceMemory) {
			a.failure = failure{cause: emptyPodPool, request: r, resource: v1.ResourceMemory}
			return false
		}
	}
	return true
}
