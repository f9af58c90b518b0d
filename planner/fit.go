package planner

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/state"
)

// MaxUnsuitable is the most NUMA nodes that a Verdict lists as unsuitable.
const MaxUnsuitable = placement.MaxUnsuitable

// ErrOutOfTime is wrapped by the refusal of a pod that may have a place, which was not found in time.
// Such a refusal is retryable.
var ErrOutOfTime = placement.ErrOutOfTime

// FitQuery says more about a dry run: pods to take for gone, and NUMA nodes to judge.
type FitQuery = ledger.FitQuery

// Verdict is the answer of a dry run.
type Verdict struct {
	// Refusal is nil if the pod fits.
	Refusal *ledger.Refusal
	// Grant is what the pod would hold, and Nodes are the NUMA nodes of that. A plugin may prefer
	// other devices on the same nodes.
	Grant Grant
	Nodes cpuset.CPUSet
	// EverFits is false if the pod is known not to fit even on the empty machine, with every device healthy.
	EverFits bool
	// Unsuitable are those of the candidates, and of the selected node, that cannot hold the pod, in
	// ascending order. If that is more than MaxUnsuitable, the lowest stay, and the selected one.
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
	verdict, err := v.Without(query.Without...).fit(ctx, request, query.Candidates)
	if err != nil {
		return Verdict{}, err
	}
	return Verdict{
		Refusal:    verdict.Refusal,
		Grant:      GrantOf(v.Snapshot(), verdict.Pod),
		Nodes:      verdict.Nodes.CPUSet(),
		EverFits:   verdict.EverFits,
		Unsuitable: verdict.Unsuitable,
	}, nil
}

// FitRequest is Fit for a manifest that [NewRequest] has read once, as for judging it on many nodes.
func (v *View) FitRequest(ctx context.Context, request *state.Pod) (ledger.Verdict, error) {
	return v.fit(ctx, request, nil)
}

// FitAll is Fit for several requests: each is judged as if those before it had been admitted. It also returns
// the state that they would leave.
func (v *View) FitAll(
	ctx context.Context,
	requests []*state.Pod,
	query FitQuery,
) ([]ledger.Verdict, *state.Snapshot, error) {
	v = v.Without(query.Without...)
	var verdicts []ledger.Verdict
	for _, request := range requests {
		verdict, err := v.fit(ctx, request, query.Candidates)
		if err == nil && verdict.Pod != nil {
			v, err = v.withEntry(verdict.Pod)
		}
		if err != nil {
			return nil, nil, err
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, v.Snapshot(), nil
}

func (v *View) fit(ctx context.Context, request *ledger.Pod, candidates []int) (ledger.Verdict, error) {
	verdict, err := v.until(ctx).Fit(request, candidates)
	if ctx.Err() != nil {
		return ledger.Verdict{}, context.Cause(ctx)
	}
	return verdict, err
}
