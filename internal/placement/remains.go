package placement

import (
	"github.com/berth/berth/internal/ledger"
)

// remainsOf returns a displaced pod with what it can keep beside the others.
func (p *Planner) remainsOf(former *ledger.Pod, others ledger.Usage) *ledger.Pod {
	policy := p.PolicyOf(former.Class)
	pod := former.Stripped(func(a *ledger.Assignment) {
		if left := a.CPUs.Intersect(policy.allowedCPUs).Minus(others.CPUs); !left.Equal(a.CPUs) {
			a.CPUs = policy.cpu.Givable(left)
		}
		a.Growth = nil
		a.Leaving = ledger.Leaving{}
	})
	p.dropMemoryBeyond(pod, others.Memory)
	return pod.Stripped(unalignIfEmpty)
}

// dropMemoryBeyond unpins the blocks that do not fit beside those in use. Init containers give way first.
func (p *Planner) dropMemoryBeyond(pod *ledger.Pod, inUse ledger.MemoryGroups) {
	isPodLevel := pod.PodLevel != nil && !pod.PodLevel.Mems.IsEmpty()
	for _, initsOnly := range [...]bool{true, false} {
		for _, block := range pod.Memory() {
			if p.memoryFits(block, inUse) {
				continue
			}
			for _, part := range partsOf(pod) {
				// The containers' memory is a part of a pod-level allocation, and goes with it.
				_, held := part.of(pod)
				if isPodLevel || hasBlockOn(held, block.Nodes.Equal) && (!initsOnly || part.isInit(pod)) {
					held.DropMemory()
				}
			}
		}
	}
}

// withoutShortCPUs returns a pod that the ledger can hold, since each part has all its CPUs or none.
func withoutShortCPUs(pod *ledger.Pod) *ledger.Pod {
	pod = pod.Clone()
	for _, part := range partsOf(pod) {
		if part.lacks(pod, wantCPUs) {
			_, held := part.of(pod)
			held.DropCPUs()
		}
	}
	return pod
}

func wantsWhatItHad(former *ledger.Pod) func(part) wanted {
	return func(part part) (wants wanted) {
		_, had := part.of(former)
		if !had.CPUs.IsEmpty() {
			wants |= wantCPUs
		}
		if !had.Mems.IsEmpty() {
			wants |= wantMemory
		}
		return wants
	}
}
