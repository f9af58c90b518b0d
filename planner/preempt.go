package planner

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
)

// DisruptionBudget says how many of some pods may be evicted. Each further one is a violation.
type DisruptionBudget = placement.DisruptionBudget

// PreemptQuery says what, apart from priorities, bears on the choice of victims.
type PreemptQuery struct {
	Budgets []DisruptionBudget
	// Extenders review the choices in turn.
	Extenders []Extender
}

// maxEvictions is how many alternatives the extenders are shown.
const maxEvictions = 32

// Eviction is one way to make room.
type Eviction struct {
	// Victims are in the order of their admission.
	Victims []types.UID
	// Violations counts the victims beyond what their budgets allow.
	Violations int
	// Nodes are the NUMA nodes that the pod would get.
	Nodes cpuset.CPUSet
}

// Preempt names the pods whose removal lets a pod fit, aligned.
//
// Victims have a lower priority, and terminating pods count as gone. Of the sets that make room, it
// prefers the fewest violations, then the lowest top priority, then the fewest victims, then the latest
// admitted. That is exact for up to 12 pods to choose from. Beyond, the victims still suffice, and
// none is needless. A pod that fits has no victims; one that cannot be made to gets a [*state.Refusal].
func (v *View) Preempt(ctx context.Context, pod *v1.Pod, query PreemptQuery, options ...PlaceOption) (Eviction, error) {
	request, err := NewRequest(pod, options...)
	if err != nil || podspec.IsFinished(pod) {
		return Eviction{}, err
	}
	search := placement.PreemptQuery{Budgets: query.Budgets, Policy: pod.Spec.PreemptionPolicy, Alternatives: 1}
	if len(query.Extenders) > 0 {
		search.Alternatives = maxEvictions
	}
	preemption, found, err := v.until(ctx).Preempt(request, search)
	switch {
	case ctx.Err() != nil:
		return Eviction{}, context.Cause(ctx)
	case err != nil:
		return Eviction{}, err
	case preemption == nil:
		return evictionOf(found[0]), nil
	}
	for _, extender := range query.Extenders {
		found, err = extender.consult(ctx, pod, preemption, found)
		if err != nil {
			return Eviction{}, err
		}
		if len(found) == 0 {
			return Eviction{}, preemption.Refuse(fmt.Sprintf("extender %q rejects every set of victims", extender.Name))
		}
	}
	return evictionOf(found[0]), nil
}

func evictionOf(e placement.Eviction) Eviction {
	eviction := Eviction{Violations: e.Violations, Nodes: e.Nodes.CPUSet()}
	for _, pod := range e.Victims {
		eviction.Victims = append(eviction.Victims, pod.UID)
	}
	return eviction
}
