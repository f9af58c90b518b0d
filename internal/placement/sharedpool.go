package placement

// To the kernel an empty cpuset means no limit. So a container that runs in the shared pool would stay on the
// pool's last CPUs if they were given out, and those would not be exclusive. The pool can run out only if no
// reserved CPU is in it, as under strict-cpu-reservation.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// sparesSharedPool judges a finished plan. No other plan would take fewer CPUs.
func (a *attempt) sparesSharedPool() bool {
	pool := a.sharedPool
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
func (n neighbours) strandedBy(pool topology.Set, planned *ledger.Pod) *ledger.Pod {
	cpus := planned.CPUs()
	if cpus.IsEmpty() || !pool.Minus(cpus).Within(n.usage.CPUs) {
		return nil
	}
	if runsInSharedPool(planned) {
		return planned
	}
	return n.find(planned, runsInSharedPool)
}

func runsInSharedPool(pod *ledger.Pod) bool {
	if pod.IsUnverified() {
		return pod.Standing() == ledger.StandingTracked || UsesSharedPool(pod)
	}
	return slices.ContainsFunc(pod.Presence().Running, func(name string) bool { return isInSharedPool(pod, name) })
}

// UsesSharedPool reports whether any of a pod's containers would run in the shared pool.
func UsesSharedPool(pod *ledger.Pod) bool {
	return slices.ContainsFunc(pod.Containers, func(c ledger.Container) bool { return isInSharedPool(pod, c.Name) })
}

// isInSharedPool is true of any container that the manifest lacks, such as an ephemeral one.
func isInSharedPool(pod *ledger.Pod, container string) bool {
	c := pod.Container(container)
	if c == nil {
		return true
	}
	return c.CPUs.IsEmpty() && (pod.PodLevel == nil || pod.PodLevel.CPUs.IsEmpty())
}

// joinSharedPool is for a resize that sends running containers to an empty pool. They have nowhere to move to,
// so the CPUs that they leave become the pool at once. It returns false if the pod holds those anyway.
func (n neighbours) joinSharedPool(pool topology.Set, resized *ledger.Pod) bool {
	isEmpty := func() bool { return pool.Minus(resized.CPUs()).Within(n.usage.CPUs) }
	if !isEmpty() {
		return true
	}
	joined := false
	for i := range resized.Containers {
		if c := &resized.Containers[i]; !c.Leaving.CPUs.IsEmpty() && isInSharedPool(resized, c.Name) {
			c.Leaving.CPUs = nil
			joined = true
		}
	}
	return !joined || !isEmpty()
}

// hasStartedInSharedPool reports whether one of a pod's containers is known to run there.
func hasStartedInSharedPool(pod *ledger.Pod) bool {
	return slices.ContainsFunc(pod.Runs(), func(run ledger.Run) bool {
		return run.ID != "" && isInSharedPool(pod, run.Name)
	})
}

// borrowedCPUs is for a shared pool that is empty. If containers run there, a new class has withheld the isolated
// CPUs that were its last. They stay on those until another CPU is free, so that the class costs no pod its place.
func borrowedCPUs(s *ledger.Snapshot, pod *ledger.Pod) topology.Set {
	free := s.Allocatable().Withheld.Minus(s.Usage().CPUs)
	if free.IsEmpty() || !hasStartedInSharedPool(pod) && s.Find(hasStartedInSharedPool) == nil {
		return nil
	}
	return free
}

// HasLostSharedPool reports whether a container is known to run in a shared pool that has no CPU left, nor any to
// borrow. No plan leads to that, but a change of the machine or the policies can. A repair mends it.
func HasLostSharedPool(s *ledger.Snapshot) bool {
	allocatable, held := s.Allocatable(), s.Usage().CPUs
	if !allocatable.StaticCPUs || held.IsEmpty() || s.Incomplete() {
		return false
	}
	return allocatable.SharedPool.Within(held) && allocatable.Withheld.Within(held) && s.Find(hasStartedInSharedPool) != nil
}

// unpinForSharedPool returns, without its CPUs, the last admitted of the pods that have any of the pool's.
// It returns nil unless the shared pool needs them.
func unpinForSharedPool(s *ledger.Snapshot) *ledger.Pod {
	if !HasLostSharedPool(s) {
		return nil
	}
	for _, pod := range slices.Backward(s.Pods()) {
		if pod.CPUs().Intersects(s.Allocatable().SharedPool) {
			unpinned := pod.Stripped((*ledger.Assignment).DropCPUs)
			unpinned.Unpinned = true
			return unpinned
		}
	}
	return nil
}
