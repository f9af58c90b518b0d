package scheduler

// A view shows a node as it was a moment ago. A forecast adds the pods that are on their way there.
//
// The node may admit those pods in any order, and after any releases. If the node follows hints and each pod has a
// hint to a free place, the order does not matter, and the forecast is certain. Otherwise a further pod is safe only
// if one NUMA node has room for all the pods together, since that NUMA node then has room for the pod that comes
// last. If there is no such NUMA node, the pod waits for the next view.

import (
	"context"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// A forecast is safe for concurrent use. Only its cache changes.
type forecast struct {
	report *report
	// nodeObject, if set, is a Node for which the report is usable.
	nodeObject *v1.Node
	// pods are the node's, as the scheduler has them.
	pods []*v1.Pod

	// view is the report's view, without the pods that are assumed to be gone, and with the assumed pods.
	view    *planner.View
	assumed []assumedPod
	// atHints are the pods that the view has at their hints, lingering ones too.
	atHints      []hintedPod
	certain      bool
	hasGrowing   bool
	followsHints bool
	hasDeparted  func() bool

	counted  sync.Once
	room     placement.Room
	outcomes outcomeCache
}

// planning is never cancelled: the planner limits its own work, and a result that is cut short could not be cached.
var planning = context.Background()

// newForecast takes the node's last forecast, or nil.
func (c *cluster) newForecast(r *report, pods []*v1.Pod, gone []types.UID, last *forecast) *forecast {
	f := &forecast{report: r, pods: pods, view: r.view.Without(gone...), certain: true}
	f.followsHints = r.view.Config().FollowHints
	f.hasDeparted = sync.OnceValue(func() bool { return len(r.departed(pods)) > 0 })
	boundAllocation := c.dra.boundAllocations(r.layout())
	var unhinted []assumedPod
	for _, pod := range pods {
		if !needsPlace(pod) {
			continue
		}
		if hasPlace(r.view, pod) {
			if !r.lingering.Has(podspec.RuntimeUID(pod)) && isGrowing(r.view, pod) {
				f.certain = false
				f.hasGrowing = true
			}
			continue
		}
		reserved := c.reservations.of(pod)
		if known := last.hinted(r, pod, reserved.hint); known != nil && f.assumeAtHint(*known) {
			continue
		}
		assumed := c.arrivalOf(pod, reserved, r.view, boundAllocation)
		if !f.assumeAtHint(f.planAtHint(assumed, pod.Generation)) {
			unhinted = append(unhinted, assumed)
		}
	}
	for _, assumed := range unhinted {
		f.assumeAnywhere(assumed)
	}
	return f
}

// hasPlace is false for a pod that the view lacks, or that has only the kubelet's devices so far.
func hasPlace(view *planner.View, pod *v1.Pod) bool {
	entry := view.Snapshot().Pod(podspec.RuntimeUID(pod))
	return entry != nil && entry.Phase() != ledger.Admitting
}

// hasRoomInAnyOrder reports whether one NUMA node can hold the pod and all the assumed ones. The pod goes first here,
// and has gone last in the forecast: which of them comes first can decide who gets a whole core.
func (f *forecast) hasRoomInAnyOrder(o *option) bool {
	own := assumedPod{entry: o.entry, isAnchored: isAnchored(f.view, o.entry, o.hasClaims, o.allocation)}
	pods := append([]assumedPod{own}, f.assumed...)
	if f.hasGrowing || slices.ContainsFunc(pods, func(pod assumedPod) bool { return pod.isAnchored }) {
		return false // such a pod is bound to a NUMA node, and so can take what was left for another
	}
	var uids []types.UID
	for _, assumed := range f.assumed {
		uids = append(uids, assumed.entry.UID)
	}
	before := f.view.Without(uids...)
	holdsAll := func(id int) bool {
		view := before
		for _, pod := range pods {
			confined := *pod.entry
			confined.Within = topology.NewSet(id)
			var err error
			if view, err = with(view, &confined); err != nil {
				return false
			}
		}
		return true
	}
	return slices.ContainsFunc(before.Snapshot().Allocatable().Nodes.List(), holdsAll)
}

// isKubeletsChoiceCertain reports whether the kubelet will give a pod its devices on the planned NUMA nodes, whichever
// of the pods on their way it admits first, and whether or not it has freed those that have gone or are going.
func (f *forecast) isKubeletsChoiceCertain(planned *ledger.Pod) bool {
	if !hasKubeletsDevices(f.view) {
		return true
	}
	isTerminating := func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil }
	staying := slices.DeleteFunc(slices.Clone(f.pods), isTerminating)
	emptiest := f.report.view.Without(f.report.departed(staying)...)
	return placement.View(*emptiest).KubeletGivesSameNodes(planned)
}

// departed returns the pods that the scheduler no longer has, and that the next views are likely to lack too.
func (r *report) departed(pods []*v1.Pod) []types.UID {
	return slices.DeleteFunc(departedFrom(r.view, pods), r.lingering.Has)
}

func departedFrom(view *planner.View, pods []*v1.Pod) (uids []types.UID) {
	present := make(sets.Set[types.UID], len(pods))
	for _, pod := range pods {
		present.Insert(podspec.RuntimeUID(pod))
	}
	for _, entry := range view.Snapshot().Pods() {
		if !present.Has(entry.UID) {
			uids = append(uids, entry.UID)
		}
	}
	return uids
}
