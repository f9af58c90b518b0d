package berth

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/state"
)

// MaxUnsuitable is the most NUMA nodes that a Verdict lists as unsuitable.
const MaxUnsuitable = 128

// FitQuery says more about a dry run: pods to take for gone, and NUMA nodes to judge.
type FitQuery = state.FitQuery

// Verdict is the answer of a dry run.
type Verdict struct {
	// Refusal is nil if the pod fits.
	Refusal *Refusal
	// Grant is what the pod would hold, and Nodes are the NUMA nodes of that. A plugin may prefer
	// other devices on the same nodes.
	Grant Grant
	Nodes cpuset.CPUSet
	// EverFits is false if the pod would not fit even on the empty machine, with every device healthy.
	EverFits bool
	// Unsuitable are those of the candidates, and of the selected node, that cannot hold the pod, in
	// ascending order. If that is more than MaxUnsuitable, the lowest stay, and the selected one.
	Unsuitable []int
}

// Fit returns the verdict that Admit would give now with the same options. It changes nothing, calls
// no plugin, and never waits. A refusal is a verdict, and no error.
func (n *Node) Fit(pod *v1.Pod, query FitQuery, options ...PlaceOption) (Verdict, error) {
	request, err := newRequest(pod, options)
	if err != nil {
		return Verdict{}, err
	}
	if podspec.IsFinished(pod) {
		return Verdict{EverFits: true}, nil
	}
	s, planner := n.view()
	v, err := judgePod(s.Without(query.Without...), planner, request, query.Candidates)
	return Verdict{Refusal: v.Refusal, Grant: Grant{v.Pod}, Nodes: v.Nodes.CPUSet(), EverFits: v.EverFits, Unsuitable: v.Unsuitable}, err
}

// FitAll is Fit for several pods, in the ledger's terms: each is judged as if those before it had been
// admitted. It also returns the state that they would leave. Package podresources serves it.
func (n *Node) FitAll(ctx context.Context, requests []*state.Pod, query FitQuery) (verdicts []state.Verdict, after *state.Snapshot, err error) {
	s, planner := n.view()
	s = s.Without(query.Without...)
	for _, request := range requests {
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		v, err := judgePod(s, planner, request, query.Candidates)
		if err == nil && v.Pod != nil && v.Pod != s.Pod(request.UID) {
			s, err = s.Without(request.UID).With(v.Pod)
		}
		if err != nil {
			return nil, nil, err
		}
		verdicts = append(verdicts, v)
	}
	return verdicts, s, nil
}

func judgePod(s *state.Snapshot, planner *placement.Planner, request *state.Pod, candidates []int) (v state.Verdict, err error) {
	if v.Pod, err = dryRun(s, planner, request); err == nil {
		v.Nodes = planner.NodesOf(v.Pod)
	} else if !errors.As(err, &v.Refusal) {
		return state.Verdict{}, err
	}
	v.EverFits = err == nil || planner.FitsEmpty(s, request)
	v.Unsuitable = unsuitable(s.Without(request.UID), planner, request, candidates)
	return v, nil
}

// dryRun is assume without its effects.
func dryRun(s *state.Snapshot, planner *placement.Planner, request *state.Pod) (*state.Pod, error) {
	if known := s.Pod(request.UID); known != nil && known.Phase() != state.Admitting && !known.IsTrackedOnly() {
		return known, resizeRequired(known, request)
	}
	return planner.Plan(s.Without(request.UID), request)
}

// unsuitable always judges and keeps the selected node. A scheduler that is not told that its choice
// is doomed makes it again for ever (kubernetes#120871).
func unsuitable(s *state.Snapshot, planner *placement.Planner, request *state.Pod, candidates []int) (nodes []int) {
	selected := request.Within.Max()
	if selected >= 0 && !planner.FitsOn(s, request, selected) {
		nodes = append(nodes, selected)
	}
	for _, node := range slices.Compact(slices.Sorted(slices.Values(candidates))) {
		if len(nodes) < MaxUnsuitable && (node != selected || selected < 0) && !planner.FitsOn(s, request, node) {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}
