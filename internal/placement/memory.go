package placement

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// addMemory never takes a node from memory that is kept, since its pages may be there.
func (a *attempt) addMemory(to *ledger.Assignment, r *request, free *freeResources, where choice) bool {
	if len(r.demand.Memory) == 0 {
		return true
	}
	isNew := to.Mems.IsEmpty() && a.hasNormalMemory(where.mems)
	widens := !to.Mems.IsEmpty() && !where.stays && a.purpose == resize && to.Mems.Within(where.mems)
	if isNew || widens {
		to.Mems = where.mems
	}
	if to.Mems.IsEmpty() {
		return false
	}
	if r.part != wholePod && len(a.whole.demand.Memory) > 0 {
		return true // it is a slice of the pod's, which has been counted
	}
	// An imported pod can have shares without a class.
	if (a.splitsMemory || to.Shares != nil) && (isNew || widens || !r.complete || a.redivides) {
		to.Shares = nil
		if to.Mems.Len() > 1 && free.memory.Find(to.Mems) < 0 && !a.divide(to, r.demand.Memory, free) {
			return false
		}
	}
	// A pod that keeps nothing has only choices that the NUMA search has checked.
	isShort := func(block ledger.Block) bool { return !a.memoryFits(block, free.memory) }
	return !a.keeps || !slices.ContainsFunc(to.AppendBlocks(nil, r.demand.Memory), isShort)
}

func (m *managers) hasNormalMemory(nodes topology.Set) bool {
	q := topology.Query{Needs: m.layout.NormalMemory(), Open: nodes}
	return q.Allows(nodes)
}

// memoryFits reports whether the block's nodes can serve as one set beside the groups, and have room.
func (m *managers) memoryFits(block ledger.Block, groups ledger.MemoryGroups) bool {
	allocatable := m.memory.Allocatable()
	if !m.memory.Mems(block.Nodes).Equal(block.Nodes) || !allocatable.Holds(block) {
		return false
	}
	for _, group := range groups {
		if group.Nodes.Equal(block.Nodes) {
			return allocatable.Holds(ledger.Block{Nodes: block.Nodes, Amounts: block.Amounts.Plus(group.Amounts)})
		}
		if group.Nodes.Intersects(block.Nodes) {
			return false
		}
	}
	return true
}

// blocksOf returns what a container's place takes of what is free.
func (a *attempt) blocksOf(r *request) []ledger.Block {
	return a.planned.Containers[r.part].AppendBlocks(nil, r.demand.Memory)
}

// hasBlockOn reports whether any of an assignment's memory is counted on a set of nodes that matches.
func hasBlockOn(a *ledger.Assignment, matches func(nodes topology.Set) bool) bool {
	if a.Shares == nil {
		return matches(a.Mems)
	}
	return slices.ContainsFunc(a.AppendBlocks(nil, nil), func(block ledger.Block) bool { return matches(block.Nodes) })
}

func hasMemoryOn(pod *ledger.Pod, matches func(nodes topology.Set) bool) bool {
	for i := range pod.Containers {
		if hasBlockOn(&pod.Containers[i].Assignment, matches) {
			return true
		}
	}
	return pod.PodLevel != nil && hasBlockOn(&pod.PodLevel.Assignment, matches)
}
