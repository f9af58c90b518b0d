package placement

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
)

// Pin returns a pod with as much as there is room for of the CPUs and the memory that it lacks.
// It returns the pod itself if that is nothing.
func (v View) Pin(pod *ledger.Pod) *ledger.Pod {
	return v.pin(goal{purpose: pinning, pod: pod, wants: wantsAllButInitMemory(pod)})
}

func (v View) pin(g goal) *ledger.Pod {
	if v.snapshot.Incomplete() || g.pod.IsResizing() {
		return g.pod
	}
	pinned := v.newSolver().solveAsFarAsPossible(g, v.othersThan(g.pod))
	hasGained := !samePlaces(pinned, g.pod)
	// A pod that a change to the policy none has unpinned keeps its mark, so that a change back pins it again.
	mayClear := hasGained || v.planner.cpu.Static() && v.planner.memory.Static()
	stillUnpinned := g.pod.Unpinned && (!mayClear || v.planner.PolicyOf(pinned.Class).leavesUnpinned(pinned))
	if !hasGained && stillUnpinned == g.pod.Unpinned {
		return g.pod
	}
	pinned.Unpinned = stillUnpinned
	return pinned
}

func samePlaces(a, b *ledger.Pod) bool {
	return slices.EqualFunc(a.Assignments(), b.Assignments(), func(a, b *ledger.Assignment) bool {
		return a.CPUs.Equal(b.CPUs) && a.Mems.Equal(b.Mems)
	})
}

// wantsAllButInitMemory leaves an init container without memory, since it gets that when it starts.
func wantsAllButInitMemory(pod *ledger.Pod) func(part) wanted {
	return func(part part) wanted {
		if part.isInit(pod) && part.lacks(pod, wantMemory) {
			return wantCPUs
		}
		return wantCPUs | wantMemory
	}
}

// leavesUnpinned reports whether a pod lacks anything that the policy would pin.
func (p *Policy) leavesUnpinned(pod *ledger.Pod) bool {
	wants := wantsAllButInitMemory(pod)
	return slices.ContainsFunc(partsOf(pod), func(part part) bool {
		_, held := part.of(pod)
		return wants(part).has(lackOf(p.pinned(pod, part), held))
	})
}

// solveAsFarAsPossible is for the purposes that may leave parts unpinned. A repair tries to move the pod first.
// It always returns a copy.
func (s *solver) solveAsFarAsPossible(g goal, others neighbours) *ledger.Pod {
	result := s.solve(g, others)
	if !result.placed && g.purpose == repair {
		moved := g
		moved.pod = g.pod.Stripped(unpinAndUnalign)
		result = s.solve(moved, others)
	}
	if result.placed {
		return result.planned
	}
	// A part that cannot have all its CPUs lets go of those that it kept.
	pod := g.pod.Clone()
	for _, part := range partsOf(pod) {
		for _, kind := range [...]wanted{wantCPUs, wantMemory} {
			if !g.wants(part).has(kind) || !part.lacks(pod, kind) || s.search.Stopped() {
				continue
			}
			if one := s.solve(goal{purpose: addition, pod: pod, wants: wantsOnly(part, kind)}, others); one.placed {
				pod = one.planned
			}
		}
		if _, held := part.of(pod); part.lacks(pod, wantCPUs) {
			held.DropCPUs()
		}
	}
	return pod
}

func unpin(a *ledger.Assignment) {
	a.DropCPUs()
	a.DropMemory()
}

func unpinAndUnalign(a *ledger.Assignment) {
	unpin(a)
	a.Nodes = nil
}

// unalignIfEmpty forgets the NUMA nodes of a part that holds nothing on them.
func unalignIfEmpty(a *ledger.Assignment) {
	if a.CPUs.IsEmpty() && a.Mems.IsEmpty() && len(a.Devices) == 0 {
		a.Nodes = nil
	}
}
