package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"unique"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
)

// The scheduler counts the nodes that give each reason, so none has a node's own figures in it.
const (
	reasonPrefix     = "node(s) refused by Berth: "
	reasonUncertain  = reasonPrefix + "the pods on their way there may take the room"
	reasonNominated  = reasonPrefix + "the room is kept for a nominated pod"
	reasonSharedPool = reasonPrefix + "no CPU would be left for the containers in the shared pool"
)

// maxOutcomes is how many kinds of pod a forecast remembers.
const maxOutcomes = 128

// An outcome is a forecast's answer for one pod.
type outcome struct {
	// code is fwk.Success, or else there is a reason.
	code   fwk.Code
	reason string
	score  int64
}

func (o outcome) status() *fwk.Status {
	if o.code == fwk.Success {
		return nil
	}
	return fwk.NewStatus(o.code, o.reason)
}

// A proposal is where a pod would go.
type proposal struct {
	outcome
	// planned is nil if the pod is refused.
	planned *ledger.Pod
}

func refused(code fwk.Code, reason string) proposal {
	// Many nodes give the same reason, and so share its text.
	return proposal{outcome: outcome{code: code, reason: unique.Make(reason).Value()}}
}

// cachedOutcome is that of judge, for a node without nominated pods.
func (f *forecast) cachedOutcome(r *request) outcome {
	f.mu.Lock()
	defer f.mu.Unlock()
	if at := slices.Index(f.signatures, r.signature); at >= 0 {
		return f.outcomes[at]
	}
	result := f.judge(r, nil).outcome
	if len(f.outcomes) < maxOutcomes {
		f.signatures = append(f.signatures, r.signature)
		f.outcomes = append(f.outcomes, result)
	} else {
		at := rand.IntN(maxOutcomes)
		f.signatures[at] = r.signature
		f.outcomes[at] = result
	}
	return result
}

// judge passes a pod only if the node will refuse neither that pod nor, because of it, an assumed pod.
func (f *forecast) judge(r *request, nominated []*v1.Pod) proposal {
	p := f.place(r, nominated)
	switch {
	case p.code != fwk.Success || f.certain && len(f.assumed) == 0 || p.planned.HoldsNothing():
		return p
	case f.certain && f.hintFor(r, p) != "":
		return p
	case f.hasRoomInAnyOrder(r.pod):
		return p
	default:
		return refused(fwk.Unschedulable, reasonUncertain)
	}
}

// hintFor returns "" if the node does not follow hints, or if the pod or its place cannot have one.
func (f *forecast) hintFor(r *request, p proposal) string {
	if !r.canBeHinted {
		return ""
	}
	return f.view.Hint(planner.GrantOf(f.view.Snapshot(), p.planned))
}

// place assumes that the forecast is right.
func (f *forecast) place(r *request, nominated []*v1.Pod) proposal {
	p := f.placeOn(f.view, r)
	if p.code != fwk.Success || !slices.ContainsFunc(nominated, needsPlace) || p.planned.HoldsNothing() {
		return p
	}
	return f.placeBesideNominated(r, p, nominated)
}

func (f *forecast) placeOn(view *planner.View, r *request) proposal {
	if r.invalid != nil {
		return refused(fwk.UnschedulableAndUnresolvable, reasonPrefix+r.invalid.Error())
	}
	verdict, err := view.FitRequest(planning, r.entry)
	switch {
	case err != nil:
		return refused(fwk.UnschedulableAndUnresolvable, reasonPrefix+err.Error())
	case verdict.Refusal != nil && !verdict.EverFits:
		return refused(fwk.UnschedulableAndUnresolvable, describe(verdict.Refusal)+", even if empty")
	case verdict.Refusal != nil:
		return refused(fwk.Unschedulable, describe(verdict.Refusal))
	case f.emptiesSharedPool(view, verdict.Grant.Pod()):
		return refused(fwk.Unschedulable, reasonSharedPool)
	default:
		return proposal{outcome: outcome{score: scoreOf(view.Snapshot(), verdict)}, planned: verdict.Grant.Pod()}
	}
}

func sharedPoolCanRunOut(view *planner.View) bool {
	allocatable := view.Snapshot().Allocatable()
	return allocatable.StaticCPUs && allocatable.SharedPool.Within(allocatable.CPUs)
}

// emptiesSharedPool is stricter than a node, which counts only the containers that have started.
func (f *forecast) emptiesSharedPool(view *planner.View, planned *ledger.Pod) bool {
	if !sharedPoolCanRunOut(view) || !view.Snapshot().SharedCPUs().Within(planned.CPUs()) {
		return false
	}
	return placement.UsesSharedPool(planned) || slices.ContainsFunc(f.pods, func(pod *v1.Pod) bool {
		entry := view.Snapshot().Pod(runtimeUID(pod))
		return entry == nil || placement.UsesSharedPool(entry)
	})
}

func describe(refusal *ledger.Refusal) string {
	text := fmt.Sprint(reasonPrefix, refusal.Reason, ": ")
	if refusal.Resource == "" || refusal.Retryable {
		return text + refusal.Detail
	}
	switch refusal.Reason {
	case ledger.TopologyAffinityError:
		text += "no aligned NUMA nodes have "
	case ledger.SMTAlignmentError:
		text += "no whole cores make up "
	default:
		text += "no room for "
	}
	var amounts []string
	for _, s := range append([]ledger.Shortfall{refusal.Shortfall}, refusal.Alongside...) {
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
