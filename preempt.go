package berth

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/state"
)

// maxEvictions is how many alternatives the extenders are shown.
const maxEvictions = 32

// PreemptQuery says what, apart from priorities, bears on the choice of victims.
type PreemptQuery struct {
	Budgets []DisruptionBudget
	// Extenders review the choices in turn.
	Extenders []Extender
}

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

// Preempt names the pods whose removal lets a pod fit, aligned. It changes nothing: the host evicts.
//
// Victims have a lower priority, and terminating pods count as gone. Of the sets that make room, it
// prefers the fewest violations, then the lowest top priority, then the fewest victims, then the latest
// admitted. That is exact for up to 12 pods to choose from. Beyond, the victims still suffice, and
// none is needless. A pod that fits has no victims; one that cannot be made to gets a [*Refusal].
func (n *Node) Preempt(ctx context.Context, pod *v1.Pod, query PreemptQuery, options ...PlaceOption) (Eviction, error) {
	request, err := newRequest(pod, options)
	if err != nil || podspec.IsFinished(pod) {
		return Eviction{}, err
	}
	s, planner := n.view()
	planned, err := dryRun(s, planner, request)
	if err == nil {
		return Eviction{Nodes: planner.NodesOf(planned).CPUSet()}, nil
	}
	refusal, refused := errors.AsType[*Refusal](err)
	if !refused {
		return Eviction{}, err
	}
	budgets := make([]placement.Budget, len(query.Budgets))
	for i, budget := range query.Budgets {
		budgets[i] = placement.Budget(budget)
	}
	search := planner.NewPreemption(s.Without(request.UID), request, budgets, func() bool { return ctx.Err() != nil })
	if obstacle := search.Obstacle(); obstacle != nil {
		return Eviction{}, obstacle
	}
	if none, err := search.Judge(nil); err == nil {
		return evictionOf(none), nil
	}
	if policy := pod.Spec.PreemptionPolicy; policy != nil && *policy == v1.PreemptNever {
		return Eviction{}, noVictims(refusal, "its preemptionPolicy is Never")
	}

	found := search.Search(min(1+maxEvictions*len(query.Extenders), maxEvictions))
	if ctx.Err() != nil {
		return Eviction{}, context.Cause(ctx)
	}
	if len(found) == 0 {
		return Eviction{}, noVictims(refusal, "evicting pods of lower priority would not make room")
	}
	for _, extender := range query.Extenders {
		if found, err = extender.consult(ctx, pod, search, found); err != nil {
			return Eviction{}, err
		}
		if len(found) == 0 {
			return Eviction{}, noVictims(refusal, fmt.Sprintf("extender %q rejects every set of victims", extender.Name))
		}
	}
	return evictionOf(found[0]), nil
}

func noVictims(refusal *state.Refusal, cause string) *Refusal {
	refusal.Detail += "; " + cause
	return refusal
}

func evictionOf(e placement.Eviction) Eviction {
	eviction := Eviction{Violations: e.Violations, Nodes: e.Nodes.CPUSet()}
	for _, pod := range e.Victims {
		eviction.Victims = append(eviction.Victims, pod.UID)
	}
	return eviction
}
