package scheduler

// A nominated pod has no place yet: its victims may still hold that. So another pod is judged by whether the
// nominated ones will fit after it, once the pods that are leaving have gone.

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
)

// placeBesideNominated takes the place that the pod would get by itself. If that is in their way, a hint may
// send it to another.
func (f *forecast) placeBesideNominated(o *option, alone proposal, nominated []*v1.Pod) proposal {
	leaving := f.leaving()
	ahead, fitting := withAll(f.view.Without(leaving...), nominated)
	if view, err := withPlanned(f.view, alone.planned); err == nil {
		if _, still := withAll(view.Without(leaving...), nominated); still >= fitting {
			return alone
		}
	}
	beside := f.placeOn(ahead, o)
	hinted := *o.entry
	hinted.Hint = f.hintFor(o, beside)
	if now, err := f.view.FitRequest(planning, &hinted); err == nil && now.Grant.FollowsHint() {
		return beside
	}
	return refused(fwk.Unschedulable, reasonNominated)
}

func (f *forecast) leaving() []types.UID {
	uids := f.report.departed(f.pods)
	for _, pod := range f.pods {
		if pod.DeletionTimestamp != nil {
			uids = append(uids, podspec.RuntimeUID(pod))
		}
	}
	return uids
}

// withAll adds those of the pods that fit, and counts them.
func withAll(view *planner.View, pods []*v1.Pod) (_ *planner.View, count int) {
	for _, pod := range pods {
		if next, err := view.With(planning, withHint(pod, "")); err == nil {
			view = next
			count++
		}
	}
	return view, count
}
