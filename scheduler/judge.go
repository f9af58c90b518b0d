package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"unique"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
)

// The scheduler counts the nodes that give each reason, so none has a node's own figures in it.
const (
	reasonPrefix     = "node(s) refused by Berth: "
	reasonUncertain  = reasonPrefix + "the pods on their way there may take the room"
	reasonNominated  = reasonPrefix + "the room is kept for a nominated pod"
	reasonSharedPool = reasonPrefix + "no CPU would be left for the containers in the shared pool"
)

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
	merits

	// planned is nil if the pod is refused, or if a shortcut has judged it.
	planned *ledger.Pod
	// allocation and hint are as in a reservation.
	allocation *allocation
	hint       string
}

func accepted(o *option, m merits, planned *ledger.Pod) proposal {
	return proposal{outcome: outcome{score: m.score()}, merits: m, planned: planned, allocation: o.allocation}
}

func refused(code fwk.Code, reason string) proposal {
	// Many nodes give the same reason, and so share its text.
	return proposal{outcome: outcome{code: code, reason: unique.Make(reason).Value()}}
}

// best judges each allocation of a pod's claims. Without choices, it judges the pod alone.
func best(r *request, claimed *choices, judge func(*option) proposal) proposal {
	if claimed == nil {
		return judge(&r.plain)
	}
	var chosen proposal
	for i, a := range claimed.allocations {
		if p := judge(new(r.with(a))); i == 0 || p.isBetterThan(chosen) {
			chosen = p
		}
	}
	return chosen
}

// isBetterThan puts a refusal that a preemption can mend before one that it cannot.
func (p proposal) isBetterThan(other proposal) bool {
	switch {
	case p.code == fwk.Success && other.code == fwk.Success:
		return p.compare(other.merits) < 0
	case p.code == fwk.Unschedulable:
		return other.code == fwk.UnschedulableAndUnresolvable
	default:
		return p.code == fwk.Success
	}
}

// judge passes a pod only if the node will refuse neither that pod nor, because of it, an assumed pod.
func (f *forecast) judge(r *request, claimed *choices, nominated []*v1.Pod) proposal {
	return best(r, claimed, func(o *option) proposal { return f.judgeOption(o, nominated) })
}

func (f *forecast) judgeOption(o *option, nominated []*v1.Pod) proposal {
	p := f.place(o, nominated)
	p.hint = f.hintFor(o, p)
	switch {
	case p.code != fwk.Success:
		return p
	case !f.isKubeletsChoiceCertain(p.planned):
		return refused(fwk.Unschedulable, reasonUncertain)
	case f.takesNoRoom(p.planned) || f.certain && (len(f.assumed) == 0 || p.hint != "") || f.hasRoomInAnyOrder(o):
		return p
	default:
		return refused(fwk.Unschedulable, reasonUncertain)
	}
}

// hintFor returns "" if the node does not follow hints, or if the pod or its place cannot have one.
func (f *forecast) hintFor(o *option, p proposal) string {
	if !o.mayHaveHint() {
		return ""
	}
	return f.view.Hint(planner.GrantOf(f.view.Snapshot(), p.planned))
}

// place assumes that the forecast is right.
func (f *forecast) place(o *option, nominated []*v1.Pod) proposal {
	p := f.placeOn(f.view, o)
	if p.code != fwk.Success || !slices.ContainsFunc(nominated, needsPlace) || p.planned.HoldsNothing() {
		return p
	}
	return f.placeBesideNominated(o, p, nominated)
}

func (f *forecast) placeOn(view *planner.View, o *option) proposal {
	if o.invalid != nil {
		return refused(fwk.UnschedulableAndUnresolvable, reasonPrefix+o.invalid.Error())
	}
	verdict, err := view.FitRequest(planning, o.entry)
	switch {
	case err != nil:
		return refused(fwk.UnschedulableAndUnresolvable, reasonPrefix+err.Error())
	case verdict.Refusal != nil && !verdict.EverFits && o.allocation != nil && !o.allocation.nodes.IsEmpty():
		return refused(fwk.UnschedulableAndUnresolvable, describe(verdict.Refusal)+", with the devices that are free")
	case verdict.Refusal != nil && !verdict.EverFits:
		return refused(fwk.UnschedulableAndUnresolvable, describe(verdict.Refusal)+", even if empty")
	case verdict.Refusal != nil:
		return refused(fwk.Unschedulable, describe(verdict.Refusal))
	case f.emptiesSharedPool(view, verdict.Grant.Pod()):
		return refused(fwk.Unschedulable, reasonSharedPool)
	default:
		return accepted(o, meritsOf(view, verdict, o.allocation), verdict.Grant.Pod())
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
		entry := view.Snapshot().Pod(podspec.RuntimeUID(pod))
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
