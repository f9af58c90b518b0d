package berth_test

import (
	"math/bits"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// bruteForce applies the placement rules to one container by trying every set of nodes, as a bit mask.
type bruteForce struct {
	machine *topology.Machine
	before  *state.Snapshot
	demand  state.Demand
}

func (b bruteForce) cpusFit(mask uint64, empty bool) bool {
	count, free := 0, b.before.Allocatable().CPUs.Minus(b.before.Usage().CPUs)
	for id := range (topology.Set{mask}).All() {
		for _, cpu := range b.machine.Nodes[id].CPUs.List() {
			if empty || free.Has(cpu) {
				count++
			}
		}
	}
	return count >= b.demand.CPUs
}

func (b bruteForce) memoryFits(mask uint64, empty bool) bool {
	for _, request := range b.demand.Memory {
		var free int64
		for id := range (topology.Set{mask}).All() {
			free += b.before.Allocatable().Memory.PerNode(request.Resource)[id]
		}
		for _, pod := range b.before.Pods() {
			for _, block := range pod.Memory() {
				if !empty && block.Nodes[0]&mask != 0 {
					if free -= block.Amounts.Of(request.Resource); block.Nodes[0] != mask {
						return false
					}
				}
			}
		}
		if free < request.Quantity {
			return false
		}
	}
	return true
}

func (b bruteForce) emptiesSharedPoolInUse() bool {
	if b.demand.CPUs == 0 || b.demand.CPUs < b.before.SharedCPUs().Len() {
		return false
	}
	for _, pod := range b.before.Pods() {
		for _, name := range pod.Presence().Running {
			if pod.CPUs().IsEmpty() || pod.Container(name).CPUs.IsEmpty() && !hasOwnPool(pod) {
				return true
			}
		}
	}
	return false
}

func hasOwnPool(pod *state.Pod) bool { return pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty() }

// narrowest returns the lowest of the smallest sets that are accepted, or 0.
func (b bruteForce) narrowest(accept func(mask uint64) bool) (best uint64) {
	for mask := uint64(1); mask < 1<<len(b.machine.Nodes); mask++ {
		if (best == 0 || bits.OnesCount64(mask) < bits.OnesCount64(best)) && accept(mask) {
			best = mask
		}
	}
	return best
}

// place returns the verdict, the nodes of the alignment, and the memory nodes.
func (b bruteForce) place(policy topology.Policy) (admitted bool, nodes, mems uint64) {
	if b.demand.IsZero() {
		return true, 0, 0
	}
	allFits := func(mask uint64) bool { return b.cpusFit(mask, false) && b.memoryFits(mask, false) }
	cpuWidth := bits.OnesCount64(b.narrowest(func(mask uint64) bool { return b.cpusFit(mask, true) }))
	memoryWidth := bits.OnesCount64(b.narrowest(func(mask uint64) bool { return b.memoryFits(mask, true) }))
	if b.emptiesSharedPoolInUse() {
		return false, 0, 0
	}
	if policy != topology.PolicyNone {
		nodes = b.narrowest(func(mask uint64) bool {
			size := bits.OnesCount64(mask)
			return allFits(mask) && (b.demand.CPUs == 0 || size == cpuWidth) && (b.demand.Memory == nil || size == memoryWidth) &&
				(size == 1 || policy != topology.PolicySingleNUMANode)
		})
	}
	if nodes == 0 && policy == topology.PolicyBestEffort {
		nodes = b.narrowest(allFits)
	}
	if admitted, mems = nodes != 0, nodes; !admitted && (policy == topology.PolicyNone || policy == topology.PolicyBestEffort) {
		mems = b.narrowest(func(mask uint64) bool { return b.memoryFits(mask, false) })
		admitted = mems != 0 && b.cpusFit(1<<len(b.machine.Nodes)-1, false)
	}
	if b.demand.Memory == nil {
		mems = 0
	}
	return admitted, nodes, mems
}

// compareWithBruteForce judges the admission of a one-container pod, which is nil if it was refused.
func compareWithBruteForce(t *rapid.T, config berth.Config, before *state.Snapshot, manifest *v1.Pod, pod *state.Pod) {
	request, err := state.NewPod(manifest)
	must(t, err)
	demand := request.Containers[0].Demand
	if config.CPU.Policy == "" {
		demand.CPUs = 0
	}
	if config.Memory.Policy == "" {
		demand.Memory = nil
	}
	admitted, nodes, mems := bruteForce{config.Machine, before, demand}.place(config.Alignment.Policy)
	if admitted != (pod != nil) {
		t.Fatalf("admitted: %t, want %t on nodes %b", pod != nil, admitted, nodes)
	}
	if !admitted {
		return
	}
	if c := pod.Containers[0]; c.Nodes.String() != (topology.Set{nodes}).String() || c.Mems.String() != (topology.Set{mems}).String() {
		t.Fatalf("got nodes {%v} and memory nodes {%v}, want the masks %b and %b", c.Nodes, c.Mems, nodes, mems)
	}
}
