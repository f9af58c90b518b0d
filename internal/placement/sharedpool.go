package placement

// To the kernel an empty cpuset means no limit. So a container that runs in the shared pool would stay on the
// pool's last CPUs if they were given out, and those would not be exclusive. The pool can run out only if no
// reserved CPU is in it, as under strict-cpu-reservation.

import (
	"slices"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// sparesSharedPool judges a finished plan. No other plan would take fewer CPUs.
func (a *attempt) sparesSharedPool() bool {
	pool := a.cpu.SharedPool()
	if !pool.Within(a.cpu.Allocatable()) {
		return true
	}
	cpus := a.planned.CPUs()
	if cpus.Within(a.keptCPUs) || !pool.Minus(cpus).Within(a.others.usage.CPUs) {
		return true
	}
	if !a.search.Charge(neighbourCost * a.others.count()) {
		return false
	}
	stranded := a.others.strandedBy(pool, a.planned)
	if stranded != nil {
		a.failure = failure{cause: lastSharedCPU, stranded: stranded}
	}
	return stranded == nil
}

// strandedBy returns a pod that runs in the shared pool, if the plan leaves that empty.
func (n neighbours) strandedBy(pool topology.Set, planned *state.Pod) *state.Pod {
	cpus := planned.CPUs()
	if cpus.IsEmpty() || !pool.Minus(cpus).Within(n.usage.CPUs) {
		return nil
	}
	if runsInSharedPool(planned) {
		return planned
	}
	return n.find(planned, runsInSharedPool)
}

func runsInSharedPool(pod *state.Pod) bool {
	hasOwnPool := pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty()
	isShared := func(c state.Container) bool { return c.CPUs.IsEmpty() && !hasOwnPool }
	if pod.IsUnverified() {
		return pod.Standing() == state.StandingTracked || slices.ContainsFunc(pod.Containers, isShared)
	}
	return slices.ContainsFunc(pod.Presence().Running, func(name string) bool {
		c := pod.Container(name)
		return c == nil || isShared(*c)
	})
}
