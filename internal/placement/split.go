package placement

// The shares of split memory are only accounts, and no cpuset depends on them. So they can be divided again
// whenever that makes room: for the pod's own other containers, or in a repair for other pods.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

// splitMemory counts a share on each node, so the nodes can serve other pods singly.
type splitMemory struct{}

// constrain lets nodes that serve alone be combined, and leaves out the nodes that serve as a set.
func (splitMemory) constrain(
	m *memorymanager.Manager, q *topology.Query, demand ledger.Amounts, groups ledger.MemoryGroups,
) {
	m.Constrain(q, demand, groups)
	for _, group := range q.Groups {
		if m.Mems(group).Len() == 1 {
			q.Open = q.Open.Union(group)
		}
	}
	q.Groups = nil
}

func (splitMemory) canJoin(group, _ topology.Set) bool { return group.Len() == 1 }

func (splitMemory) mustDivide(a *ledger.Assignment) bool { return a.Mems.Len() > 1 && a.Shares == nil }

func hasShares(pod *ledger.Pod) bool {
	return slices.ContainsFunc(pod.Assignments(), func(a *ledger.Assignment) bool { return a.Shares != nil })
}

// divide gives the part a share of what is free on each of its memory nodes. An init container first reuses what
// its pod holds there.
func (s *assigner) divide() (fits bool) {
	memory, to := s.request.demand.Memory, &s.to
	if !s.search.Charge(len(memory) * (40*to.Mems.Len() + 2*len(s.free.memory) + s.layout.Nodes().Max())) {
		return false
	}
	room := s.roomOn(to.Mems, memory, s.free.memory)
	if s.free.held == nil {
		to.Shares, fits = ledger.Divide(memory, room)
		return fits
	}
	held := make([]ledger.Share, len(room))
	for i, share := range room {
		held[i].Node = share.Node
		for _, block := range s.free.held.memory {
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

// divideAnew returns a pod with its split memory divided over what the groups leave, or nil if there is no room.
// It returns any other pod as it is.
func (p *Planner) divideAnew(pod *ledger.Pod, groups ledger.MemoryGroups) *ledger.Pod {
	if !hasShares(pod) && !slices.ContainsFunc(pod.Assignments(), p.PolicyOf(pod.Class).memoryMode.mustDivide) {
		return pod
	}
	spec := p.specOf(goal{purpose: addition, pod: pod, wants: func(part) wanted { return 0 }}, ledger.Usage{})
	result := p.At(nil).newSolver().attempt(cmp.Or(spec.redividing(), spec), neighbours{usage: ledger.Usage{Memory: groups}})
	if !result.placed {
		return nil
	}
	return result.planned
}

// divideOrUnpin is divideAnew for a pod that runs already, and so cannot be refused.
func (p *Planner) divideOrUnpin(pod *ledger.Pod, groups ledger.MemoryGroups) *ledger.Pod {
	if divided := p.divideAnew(pod, groups); divided != nil {
		return divided
	}
	pod = pod.Stripped((*ledger.Assignment).DropMemory)
	pod.Unpinned = true
	return pod
}

// WithShares is for a pod whose places somebody else has chosen. It gives it its class, and divides split memory.
func (v View) WithShares(placed *ledger.Pod) (*ledger.Pod, error) {
	pod, refusal := v.prepared(placed)
	if refusal != nil {
		return nil, refusal
	}
	divided := v.planner.divideAnew(pod, v.othersThan(pod).usage.Memory)
	if divided == nil {
		return nil, fmt.Errorf("pod %v holds more memory than its nodes have left", pod)
	}
	return divided, nil
}
