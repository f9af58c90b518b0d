package scheduler

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

// The scheduler counts the nodes that give each reason, so none has a node's own figures in it.
const (
	reasonPrefix     = "node(s) refused by Berth: "
	reasonUncertain  = reasonPrefix + "the pods on their way there may take the room"
	reasonNominated  = reasonPrefix + "the room is kept for a nominated pod"
	reasonSharedPool = reasonPrefix + "no CPU would be left for the containers in the shared pool"
)

// maxOutcomes is how many kinds of pod a forecast remembers.
const maxOutcomes = 16

// An outcome is a forecast's answer for one pod.
type outcome struct {
	// code is fwk.Success, or else there is a reason.
	code   fwk.Code
	reason string
	score  int64
}

type signedOutcome struct {
	signature string
	outcome
}

func (o outcome) status() *fwk.Status {
	if o.code == fwk.Success {
		return nil
	}
	return fwk.NewStatus(o.code, o.reason)
}

// A placement is where a pod would go.
type placement struct {
	outcome
	verdict planner.Verdict
}

func refused(code fwk.Code, reason string) placement {
	return placement{outcome: outcome{code: code, reason: reason}}
}

// cachedOutcome is that of judge, for a node without nominated pods.
func (f *forecast) cachedOutcome(pod *v1.Pod, signature string) outcome {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, known := range f.outcomes {
		if known.signature == signature {
			return known.outcome
		}
	}
	if len(f.outcomes) == maxOutcomes {
		f.outcomes = slices.Delete(f.outcomes, 0, 1)
	}
	result := f.judge(pod, nil).outcome
	f.outcomes = append(f.outcomes, signedOutcome{signature, result})
	return result
}

// judge passes a pod only if neither it nor an assumed one can be refused for it.
func (f *forecast) judge(pod *v1.Pod, nominated []*v1.Pod) placement {
	p := f.place(pod, nominated)
	switch {
	case p.code != fwk.Success || f.certain && len(f.assumed) == 0 || takesNothing(p.verdict):
		return p
	case f.certain && f.hintFor(pod, p) != "":
		return p
	case f.hasRoomInAnyOrder(pod):
		return p
	default:
		return refused(fwk.Unschedulable, reasonUncertain)
	}
}

func (f *forecast) hintFor(pod *v1.Pod, p placement) string {
	if !canBeHinted(pod) {
		return ""
	}
	return f.view.Hint(pod, p.verdict.Grant)
}

// place takes the forecast for true.
func (f *forecast) place(pod *v1.Pod, nominated []*v1.Pod) placement {
	p := f.placeOn(f.view, pod)
	if p.code != fwk.Success || takesNothing(p.verdict) || !slices.ContainsFunc(nominated, needsPlace) {
		return p
	}
	return f.placeBesideNominated(pod, p, nominated)
}

func (f *forecast) placeOn(view *planner.View, pod *v1.Pod) placement {
	verdict, err := view.Fit(planning, pod, planner.FitQuery{})
	switch {
	case err != nil:
		return refused(fwk.UnschedulableAndUnresolvable, reasonPrefix+err.Error())
	case verdict.Refusal != nil && !verdict.EverFits:
		return refused(fwk.UnschedulableAndUnresolvable, describe(verdict.Refusal)+", even if empty")
	case verdict.Refusal != nil:
		return refused(fwk.Unschedulable, describe(verdict.Refusal))
	case f.emptiesSharedPool(view, pod):
		return refused(fwk.Unschedulable, reasonSharedPool)
	default:
		return placement{outcome: outcome{score: scoreOf(view, pod, verdict)}, verdict: verdict}
	}
}

func takesNothing(verdict planner.Verdict) bool {
	hasDevices := func(place planner.Place) bool { return len(place.Devices) > 0 }
	return verdict.Nodes.IsEmpty() && !slices.ContainsFunc(verdict.Grant.Containers(), hasDevices)
}

func sharedPoolCanRunOut(view *planner.View) bool {
	allocatable := view.Snapshot().Allocatable()
	return allocatable.StaticCPUs && allocatable.SharedPool.Within(allocatable.CPUs)
}

// emptiesSharedPool is stricter than a node, which counts only the containers that have started.
func (f *forecast) emptiesSharedPool(view *planner.View, pod *v1.Pod) bool {
	if !sharedPoolCanRunOut(view) {
		return false
	}
	with, err := view.With(planning, pod)
	if err != nil || !with.Snapshot().SharedCPUs().IsEmpty() {
		return false
	}
	usesPool := func(pod *v1.Pod) bool {
		entry := with.Snapshot().Pod(runtimeUID(pod))
		return entry == nil || entry.UsesSharedPool()
	}
	return usesPool(pod) || slices.ContainsFunc(f.pods, usesPool)
}

func describe(refusal *state.Refusal) string {
	text := fmt.Sprint(reasonPrefix, refusal.Reason, ": ")
	if refusal.Resource == "" || refusal.Retryable {
		return text + refusal.Detail
	}
	switch refusal.Reason {
	case state.TopologyAffinityError:
		text += "no aligned NUMA nodes have "
	case state.SMTAlignmentError:
		text += "no whole cores make up "
	default:
		text += "no room for "
	}
	var amounts []string
	for _, s := range append([]state.Shortfall{refusal.Shortfall}, refusal.Alongside...) {
		amounts = append(amounts, fmt.Sprint(s.Resource, "=", s.Format(s.Requested)))
	}
	text += strings.Join(amounts, " and ")
	if refusal.Container != "" {
		text += " for container " + refusal.Container
	}
	if refusal.Class != "" {
		text += " in class " + refusal.Class
	}
	return text
}
