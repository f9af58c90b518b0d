package planner

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
)

// DisruptionBudget says how many of some pods may be evicted. Each further one is a violation.
type DisruptionBudget struct {
	Pods    []types.UID
	Allowed int
}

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
func (v *View) Preempt(
	ctx context.Context,
	pod *v1.Pod,
	budgets []DisruptionBudget,
	options ...PlaceOption,
) (Eviction, error) {
	request, err := NewRequest(pod, options...)
	if err != nil || podspec.IsFinished(pod) {
		return Eviction{}, err
	}
	query := placement.PreemptQuery{Policy: pod.Spec.PreemptionPolicy, Alternatives: 1}
	for _, budget := range budgets {
		query.Budgets = append(query.Budgets, placement.Budget(budget))
	}
	_, found, err := v.until(ctx).Preempt(request, query)
	if ctx.Err() != nil {
		return Eviction{}, context.Cause(ctx)
	}
	if err != nil {
		return Eviction{}, err
	}
	return Eviction{Victims: found[0].UIDs(), Violations: found[0].Violations, Nodes: found[0].Nodes.CPUSet()}, nil
}
