package scheduler

// This file adds to a forecast the pods that are on their way to its node.

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

// An assumedPod is on its way to the node.
type assumedPod struct {
	entry *state.Pod
	// isAnchored is set if its devices may tie it to a NUMA node.
	isAnchored bool
}

// A hintedPod is an assumed pod at its hint. A later forecast on the same view need not plan it again.
type hintedPod struct {
	assumedPod

	generation int64
	planned    *ledger.Pod
}

// arrivalOf returns a pod as its node will see it.
func (c *cluster) arrivalOf(
	pod *v1.Pod,
	reserved reservation,
	view *planner.View,
	boundAllocation func(*v1.Pod, *state.Pod) *allocation,
) assumedPod {
	entry, err := planner.NewRequest(withHint(pod, reserved.hint))
	if err != nil {
		return assumedPod{entry: &state.Pod{UID: podspec.RuntimeUID(pod)}} // the node refuses an invalid manifest, so it gets nothing
	}
	hasClaims := c.dra.hasClaims(pod)
	if hasClaims && reserved.allocation == nil {
		reserved.allocation = boundAllocation(pod, entry)
	}
	entry = reserved.allocation.applyTo(entry)
	return assumedPod{entry: entry, isAnchored: isAnchored(view, entry, hasClaims, reserved.allocation)}
}

// isAnchored reports whether a pod has devices that the node's planner does not choose, and may follow.
func isAnchored(view *planner.View, entry *state.Pod, hasClaims bool, claimed *allocation) bool {
	asksForDevices := func(c state.Container) bool { return len(c.Demand.Devices) > 0 }
	if hasKubeletsDevices(view) && slices.ContainsFunc(entry.Containers, asksForDevices) {
		return true
	}
	return hasClaims && (claimed == nil || !claimed.nodes.IsEmpty())
}

func hasKubeletsDevices(view *planner.View) bool { return view.Config().KubeletDevices.Policy != "" }

// hinted returns nil unless the forecast, which may be nil, has the pod as it is now on the same view.
func (f *forecast) hinted(r *report, pod *v1.Pod, hint string) *hintedPod {
	if f == nil || f.report.view != r.view {
		return nil
	}
	for i, known := range f.atHints {
		if known.entry.UID == pod.UID && known.entry.Hint == hint && known.generation == pod.Generation {
			return &f.atHints[i]
		}
	}
	return nil
}

// planAtHint leaves the plan nil unless the node will follow the pod's hint.
func (f *forecast) planAtHint(assumed assumedPod, generation int64) hintedPod {
	hinted := hintedPod{assumedPod: assumed, generation: generation}
	if assumed.entry.Hint == "" {
		return hinted
	}
	if planned, err := placement.View(*f.view).Admit(assumed.entry); err == nil && planned.HintOutcome == ledger.HintFollowed {
		hinted.planned = planned
	}
	return hinted
}

func (f *forecast) assumeAtHint(hinted hintedPod) bool {
	if hinted.planned == nil {
		return false
	}
	view, err := withPlanned(f.view, hinted.planned)
	if err != nil {
		return false
	}
	f.view = view
	f.atHints = append(f.atHints, hinted)
	if !f.report.lingering.Has(hinted.entry.UID) {
		f.assumed = append(f.assumed, hinted.assumedPod)
	}
	return true
}

// assumeAnywhere counts a pod that finds no room too, since it may come before the others, or after a release.
func (f *forecast) assumeAnywhere(assumed assumedPod) {
	if view, err := with(f.view, assumed.entry); err == nil {
		f.view = view
		if f.takesNoRoom(view.Snapshot().Pod(assumed.entry.UID)) {
			return
		}
	}
	if !f.report.lingering.Has(assumed.entry.UID) {
		f.assumed = append(f.assumed, assumed)
		f.certain = false
	}
}

// takesNoRoom reports whether the node's planner gives a pod nothing. The kubelet's devices are judged by themselves.
func (f *forecast) takesNoRoom(planned *ledger.Pod) bool {
	return planned.HoldsNothing() || hasKubeletsDevices(f.view) && planned.CPUs().IsEmpty() && len(planned.Memory()) == 0
}

// with is planner.View.With for a pod that has been read already.
func with(view *planner.View, entry *state.Pod) (*planner.View, error) {
	planned, err := placement.View(*view).Admit(entry)
	if err != nil {
		return nil, err
	}
	return withPlanned(view, planned)
}

func withPlanned(view *planner.View, planned *ledger.Pod) (*planner.View, error) {
	return view.WithGrant(planner.GrantOf(view.Snapshot(), planned))
}
