package placement

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

// A memoryMode says how memory on several NUMA nodes is counted.
type memoryMode interface {
	// constrain adds a demand to a query, and limits that to the sets of nodes that can serve it.
	constrain(m *memorymanager.Manager, q *topology.Query, demand ledger.Amounts, groups ledger.MemoryGroups)
	// canJoin reports whether memory on the nodes can stand beside a group that overlaps them.
	canJoin(group, nodes topology.Set) bool
	// mustDivide reports whether a part's memory has yet to be divided into shares.
	mustDivide(*ledger.Assignment) bool
}

// memoryAsOneBlock is the kubelet's way: the nodes serve as one set, and then serve no other.
type memoryAsOneBlock struct{}

func (memoryAsOneBlock) constrain(
	m *memorymanager.Manager, q *topology.Query, demand ledger.Amounts, groups ledger.MemoryGroups,
) {
	m.Constrain(q, demand, groups)
}

func (memoryAsOneBlock) canJoin(group, nodes topology.Set) bool { return group.Equal(nodes) }

func (memoryAsOneBlock) mustDivide(*ledger.Assignment) bool { return false }

// addMemory never takes a node from memory that is kept, since its pages may be there.
func (s *assigner) addMemory() bool {
	r, to := s.request, &s.to
	if len(r.demand.Memory) == 0 {
		return true
	}
	isNew := to.Mems.IsEmpty() && s.hasNormalMemory(s.where.mems)
	widens := !to.Mems.IsEmpty() && !s.where.stays && s.purpose == resize && to.Mems.Within(s.where.mems)
	if isNew || widens {
		to.Mems = s.where.mems
	}
	if to.Mems.IsEmpty() {
		return false
	}
	if r.part != wholePod && len(s.whole.demand.Memory) > 0 {
		return true // it is a slice of the pod's, which has been counted
	}
	if widens || !r.complete {
		to.Shares = nil
	}
	if s.memoryMode.mustDivide(to) && s.free.memory.Find(to.Mems) < 0 && !s.divide() {
		return false
	}
	// A pod that keeps nothing has only choices that the NUMA search has checked.
	isShort := func(block ledger.Block) bool { return !s.memoryFits(block, s.free.memory) }
	return !s.keeps || !slices.ContainsFunc(to.AppendBlocks(nil, r.demand.Memory), isShort)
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
