package placement

// A wish ranks sets of NUMA nodes that the policy finds equally good, and never refuses a pod. There are two, and the
// first counts for more:
//
//   - A container lies near the devices of its claims.
//   - The shared-local containers keep as many shared CPUs as they request.
//
// A pod is first planned with its wishes, within a budget of their own. If that fails, it is planned as if there were none.

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// solveWithWishes returns nil if the goal has no wishes, or if no place was found with them.
func (s *solver) solveWithWishes(g goal, others neighbours) *attempt {
	if g.hint != nil || s.planner.config.StockKubelet || !hasWishes(g.pod, others.usage) {
		return nil
	}
	if s.wishing == nil {
		s.wishing = s.planner.newSolver(topology.Budget{Settle: wishSteps / 2, Stop: wishSteps, Interrupt: s.budget.Interrupt})
	}
	g.wishes = true
	if result := s.wishing.solveGoal(g, others); result.placed {
		return result
	}
	return nil
}

func hasWishes(pod *ledger.Pod, usage ledger.Usage) bool {
	isLocal := func(c ledger.Container) bool { return c.LocalMilliCPUs > 0 }
	return len(usage.Local) > 0 || pod.HasOutside(isWishedFor) || slices.ContainsFunc(pod.Containers, isLocal)
}

func isWishedFor(device ledger.OutsideDevice) bool {
	return device.Preferred && !device.Nodes.IsEmpty()
}

// wishedSets is the source that offers the preferred sets that meet any wish, those that meet most first.
func (c *chooser) wishedSets() bool {
	if !c.wishes {
		return true
	}
	room := c.roomForLocalRequests()
	near := c.request.wishedNear
	for ; near.Amount > 0; near.Amount-- {
		if room != nil && !c.offerPreferredWith(near, *room) {
			return false
		}
		if !c.offerPreferredWith(near) {
			return false
		}
	}
	return room == nil || c.offerPreferredWith(*room)
}

func (c *chooser) offerPreferredWith(needs ...topology.Need) bool {
	q := *c.query
	q.Needs = slices.Concat(q.Needs, needs)
	return c.offerPreferred(&q, c.shapes)
}

// roomForLocalRequests returns the need that a set has room for the part's CPUs, in millicores, beside what the
// shared-local containers request. It returns nil if there is nothing to wish for.
func (c *chooser) roomForLocalRequests() *topology.Need {
	r := c.request
	amount := r.localMilliCPUs
	if len(c.others.usage.Local) > 0 && c.givableCPUs.Intersects(c.sharedPool) {
		amount += 1000 * int64(min(r.demand.CPUs, topology.MaxCPUs))
	}
	if !c.wishes || amount == 0 || !c.search.Charge(c.layout.Nodes().Len()*(1+len(c.others.usage.Local))) {
		return nil
	}
	takenByOwnPod := c.attempt.free.cpus.Intersect(r.cpus).Minus(c.free.cpus)
	shared := c.sharedPool.Minus(c.others.usage.CPUs).Minus(takenByOwnPod)
	return &topology.Need{Amount: amount, PerNode: c.spareMilliCPUs(shared, c.others.usage.Local)}
}

// spareMilliCPUs returns, by node id, what the requests leave of the shared CPUs. A request on several nodes is counted
// last, and first against the nodes that have least to spare.
func (m *managers) spareMilliCPUs(shared topology.Set, requests ledger.LocalRequests) []int64 {
	spare := m.cpu.Need(0, shared).PerNode
	for id := range spare {
		spare[id] *= 1000
	}
	nodesOf := func(r ledger.LocalRequest) topology.Set {
		return r.Nodes.Intersect(m.layout.Nodes()).Minus(m.layout.NodesWithoutCPUs())
	}
	narrowestFirst := func(a, b ledger.LocalRequest) int { return nodesOf(a).Len() - nodesOf(b).Len() }
	for _, request := range slices.SortedStableFunc(slices.Values(requests), narrowestFirst) {
		fullestFirst := func(a, b int) int { return cmp.Compare(spare[a], spare[b]) }
		for _, id := range slices.SortedStableFunc(nodesOf(request).All(), fullestFirst) {
			counted := min(spare[id], request.MilliCPUs)
			spare[id] -= counted
			request.MilliCPUs -= counted
		}
	}
	return spare
}
