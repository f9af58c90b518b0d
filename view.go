package berth

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

// View returns the machine, its policies and the present state, for planning. It is immutable. It never waits.
func (n *Node) View() *planner.View { return new(planner.View(n.view())) }

// Fit returns the verdict that Admit would give now with the same options. It changes nothing, calls
// no plugin, and never waits. A refusal is a verdict, and no error. See also [planner.View.Fit].
func (n *Node) Fit(pod *v1.Pod, query FitQuery, options ...PlaceOption) (Verdict, error) {
	verdict, err := n.View().Fit(context.Background(), pod, query, forPlanner(options)...)
	return Verdict{
		Refusal:    verdict.Refusal,
		Grant:      Grant(verdict.Grant),
		Nodes:      verdict.Nodes,
		EverFits:   verdict.EverFits,
		Unsuitable: verdict.Unsuitable,
	}, ownError(err)
}

// FitAll is [planner.View.FitAll] on the present view. Package podresources serves it.
func (n *Node) FitAll(
	ctx context.Context,
	requests []*state.Pod,
	query FitQuery,
) (verdicts []ledger.Verdict, after *state.Snapshot, err error) {
	verdicts, after, err = n.View().FitAll(ctx, requests, query)
	return verdicts, after, ownError(err)
}

// An activeConfig is in force between two reconfigurations. It is set a moment before its first snapshot is published.
type activeConfig struct {
	config  Config
	planner *placement.Planner
	// previous is the planner for the snapshots before the revision since.
	previous *placement.Planner
	since    uint64
}

// view returns the present state with the planner that goes with it.
func (n *Node) view() placement.View {
	for {
		active := n.active.Load()
		s := n.Snapshot()
		switch {
		case active != n.active.Load():
			continue
		case s.Revision() < active.since:
			return active.previous.At(s)
		default:
			return active.planner.At(s)
		}
	}
}

// viewIn is valid only within the transaction, and shows its changes.
func (n *Node) viewIn(tx *ledger.Tx) placement.View { return n.active.Load().planner.At(tx.Snapshot) }
