package ledger

import "slices"

// freeInitMemory takes back the memory of the init containers that have made way for a later container,
// as the kubelet does. One that runs again gets memory at its start. A crash only has it held again.
func (tx *Tx) freeInitMemory(pod *Pod) {
	holdsInitMemory := func(c Container) bool { return c.Kind == Init && !c.Mems.IsEmpty() }
	if !slices.ContainsFunc(pod.Containers, holdsInitMemory) || pod.PodLevel != nil && !pod.PodLevel.Mems.IsEmpty() {
		return
	}
	started := map[string]bool{} // has each container that may run, and whether it has got as far as an id
	for _, r := range pod.life.runs {
		started[r.container] = started[r.container] || r.id != ""
	}
	next := pod.Clone()
	laterRuns := false
	freed := false
	for i, c := range slices.Backward(pod.Containers) {
		runs, mayRun := started[c.Name]
		if laterRuns && !mayRun && holdsInitMemory(c) {
			next.Containers[i].DropMemory()
			freed = true
		}
		laterRuns = laterRuns || runs
	}
	if freed {
		tx.holdLess(pod, next)
	}
}
