package scheduler

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

// isGrowing reports whether a pod of the view asks for more than it holds, and its kubelet has not put that off.
func isGrowing(view *planner.View, pod *v1.Pod) bool {
	isPutOff := func(c v1.PodCondition) bool { return c.Type == v1.PodResizePending }
	if pod.Generation <= 1 || pod.DeletionTimestamp != nil || slices.ContainsFunc(pod.Status.Conditions, isPutOff) {
		return false
	}
	resized, err := view.Without(pod.UID).With(planning, pod)
	if err != nil || resized.Snapshot().Pod(pod.UID).HoldsNothing() {
		return err != nil
	}
	wanted := resized.Snapshot().Pod(pod.UID).Clone()
	isInit := func(c state.Container) bool { return c.Kind == state.Init }
	wanted.Containers = slices.DeleteFunc(wanted.Containers, isInit)
	held := view.Snapshot().Pod(podspec.RuntimeUID(pod))
	return wanted.CPUs().Len() > held.CPUs().Len() || len(memoryOf(wanted).Minus(memoryOf(held))) > 0
}

func memoryOf(pod *state.Pod) (sum state.Amounts) {
	for _, block := range pod.Memory() {
		sum = sum.Plus(block.Amounts)
	}
	return sum
}
