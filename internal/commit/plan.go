package commit

// Most plans take microseconds, and are made under the write lock, so that nothing can change before they are
// committed. A plan that takes longer gives the lock back, and is made again from a snapshot. Its commit then
// checks that the plan still holds.

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// MaxPlans bounds how often one change is planned again because the world has moved on.
const MaxPlans = 3

var errSlowPlan = errors.New("the plan takes too long for the write lock")

// A PlanFunc returns a pod's next entry. It changes nothing, and may be called several times.
type PlanFunc func(placement.View) (*ledger.Pod, error)

// An EnterFunc enters a plan in the ledger.
type EnterFunc func(*ledger.Tx, *ledger.Pod) error

// Plan calls enter with a plan that holds in that transaction. The subject names the pod in a refusal.
func (c *Committer) Plan(ctx context.Context, subject *ledger.Pod, plan PlanFunc, enter EnterFunc) error {
	err := c.store.Update(ctx, func(tx *ledger.Tx) error {
		c.slow = false
		planned, err := plan(c.ViewIn(tx).Until(c.noteSlow))
		if c.slow {
			return errSlowPlan
		}
		if err != nil {
			return err
		}
		return enter(tx, planned)
	})
	for plans := 0; plans < MaxPlans && errors.Is(err, errSlowPlan); plans++ {
		err = c.planOutsideLock(ctx, subject, plan, enter)
	}
	if errors.Is(err, errSlowPlan) {
		return c.outOfTime(subject, "the node kept changing while it was planned", placement.ErrOutOfTime)
	}
	return err
}

// planOutsideLock returns errSlowPlan if the plan no longer holds once it is made.
func (c *Committer) planOutsideLock(ctx context.Context, subject *ledger.Pod, plan PlanFunc, enter EnterFunc) error {
	view := c.View()
	planned, err := plan(view.Until(func(int) bool { return ctx.Err() != nil }))
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		cause := fmt.Errorf("%w: %w", placement.ErrOutOfTime, context.Cause(ctx))
		return c.outOfTime(subject, "its deadline passed while it was planned", cause)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	}
	holdsIn := view.StillHolds(planned)
	return c.store.Update(ctx, func(tx *ledger.Tx) error {
		if !holdsIn(c.ViewIn(tx)) {
			return errSlowPlan
		}
		return enter(tx, planned)
	})
}

func (c *Committer) outOfTime(subject *ledger.Pod, detail string, cause error) *ledger.Refusal {
	return &ledger.Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Pod:       subject.String(),
		Class:     c.View().PolicyFor(subject).Class,
		Detail:    detail,
		Err:       cause,
		Retryable: true,
	}
}

// ChangePod replaces an admitted pod's entry, durably, with what plan makes of it. It returns the entry in force.
func (c *Committer) ChangePod(ctx context.Context, subject *ledger.Pod, plan PlanFunc) (pod *ledger.Pod, err error) {
	err = c.Plan(ctx, subject, plan, func(tx *ledger.Tx, planned *ledger.Pod) error {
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
