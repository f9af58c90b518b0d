package berthv1

import (
	"cmp"
	"slices"
)

// Apply returns the state after a watch's event. It changes neither; the result shares parts with both.
// Before the first event, the state is nil.
func (x *State) Apply(event *WatchResponse) *State {
	change := event.GetChange()
	if change == nil {
		return cmp.Or(event.GetState(), x)
	}
	outdated := map[string]bool{}
	for _, uid := range change.GetRemovedUids() {
		outdated[uid] = true
	}
	for _, pod := range change.GetPods() {
		outdated[pod.GetUid()] = true
	}
	pods := slices.DeleteFunc(slices.Clone(x.GetPods()), func(pod *Pod) bool { return outdated[pod.GetUid()] })
	pods = append(pods, change.GetPods()...)
	slices.SortFunc(pods, func(a, b *Pod) int { return cmp.Compare(a.GetOrder(), b.GetOrder()) })
	return &State{Revision: change.GetRevision(), Machine: x.GetMachine(), Capacity: change.GetCapacity(), Pods: pods}
}
