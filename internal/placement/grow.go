package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// grow gives the parts that are aligned as one what they lack: on their own nodes if it can, and
// otherwise on a wider set that the policy allows.
func (r *resizing) grow(unit []int) (first *state.Refusal) {
	var nodes, mems, cpus topology.Set
	for _, i := range unit {
		_, held := partOf(r.pod, i)
		nodes, mems, cpus = nodes.Union(held.Nodes), mems.Union(held.Mems), cpus.Union(held.CPUs)
	}
	if nodes.IsEmpty() {
		nodes = r.nodesOf(cpus).Union(mems)
	}
	grown := false
	try := func(where choice) (goOn bool) {
		pod, refusal := r.growOn(unit, where)
		if grown = refusal == nil; grown {
			r.pod = pod
		} else if first == nil {
			first = refusal
		}
		return !grown && r.search.Spend(retrySteps*len(unit))
	}
	if near := r.nodesOf(cpus); !near.IsEmpty() && near.Within(nodes) && !near.Equal(nodes) {
		try(choice{nodes: near})
		first = nil
	}
	// A unit that has held nothing has no nodes yet, and the policy chooses them.
	if unplaced := nodes.IsEmpty() && r.policy != topology.PolicyNone && r.lacksCPUs(unit); !grown && (unplaced || try(choice{nodes: nodes})) {
		r.offerWider(unit, nodes, mems, try)
	}
	if grown {
		return nil
	}
	return cmp.Or(first, &state.Refusal{
		Reason: state.TopologyAffinityError, Pod: r.pod.String(), Container: r.nameOf(unit[0]), Detail: fmt.Sprintf("no NUMA nodes suit its CPUs under %s", r.policy),
	})
}

func (r *resizing) lacksCPUs(unit []int) bool {
	return slices.ContainsFunc(unit, func(i int) bool { _, held := partOf(r.pod, i); return held.CPUs.Len() < r.counts[i] })
}

// offerWider offers the sets that include the present nodes, in the order in which an admission would.
func (r *resizing) offerWider(unit []int, nodes, mems topology.Set, take taker) {
	demand, anchors := r.demandOf(unit)
	if mems.IsEmpty() {
		demand.Memory = nil
	}
	room := r.roomIn(r.others, nil)
	including := func(q *question, nodes topology.Set) *question {
		need := topology.Need{Amount: int64(nodes.Len()), PerNode: make([]int64, r.layout.Nodes().Max()+1)}
		for id := range nodes.Intersect(r.layout.Nodes()).All() {
			need.PerNode[id] = 1
		}
		q.Needs = append(q.Needs, need)
		return q
	}
	if q := r.ask(demand, anchors, room, nil); r.policy != topology.PolicyNone && len(q.Needs) > 0 {
		takeSet := func(wider topology.Set) bool { return take(choice{wider, r.memory.Mems(wider)}) }
		shapes := r.preferredShapes(nil, q)
		if !r.offerPreferred(including(q, nodes), shapes, takeSet) || r.policy != topology.PolicyBestEffort || !r.offerNarrowest(q, takeSet) {
			return
		}
	}
	if take(choice{}) && len(demand.Memory) > 0 {
		r.offerNarrowest(including(r.ask(state.Demand{Memory: demand.Memory}, nil, room, nil), mems), func(wider topology.Set) bool {
			return take(choice{mems: r.memory.Mems(wider)})
		})
	}
}

// demandOf returns what the unit is to have in all. Its devices, which stay, count as outside ones.
func (r *resizing) demandOf(unit []int) (state.Demand, []anchor) {
	var (
		peak       state.Peak
		containers []state.Container
	)
	for _, i := range slices.Sorted(slices.Values(unit)) {
		if i == wholePod {
			continue
		}
		c := r.pod.Containers[i]
		peak.Add(c.Kind, state.Demand{CPUs: r.counts[i], Memory: r.demands[i].Memory})
		c.Outside = slices.Clone(c.Outside)
		for _, grant := range c.Devices {
			for _, device := range grant.Devices {
				c.Outside = append(c.Outside, state.OutsideDevice{Name: string(grant.Resource), Nodes: device.Nodes})
			}
		}
		containers = append(containers, c)
	}
	demand := peak.Demand()
	if unit[0] == wholePod && !r.whole.IsZero() {
		demand = state.Demand{CPUs: r.counts[wholePod], Memory: r.whole.Memory}
	}
	return demand, r.anchorsOf(containers...)
}

// growOn returns a copy of the pod in which the unit has grown there.
func (r *resizing) growOn(unit []int, where choice) (*state.Pod, *state.Refusal) {
	pod := r.pod.Clone()
	for _, i := range unit {
		demand, held := partOf(pod, i)
		asks, _ := partOf(r.request, i)
		*demand = *asks
		if !where.mems.IsEmpty() && !held.Mems.IsEmpty() {
			r.widenMemory(pod, held.Mems, where.mems)
			held.Mems = where.mems
		}
		if held.CPUs.Len() < r.counts[i] {
			if refusal := r.growCPUs(pod, i, where.nodes); refusal != nil {
				return nil, refusal
			}
		}
		if r.policy != topology.PolicyNone && (!held.CPUs.IsEmpty() || !held.Nodes.IsEmpty()) && held.Nodes.Within(where.nodes) {
			held.Nodes = where.nodes
		}
	}
	r.noteLeaving(pod)
	return pod, r.checkMemory(pod, unit)
}

// widenMemory takes along the containers on the same nodes, since a node serves only one set. A strict
// policy does not let them go.
func (r *resizing) widenMemory(pod *state.Pod, from, to topology.Set) {
	for _, a := range pod.Assignments() {
		if !r.strict() && a.Mems.Equal(from) {
			a.Mems = to
		}
	}
}

func (r *resizing) growCPUs(pod *state.Pod, i int, nodes topology.Set) *state.Refusal {
	_, held := partOf(pod, i)
	// What the pod holds anyway comes first: what this container is leaving, then an init container's.
	kept, free, own := held.CPUs, r.cpu.Allocatable().Minus(r.others.CPUs), r.old.CPUs().Union(pod.CPUs())
	if i != wholePod && pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty() {
		free = pod.PodLevel.CPUs
	}
	for j, c := range pod.Containers {
		if i == wholePod {
			kept = kept.Union(c.CPUs)
		} else if was := &r.old.Containers[j]; pod.RunTogether(i, j) {
			if free = free.Minus(c.CPUs); r.old.MayRun(c.Name) {
				free = free.Minus(was.CPUs).Minus(was.Leaving.CPUs)
			}
		}
	}
	free = r.cpu.On(r.old.Within, r.cpu.On(nodes, free)).Minus(kept)
	var more topology.Set
	if lacking := r.counts[i] - kept.Len(); lacking != 0 {
		var err error
		if more, err = r.keepCPUs(free, own, lacking); err != nil {
			refusal := r.cpuShortage(&seat{name: r.nameOf(i), demand: state.Demand{CPUs: lacking}, room: room{cpus: free}}, err)
			return r.cannotGrow(refusal, nodes, !errors.Is(err, cpumanager.ErrWholeCores))
		}
	}
	if !held.CPUs.IsEmpty() {
		held.Growth = append(slices.Clone(held.Growth), kept.Union(more).Minus(held.CPUs))
	}
	held.CPUs = kept.Union(more)
	return nil
}

func (r *resizing) checkMemory(pod *state.Pod, unit []int) *state.Refusal {
	s, blocks := &seat{name: r.nameOf(unit[0]), room: r.roomIn(r.others, nil)}, pod.Memory()
	if len(unit) > 1 {
		s.name = ""
	}
	groups := r.others.Memory.With(blocks...)
	for _, block := range blocks {
		clashes := func(g state.MemoryGroup) bool { return g.Nodes.Intersects(block.Nodes) && !g.Nodes.Equal(block.Nodes) }
		if slices.ContainsFunc(groups, clashes) || !r.memory.Allocatable().Holds(groups[groups.Find(block.Nodes)].Block) {
			q := r.ask(state.Demand{Memory: block.Amounts}, nil, s.room, nil)
			return r.cannotGrow(r.blame(state.UnexpectedAdmissionError, s, "too little memory is free", q, 0, len(q.Needs)), block.Nodes, true)
		}
	}
	return nil
}

func (r *resizing) cannotGrow(refusal *state.Refusal, nodes topology.Set, shortage bool) *state.Refusal {
	if !nodes.IsEmpty() {
		refusal.Detail = fmt.Sprintf("it cannot grow on NUMA node %v: %s", nodes, refusal.Detail)
	}
	if shortage && r.strict() {
		refusal.Reason = state.TopologyAffinityError
	}
	return refusal
}
