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
	pinned := v.newSolver().solve(g, v.othersThan(g.pod)).planned
	samePlace := func(a, b *ledger.Assignment) bool { return a.CPUs.Equal(b.CPUs) && a.Mems.Equal(b.Mems) }
	if slices.EqualFunc(pinned.Assignments(), g.pod.Assignments(), samePlace) {
		return g.pod
	}
	pinned.Unpinned = pinned.Unpinned && isUnpinned(pinned, wantsAllButInitMemory(pinned))
	return pinned
}

// wantsAllButInitMemory leaves an init container without memory, since it gets that when it starts.
func wantsAllButInitMemory(pod *ledger.Pod) func(int) wanted {
	return func(part int) wanted {
		if isInit(pod, part) && lacks(pod, part, wantMemory) {
			return wantCPUs
		}
		return wantCPUs | wantMemory
	}
}

// isUnpinned reports whether any part lacks something that it wants.
func isUnpinned(pod *ledger.Pod, wants func(int) wanted) bool {
	return slices.ContainsFunc(partsOf(pod), func(part int) bool {
		lacksCPUs := wants(part).has(wantCPUs) && lacks(pod, part, wantCPUs)
		lacksMemory := wants(part).has(wantMemory) && lacks(pod, part, wantMemory)
		return lacksCPUs || lacksMemory
	})
}

func isInit(pod *ledger.Pod, part int) bool {
	return part != wholePod && pod.Containers[part].Kind == ledger.Init
}
