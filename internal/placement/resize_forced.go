package placement

import (
	"errors"
	"slices"

	"github.com/berth/berth/internal/ledger"
)

// ForceResize is Resize for a pod that already runs with the request's resources. If they do not fit, the pod gives up
// its CPUs if their number has changed, and its memory if the amount has. It is then pinned again as far as there
// is room. The cause is the refusal that Resize has given, or nil if the pod has kept its place.
func (v View) ForceResize(request *ledger.Pod) (pod *ledger.Pod, cause *ledger.Refusal, err error) {
	pod, err = v.Resize(request)
	cause, refused := errors.AsType[*ledger.Refusal](err)
	if !refused || cause.Reason == ledger.Infeasible || cause.Reason == ledger.PodTerminating || v.snapshot.Incomplete() {
		return pod, nil, err
	}
	old := v.snapshot.Pod(request.UID)
	request = WithClass(request, old.Class)
	pod = old.Clone()
	var otherCPUs, otherMemory bool
	for _, part := range partsOf(pod) {
		demand, _ := part.of(pod)
		asked, _ := part.of(request)
		otherCPUs = otherCPUs || asked.CPUs != demand.CPUs
		otherMemory = otherMemory || !slices.Equal(asked.Memory, demand.Memory)
		*demand = *asked
	}
	// The containers of a pod share CPUs and memory in several ways, so all give up the same kind.
	for _, held := range pod.Assignments() {
		if otherCPUs {
			held.DropCPUs()
		}
		if otherMemory {
			held.DropMemory()
		}
		unalignIfEmpty(held)
	}
	pod.Unpinned = v.planner.PolicyOf(pod.Class).leavesUnpinned(pod)
	return v.Pin(pod), cause, nil
}
