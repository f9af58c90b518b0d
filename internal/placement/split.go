package placement

// The shares of split memory are only accounts, and no cpuset depends on them. So they can be divided again
// whenever that makes room: for the pod's own other containers, or in a repair for other pods.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// divide gives an assignment a share of what is free on each of its memory nodes. An init container first
// takes turns on what its pod holds there.
func (a *attempt) divide(to *ledger.Assignment, memory ledger.Amounts, free *freeResources) (fits bool) {
	if !a.search.Charge(len(memory) * (40*to.Mems.Len() + 2*len(free.memory) + a.layout.Nodes().Max())) {
		return false
	}
	room := a.roomOn(to.Mems, memory, free.memory)
	if free.held == nil {
		to.Shares, fits = ledger.Divide(memory, room)
		return fits
	}
	held := make([]ledger.Share, len(room))
	for i, share := range room {
		held[i].Node = share.Node
		for _, block := range free.held.memory {
			if block.Nodes.Len() == 1 && block.Nodes.Has(share.Node) {
				held[i].Memory = share.Memory.Minus(share.Memory.Minus(block.Amounts))
			}
		}
	}
	borrowed, _ := ledger.Divide(memory, held)
	for i, share := range borrowed {
		memory = memory.Minus(share.Memory)
		room[i].Memory = room[i].Memory.Minus(share.Memory)
	}
	to.Shares, fits = ledger.Divide(memory, room)
	for i, share := range borrowed {
		to.Shares[i].Memory = to.Shares[i].Memory.Plus(share.Memory)
	}
	return fits
}

// roomOn returns what is free of those types of memory on each of the nodes.
func (m *managers) roomOn(nodes topology.Set, types ledger.Amounts, groups ledger.MemoryGroups) []ledger.Share {
	room := make([]ledger.Share, nodes.Len())
	for _, amount := range types {
		free := m.memory.Need(amount, groups).PerNode
		for i, id := range nodes.List() {
			room[i].Node = id
			if id < len(free) && free[id] > 0 {
				room[i].Memory = append(room[i].Memory, ledger.Amount{Resource: amount.Resource, Quantity: free[id]})
			}
		}
	}
	return room
}

// redividing has the containers that keep split memory go last, and divide it again.
func (s *spec) redividing() *spec {
	if !s.splitsMemory || !s.keeps {
		return s
	}
	relaxed := *s
	relaxed.redivides = true
	return &relaxed
}

// withNewShares divides the memory of each part that isSplit selects over what the groups leave. The groups
// have all other memory, the pod's own too. It reports whether there is room.
func (m *managers) withNewShares(
	pod *ledger.Pod,
	groups ledger.MemoryGroups,
	isSplit func(*ledger.Assignment) bool,
) (divided *ledger.Pod, fits bool) {
	divided = pod.Clone()
	besideSidecars := groups
	for _, part := range partsOf(pod) {
		asked, held := partOf(divided, part)
		isSlice := part != wholePod && pod.PodLevel != nil && !pod.PodLevel.Mems.IsEmpty()
		if !isSplit(held) || isSlice {
			continue
		}
		beside := groups
		if isInit(pod, part) {
			beside = besideSidecars
		}
		memory := asked.Memory.Plus(leavingMemory(pod, part))
		held.Shares, fits = ledger.Divide(memory, m.roomOn(held.Mems, memory, beside))
		if !fits {
			return pod, false
		}
		groups = groups.With(held.AppendBlocks(nil, memory)...)
		if part != wholePod && pod.Containers[part].Kind == ledger.Sidecar {
			besideSidecars = besideSidecars.With(held.AppendBlocks(nil, memory)...)
		}
	}
	return divided, true
}

func hasShares(a *ledger.Assignment) bool { return a.Shares != nil }

// withMemory returns the blocks of the pod's parts that match.
func withMemory(pod *ledger.Pod, matches func(*ledger.Assignment) bool) []ledger.Block {
	return pod.Stripped(func(a *ledger.Assignment) {
		if !matches(a) {
			a.DropMemory()
		}
	}).Memory()
}

// redivide comes before a repair. It changes nothing unless all the memory then fits.
func (p *Planner) redivide(tx *ledger.Tx) error {
	var split []*ledger.Pod
	var groups ledger.MemoryGroups
	for _, pod := range tx.Pods() {
		blocks := pod.Memory()
		if slices.ContainsFunc(pod.Assignments(), hasShares) {
			split = append(split, pod)
			isSlice := pod.PodLevel != nil && pod.PodLevel.Shares != nil
			blocks = withMemory(pod, func(a *ledger.Assignment) bool { return !hasShares(a) && !isSlice })
		}
		groups = groups.With(blocks...)
	}
	isOver := func(group ledger.MemoryGroup) bool { return !tx.Allocatable().Memory.Holds(group.Block) }
	if !slices.ContainsFunc(tx.Usage().Memory, isOver) || slices.ContainsFunc(groups, isOver) {
		return nil
	}
	for i, pod := range split {
		divided, fits := p.withNewShares(pod, groups, hasShares)
		if !fits || !pod.CPUs().Within(p.cpu.Allocatable()) {
			return nil
		}
		split[i] = divided
		groups = groups.With(withMemory(divided, hasShares)...)
	}
	for _, pod := range split {
		tx.Free(pod.UID)
	}
	for _, pod := range split {
		if err := tx.Amend(pod); err != nil {
			return err
		}
	}
	return nil
}
