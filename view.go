package berth

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

// View returns the machine, its policies and the present state, for planning. It is immutable. It never waits.
func (n *Node) View() *planner.View { return new(planner.View(n.committer.View())) }

// Fit is [planner.View.Fit] on the present view: the verdict that Admit would give now with the same options.
func (n *Node) Fit(pod *v1.Pod, query FitQuery, options ...PlaceOption) (Verdict, error) {
	return n.View().Fit(context.Background(), pod, query, options...)
}

// Preempt is [planner.View.Preempt] on the present view. It changes nothing: the host evicts.
func (n *Node) Preempt(ctx context.Context, pod *v1.Pod, query PreemptQuery, options ...PlaceOption) (Eviction, error) {
	return n.View().Preempt(ctx, pod, query, options...)
}

func (n *Node) grantOf(pod *ledger.Pod) Grant { return planner.GrantOf(n.Snapshot(), pod) }
