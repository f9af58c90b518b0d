package placement

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
)

// refuse explains a failed attempt. The refusal is retryable if the goal could be met without the pods
// that are terminating or being admitted, and then names those whose place the pod would take.
func (s *solver) refuse(v View, failed *attempt) *ledger.Refusal {
	refusal := failed.refusal()
	if refusal.Retryable {
		return refusal
	}
	if !s.search.Charge(neighbourCost * v.snapshot.Len()) {
		return outOfTime(failed.pod)
	}
	passing := passingBeside(v.snapshot, failed.pod)
	if len(passing) == 0 {
		return refusal
	}
	var uids []types.UID
	for _, pod := range passing {
		if s.search.Charge(100 + 3*podCost(pod)) {
			uids = append(uids, pod.UID)
		}
	}
	without := v.planner.At(v.snapshot.Without(uids...))
	result := s.solve(failed.goal, without.othersThan(failed.pod))
	if !result.placed {
		if result.mayHavePlace() {
			refusal.Err = ErrOutOfTime
			refusal.Retryable = true
		}
		return refusal
	}
	isRival := competesWith(result.planned, v.snapshot.Usage())
	if slices.ContainsFunc(passing, isRival) {
		passing = slices.DeleteFunc(passing, func(pod *ledger.Pod) bool { return !isRival(pod) })
	}
	var names []string
	for _, pod := range passing {
		names = append(names, fmt.Sprintf("%v (%v)", pod, pod.Phase()))
	}
	refusal.Retryable = true
	refusal.Detail += "; it would fit without " + listNames(names)
	return refusal
}

// passingBeside returns the other pods that may soon be gone, and whose going could make room.
func passingBeside(s *ledger.Snapshot, pod *ledger.Pod) []*ledger.Pod {
	poolCanRunOut := s.Allocatable().SharedPool.Within(s.Allocatable().CPUs)
	return slices.DeleteFunc(s.Passing(), func(other *ledger.Pod) bool {
		return other.UID == pod.UID || other.HoldsNothing() && !poolCanRunOut
	})
}

// competesWith returns a test for whether another pod holds something on which the plan draws.
func competesWith(planned *ledger.Pod, usage ledger.Usage) func(other *ledger.Pod) bool {
	cpus := planned.CPUs()
	memory := planned.Memory()
	devices := make([]ledger.DevicePool, len(usage.Devices))
	for i, pool := range usage.Devices {
		devices[i] = ledger.DevicePool{Inventory: pool.Inventory, Held: pool.Positions(planned.Devices(pool.Resource))}
	}
	return func(other *ledger.Pod) bool {
		sharesNodes := func(block ledger.Block) bool { return hasMemoryOn(other, block.Nodes.Intersects) }
		sharesDevices := func(pool ledger.DevicePool) bool {
			return pool.Held.Intersects(pool.Positions(other.Devices(pool.Resource)))
		}
		return cpus.Intersects(other.CPUs()) ||
			slices.ContainsFunc(memory, sharesNodes) ||
			slices.ContainsFunc(devices, sharesDevices)
	}
}
