package berth

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
)

// maxEvictions is how many alternatives the extenders are shown.
const maxEvictions = 32

// PreemptQuery says what, apart from priorities, bears on the choice of victims.
type PreemptQuery struct {
	Budgets []DisruptionBudget
	// Extenders review the choices in turn.
	Extenders []Extender
}

// Preempt names the pods whose removal lets a pod fit, aligned, as [planner.View.Preempt] does, and lets
// the extenders review them. It changes nothing: the host evicts.
func (n *Node) Preempt(ctx context.Context, pod *v1.Pod, query PreemptQuery, options ...PlaceOption) (Eviction, error) {
	request, err := planner.NewRequest(pod, forPlanner(options)...)
	if err != nil || podspec.IsFinished(pod) {
		return Eviction{}, err
	}
	search := placement.PreemptQuery{Policy: pod.Spec.PreemptionPolicy, Alternatives: 1}
	if len(query.Extenders) > 0 {
		search.Alternatives = maxEvictions
	}
	for _, budget := range query.Budgets {
		search.Budgets = append(search.Budgets, placement.Budget(budget))
	}
	preemption, found, err := n.view().Until(func(int) bool { return ctx.Err() != nil }).Preempt(request, search)
	switch {
	case ctx.Err() != nil:
		return Eviction{}, context.Cause(ctx)
	case err != nil:
		return Eviction{}, ownError(err)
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
	return Eviction{Victims: e.UIDs(), Violations: e.Violations, Nodes: e.Nodes.CPUSet()}
}
