package placement_test

import (
	"math/bits"
	"slices"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/topology"
)

// bruteForce applies the placement rules to one container by trying every set of nodes, as a bit mask.
type bruteForce struct {
	machine *topology.Machine
	before  *ledger.Snapshot
	demand  ledger.Demand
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
	if b.demand.Memory != nil && mask&^b.maskOf(func(n topology.Node) bool { return n.MovableOnly }) == 0 {
		return false
	}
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

func hasOwnPool(pod *ledger.Pod) bool { return pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty() }

func (b bruteForce) maskOf(matches func(topology.Node) bool) (mask uint64) {
	for _, node := range b.machine.Nodes {
		if matches(node) {
			mask |= 1 << node.ID
		}
	}
	return mask
}

// devicesOn counts no more than are asked for.
func (b bruteForce) devicesOn(mask uint64, request ledger.Amount, empty bool) (count int64) {
	pool, _ := b.before.Usage().Pool(request.Resource)
	for at, device := range pool.Devices {
		if device.Nodes[0]&mask != 0 && (empty || pool.Free().Has(at)) {
			count++
		}
	}
	return min(count, request.Quantity)
}

// resources returns a test for each resource that is asked for.
func (b bruteForce) resources() (all []func(mask uint64, empty bool) bool) {
	if b.demand.CPUs > 0 {
		all = append(all, b.cpusFit)
	}
	if b.demand.Memory != nil {
		all = append(all, b.memoryFits)
	}
	for _, request := range b.demand.Devices {
		all = append(
			all, func(mask uint64, empty bool) bool { return b.devicesOn(mask, request, empty) == request.Quantity },
		)
	}
	return all
}

func (b bruteForce) allFits(mask uint64) bool {
	return !slices.ContainsFunc(b.resources(), func(fits func(uint64, bool) bool) bool { return !fits(mask, false) })
}

// best returns the accepted set that ranks first, or 0. It is the smallest,
// then one whose nodes all have CPUs, then the lowest.
func (b bruteForce) best(accept func(mask uint64) bool) (best uint64) {
	cpuless := b.maskOf(func(n topology.Node) bool { return n.CPUs.IsEmpty() })
	rank := func(mask uint64) []int {
		return []int{bits.OnesCount64(mask), costIf(mask&cpuless != 0)}
	}
	for mask := uint64(1); mask < 1<<len(b.machine.Nodes); mask++ {
		if accept(mask) && (best == 0 || slices.Compare(rank(mask), rank(best)) < 0) {
			best = mask
		}
	}
	return best
}

func costIf(bad bool) int {
	if bad {
		return 1
	}
	return 0
}

func (b bruteForce) isPreferred(mask uint64) bool {
	for _, fits := range b.resources() {
		if bits.OnesCount64(mask) != bits.OnesCount64(b.best(func(mask uint64) bool { return fits(mask, true) })) {
			return false
		}
	}
	return b.allFits(mask)
}

// place returns the verdict, the nodes of the alignment, and the memory nodes.
func (b bruteForce) place(policy topology.Policy) (admitted bool, nodes, mems uint64) {
	if b.demand.IsZero() {
		return true, 0, 0
	}
	if b.emptiesSharedPoolInUse() {
		return false, 0, 0
	}
	if policy != topology.PolicyNone {
		nodes = b.best(func(mask uint64) bool {
			return b.isPreferred(mask) && (bits.OnesCount64(mask) == 1 || policy != topology.PolicySingleNUMANode)
		})
	}
	if nodes != 0 || policy == topology.PolicyRestricted || policy == topology.PolicySingleNUMANode {
		return nodes != 0, nodes, nodes
	}

	mems = b.best(func(mask uint64) bool { return b.memoryFits(mask, false) })
	withoutMemory := b
	withoutMemory.demand.Memory = nil
	if mems == 0 || !withoutMemory.allFits(1<<len(b.machine.Nodes)-1) {
		return false, 0, 0
	}
	return true, 0, mems
}

// compareWithBruteForce judges the admission of a one-container pod, which is nil if it was refused.
func compareWithBruteForce(t *rapid.T, config berth.Config, before *ledger.Snapshot, manifest *v1.Pod, pod *ledger.Pod) {
	request, err := ledger.NewPod(manifest)
	expect.NoError(t, err)
	demand := request.Containers[0].Demand
	if config.CPU.Policy == "" {
		demand.CPUs = 0
	}
	if config.Memory.Policy == "" {
		demand.Memory = nil
	}
	admitted, nodes, mems := bruteForce{config.Machine, before, demand}.place(config.Alignment.Policy)
	if demand.Memory == nil {
		mems = 0
	}
	if admitted != (pod != nil) {
		t.Fatalf("admitted: %t, want %t on nodes %b", pod != nil, admitted, nodes)
	}
	if !admitted || nodes == 0 && config.Alignment.Policy == topology.PolicyBestEffort {
		return // TestNoMisalignedPlaceIsNearer judges those places
	}
	if c := pod.Containers[0]; c.Nodes.String() != (topology.Set{nodes}).String() ||
		c.Mems.String() != (topology.Set{mems}).String() {
		t.Fatalf("got nodes {%v} and memory nodes {%v}, want the masks %b and %b", c.Nodes, c.Mems, nodes, mems)
	}
}
