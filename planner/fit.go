package planner

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/state"
)

// ErrOutOfTime is wrapped by the refusal of a pod that may have a place, which was not found in time.
// Such a refusal is retryable.
var ErrOutOfTime = placement.ErrOutOfTime

// FitQuery says more about a dry run. The zero value asks about the node as it is.
type FitQuery struct {
	// Without are pods to treat as gone.
	Without []types.UID
	// Candidates are NUMA nodes, each to be judged on whether it can hold the whole pod.
	Candidates []int
}

// Verdict is the answer of a dry run.
type Verdict struct {
	// Refusal is a *berth.Refusal, or nil if the pod fits.
	Refusal *ledger.Refusal
	// Grant is what the pod would hold, and Nodes are the NUMA nodes of that. A plugin may prefer
	// other devices on the same nodes.
	Grant Grant
	Nodes cpuset.CPUSet
	// EverFits is false if the pod is known not to fit even on the empty machine, with every device healthy.
	EverFits bool
	// Unsuitable are those of the candidates, and of the selected node, that cannot hold the pod, in
	// ascending order. If there are more than 128, the lowest stay, and the selected one.
	Unsuitable []int
}

// Fit returns the verdict that berth.Node.Admit would give with the same options. A refusal is a verdict, and no error.
func (v *View) Fit(ctx context.Context, pod *v1.Pod, query FitQuery, options ...PlaceOption) (Verdict, error) {
	request, err := NewRequest(pod, options...)
	if err != nil {
		return Verdict{}, err
	}
	if podspec.IsFinished(pod) {
		return Verdict{EverFits: true}, nil
	}
	return v.Without(query.Without...).FitRequest(ctx, request, query.Candidates...)
}

// FitRequest is Fit for a manifest that [NewRequest] has read once, as for judging it on many nodes.
func (v *View) FitRequest(ctx context.Context, request *state.Pod, candidates ...int) (Verdict, error) {
	view := v.until(ctx)
	var verdict Verdict
	switch pod, err := view.Admit(request); {
	case err == nil:
		verdict = Verdict{Grant: GrantOf(v.Snapshot(), pod), Nodes: v.planner().NodesOf(pod).CPUSet(), EverFits: true}
	case errors.As(err, &verdict.Refusal):
		verdict.EverFits = view.MayFitWhenEmpty(request)
	default:
		return Verdict{}, err
	}
	verdict.Unsuitable = view.Unsuitable(request, candidates)
	if ctx.Err() != nil {
		return Verdict{}, context.Cause(ctx)
	}
	return verdict, nil
}
