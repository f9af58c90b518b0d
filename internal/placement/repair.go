package placement

import (
	"errors"
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

var errNodeGone = errors.New("one of its memory nodes is gone")

// Displacement is a pod whose holdings had to change, and why.
type Displacement struct {
	Pod   *state.Pod // as it is now
	Cause error
}

// Repair mends the pods that hold what today's machine and configuration cannot give. Each keeps
// what it can, and gets replacements if the policy allows; otherwise it goes unpinned. No other pod
// is touched, and devices always stay.
func (p *Planner) Repair(tx *state.Tx) ([]Displacement, error) {
	displaced := p.findDisplaced(tx.Snapshot)
	if len(displaced) == 0 {
		return nil, nil
	}
	// A full disk must not block the start. The same state is always repaired in the same way, so
	// nothing is lost if this is never written.
	tx.Flush()
	// Everything that can stay is claimed before anything is replaced.
	for _, d := range displaced {
		tx.Free(d.Pod.UID)
	}
	for _, d := range displaced {
		if err := tx.Amend(p.keepMemory(unpinned(d.Pod), d.Pod, tx.Usage())); err != nil {
			return nil, err
		}
	}
	var spokenFor topology.Set
	for _, d := range displaced {
		spokenFor = spokenFor.Union(d.Pod.CPUs())
	}
	for i, d := range displaced {
		spokenFor = spokenFor.Minus(d.Pod.CPUs())
		pod := tx.Pod(d.Pod.UID).Clone()
		usage := tx.Usage().Without(pod)
		usage.CPUs = usage.CPUs.Union(spokenFor)
		displaced[i].Pod = p.replace(tx.Snapshot, pod, d.Pod, usage)
		if err := tx.Amend(displaced[i].Pod); err != nil {
			return nil, err
		}
	}
	return displaced, nil
}

// findDisplaced goes through the pods in the order of their admission, so where memory has shrunk,
// the latest give way.
func (p *Planner) findDisplaced(s *state.Snapshot) (displaced []Displacement) {
	var kept state.Usage
	for _, pod := range s.Pods() {
		with, err := kept.With(pod)
		if err == nil {
			err = s.Allocatable().Covers(pod, with)
		}
		if err == nil && p.nodesHaveMemory(pod) {
			kept = with
			continue
		}
		if err == nil {
			err = errNodeGone
		}
		displaced = append(displaced, Displacement{Pod: pod, Cause: err})
	}
	return displaced
}

func (p *Planner) nodesHaveMemory(pod *state.Pod) bool {
	return !hasMemoryOn(pod, func(nodes topology.Set) bool { return !p.memory.Mems(nodes).Equal(nodes) })
}

func unpinned(pod *state.Pod) *state.Pod {
	return pod.Stripped(func(a *state.Assignment) { a.DropCPUs(); a.DropMemory() })
}

// keepMemory gives the pod back each of its former blocks that still fits.
func (p *Planner) keepMemory(pod, former *state.Pod, usage state.Usage) *state.Pod {
	for _, block := range former.Memory() {
		groups := usage.Memory.With(block)
		if !p.memory.Mems(block.Nodes).Equal(block.Nodes) || !p.memory.Allocatable().Holds(groups[groups.Find(block.Nodes)].Block) {
			continue
		}
		now := pod.Assignments()
		for i, a := range former.Assignments() {
			if a.Mems.Equal(block.Nodes) {
				now[i].Mems = a.Mems
			}
		}
	}
	return pod
}

// replace fills the gaps in a pod that has kept what memory it could. It prefers the least change.
func (p *Planner) replace(s *state.Snapshot, pod, former *state.Pod, usage state.Usage) *state.Pod {
	strict := p.strict()
	if s.Incomplete() {
		// What seems free may be a lost pod's, so it gets no replacements.
		p.refillCPUs(pod, former, former.CPUs().Intersect(p.cpu.Allocatable()), strict)
		return pod
	}
	cpusWhole := p.refillCPUs(pod, former, p.cpu.Allocatable().Minus(usage.CPUs), strict)
	memoryWhole := !p.memory.Static() || len(pod.Memory()) == len(former.Memory())
	if !memoryWhole && !strict {
		memoryWhole = p.refillMemory(pod, former, usage)
	}
	if cpusWhole && memoryWhole || pod.HasDevices() || pod.Partial {
		return pod
	}
	if moved := p.fits(usage, withoutDevices(unpinned(pod))); moved != nil {
		for i := range moved.Containers {
			moved.Containers[i].Demand = pod.Containers[i].Demand
		}
		return moved
	}
	return pod
}

// withoutDevices hides the extended resources that were not Berth's when the pod was admitted.
func withoutDevices(pod *state.Pod) *state.Pod {
	for i := range pod.Containers {
		pod.Containers[i].Demand.Devices = nil
	}
	return pod
}

// refillCPUs tops up each set of CPUs that the pod had: on the same nodes, or unless the policy is
// strict, anywhere. It reports whether all were.
func (p *Planner) refillCPUs(pod, former *state.Pod, free topology.Set, strict bool) (whole bool) {
	if !p.cpu.Static() {
		return true
	}
	refill := func(was *state.Assignment, from, own topology.Set) topology.Set {
		kept, count := was.CPUs.Intersect(from), was.CPUs.Len()
		if kept.Len() == count {
			return kept
		}
		places := []topology.Set{was.Nodes.Union(p.nodesOf(was.CPUs))}
		if !strict {
			places = append(places, nil)
		}
		for _, nodes := range places {
			for _, more := range [...]topology.Set{from.Intersect(own), from} {
				if cpus, err := p.cpu.Reuse(kept, p.cpu.On(nodes, more).Minus(kept), count); err == nil {
					return cpus
				}
			}
		}
		return nil
	}
	if former.PodLevel != nil && !former.PodLevel.CPUs.IsEmpty() {
		if free = refill(&former.PodLevel.Assignment, free, nil); free.IsEmpty() {
			return false
		}
		pod.PodLevel.CPUs = free
	}
	whole = true
	for i := range former.InitsLast() {
		was := &former.Containers[i]
		if was.CPUs.IsEmpty() {
			continue
		}
		from := free
		for j := range pod.Containers {
			if former.RunTogether(i, j) {
				from = from.Minus(pod.Containers[j].CPUs).Minus(former.Containers[j].CPUs)
			}
		}
		pod.Containers[i].CPUs = refill(&was.Assignment, from, pod.CPUs())
		whole = whole && !pod.Containers[i].CPUs.IsEmpty()
	}
	return whole
}

func (p *Planner) nodesOf(cpus topology.Set) (nodes topology.Set) {
	for id, count := range p.cpu.Need(0, cpus).PerNode {
		if count > 0 {
			bitset.Add(&nodes, id)
		}
	}
	return nodes
}

// refillMemory finds other nodes for each block that was lost. It reports whether all found some.
func (p *Planner) refillMemory(pod, former *state.Pod, usage state.Usage) (whole bool) {
	whole, search, now := true, p.layout.NewSearch(), pod.Assignments()
	was := former.Assignments()
	for _, block := range former.Memory() {
		member := slices.IndexFunc(was, func(a *state.Assignment) bool { return a.Mems.Equal(block.Nodes) })
		if !now[member].Mems.IsEmpty() {
			continue
		}
		var q topology.Query
		p.memory.Constrain(&q, block.Amounts, usage.Memory.With(pod.Memory()...))
		nodes := search.Narrowest(&q)
		whole = whole && nodes != nil
		for i, a := range was {
			if a.Mems.Equal(block.Nodes) {
				now[i].Mems = nodes
			}
		}
	}
	return whole
}
