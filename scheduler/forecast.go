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
	"unique"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/planner"
)

// A forecast is safe for concurrent use. Only its cache changes.
type forecast struct {
	report *report
	// pods are the node's, as the scheduler has them.
	pods []*v1.Pod

	// view is the report's view, without the pods that are assumed to be gone, and with the assumed pods.
	view        *planner.View
	assumed     []*v1.Pod
	certain     bool
	hasGrowing  bool
	hasDeparted func() bool

	mu sync.Mutex
	// Each signature has its outcome at the same index; two slices are quicker to search than one of pairs.
	// Pods of one signature share an outcome, so it must not have a hint, which names one pod's UID.
	signatures []unique.Handle[string]
	outcomes   []outcome
}

// planning is never cancelled: the planner limits its own work, and a result that is cut short could not be cached.
var planning = context.Background()

func (c *cluster) newForecast(r *report, pods []*v1.Pod, gone []types.UID) *forecast {
	f := &forecast{report: r, pods: pods, view: r.view.Without(gone...), certain: true}
	f.hasDeparted = sync.OnceValue(func() bool { return len(r.departed(pods)) > 0 })
	var unhinted []*v1.Pod
	for _, pod := range pods {
		if !needsPlace(pod) {
			continue
		}
		if r.view.Snapshot().Pod(runtimeUID(pod)) != nil {
			if !r.lingering.Has(runtimeUID(pod)) && isGrowing(r.view, pod) {
				f.certain = false
				f.hasGrowing = true
			}
			continue
		}
		pod = withHint(pod, c.reservations.hintOf(pod))
		if !f.assumeAtHint(pod) {
			unhinted = append(unhinted, pod)
		}
	}
	for _, pod := range unhinted {
		f.assumeAnywhere(pod)
	}
	return f
}

func (f *forecast) assumeAtHint(pod *v1.Pod) bool {
	if pod.Annotations[planner.HintAnnotation] == "" {
		return false
	}
	with, err := f.view.With(planning, pod)
	if err != nil || !grantIn(with, pod).FollowsHint() {
		return false
	}
	f.view = with
	if !f.report.lingering.Has(pod.UID) {
		f.assumed = append(f.assumed, pod)
	}
	return true
}

// assumeAnywhere counts a pod that finds no room too, since it may come before the others, or after a release.
func (f *forecast) assumeAnywhere(pod *v1.Pod) {
	with, err := f.view.With(planning, pod)
	if err == nil && holdsNothing(with, pod) {
		return
	}
	if err == nil {
		f.view = with
	}
	if !f.report.lingering.Has(pod.UID) {
		f.assumed = append(f.assumed, pod)
		f.certain = false
	}
}

func grantIn(view *planner.View, pod *v1.Pod) planner.Grant {
	return planner.GrantOf(view.Snapshot(), view.Snapshot().Pod(pod.UID))
}

func holdsNothing(view *planner.View, pod *v1.Pod) bool {
	entry := view.Snapshot().Pod(pod.UID)
	return entry == nil || entry.HoldsNothing()
}

// hasRoomInAnyOrder reports whether one NUMA node can hold the pod and all the assumed ones. The pod goes first here,
// and has gone last in the forecast: which of them comes first can decide who gets a whole core.
func (f *forecast) hasRoomInAnyOrder(pod *v1.Pod) bool {
	pods := append([]*v1.Pod{pod}, f.assumed...)
	if f.hasGrowing || slices.ContainsFunc(pods, hasClaims) {
		return false // such a pod is bound to a NUMA node, and so can take what was left for another
	}
	var uids []types.UID
	for _, assumed := range f.assumed {
		uids = append(uids, assumed.UID)
	}
	before := f.view.Without(uids...)
	holdsAll := func(id int) bool {
		view := before
		for _, pod := range pods {
			var err error
			if view, err = view.With(planning, pod, planner.OnNode(id)); err != nil {
				return false
			}
		}
		return true
	}
	return slices.ContainsFunc(before.Snapshot().Allocatable().Nodes.List(), holdsAll)
}

// departed returns the pods that the scheduler no longer has, and that the next views are likely to lack too.
func (r *report) departed(pods []*v1.Pod) []types.UID {
	return slices.DeleteFunc(departedFrom(r.view, pods), r.lingering.Has)
}

func departedFrom(view *planner.View, pods []*v1.Pod) (uids []types.UID) {
	present := make(sets.Set[types.UID], len(pods))
	for _, pod := range pods {
		present.Insert(runtimeUID(pod))
	}
	for _, entry := range view.Snapshot().Pods() {
		if !present.Has(entry.UID) {
			uids = append(uids, entry.UID)
		}
	}
	return uids
}
