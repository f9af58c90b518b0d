package berth

// Most plans take microseconds, and are made within the ledger's turn, so that nothing can change before they
// are committed. One that takes longer gives the turn back, and is made again from a snapshot. Its commit then
// checks that the plan still holds.

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
)

// maxPlans bounds how often one change is planned again because the world has moved on.
const maxPlans = 3

var errSlowPlan = errors.New("the plan takes too long for the ledger's turn")

// A planFunc returns a pod's next entry. It changes nothing, and may be called several times.
type planFunc func(placement.View) (*ledger.Pod, error)

// A commitFunc enters a plan in the ledger.
type commitFunc func(*ledger.Tx, *ledger.Pod) error

// planAndCommit calls commit with a plan that holds in that transaction. The subject names the pod in a refusal.
func (n *Node) planAndCommit(ctx context.Context, subject *ledger.Pod, plan planFunc, commit commitFunc) error {
	err := n.store.Update(ctx, func(tx *ledger.Tx) error {
		slow := false
		planned, err := plan(n.viewIn(tx).Until(func(spent int) bool {
			slow = spent > placement.QuickSteps
			return slow
		}))
		if slow {
			return errSlowPlan
		}
		if err != nil {
			return err
		}
		return commit(tx, planned)
	})
	for plans := 0; plans < maxPlans && errors.Is(err, errSlowPlan); plans++ {
		err = n.planOutsideTurn(ctx, subject, plan, commit)
	}
	if errors.Is(err, errSlowPlan) {
		return n.outOfTime(subject, "the node kept changing while it was planned", planner.ErrOutOfTime)
	}
	return err
}

// planOutsideTurn returns errSlowPlan if the plan no longer holds once it is made.
func (n *Node) planOutsideTurn(ctx context.Context, subject *ledger.Pod, plan planFunc, commit commitFunc) error {
	view := n.view()
	planned, err := plan(view.Until(func(int) bool { return ctx.Err() != nil }))
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		cause := fmt.Errorf("%w: %w", planner.ErrOutOfTime, context.Cause(ctx))
		return n.outOfTime(subject, "its deadline passed while it was planned", cause)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	}
	holdsIn := view.StillHolds(planned)
	return n.store.Update(ctx, func(tx *ledger.Tx) error {
		if !holdsIn(n.viewIn(tx)) {
			return errSlowPlan
		}
		return commit(tx, planned)
	})
}

func (n *Node) outOfTime(subject *ledger.Pod, detail string, cause error) *Refusal {
	return &Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Pod:       subject.String(),
		Class:     n.classOf(subject),
		Detail:    detail,
		Err:       cause,
		Retryable: true,
	}
}

// changePod replaces an admitted pod's entry, durably, with what plan makes of it. It returns the entry in force.
func (n *Node) changePod(ctx context.Context, subject *ledger.Pod, plan planFunc) (pod *ledger.Pod, err error) {
	err = n.planAndCommit(ctx, subject, plan, func(tx *ledger.Tx, planned *ledger.Pod) error {
		pod = planned
		if planned == tx.Pod(planned.UID) {
			return nil
		}
		return tx.Grant(planned)
	})
	if err != nil {
		return nil, err
	}
	return pod, nil
}
