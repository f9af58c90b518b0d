package berth

import (
	"cmp"
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/binding"
	"github.com/berth/berth/internal/commit"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
)

// Admit gives a pod everything that it needs, durably, or nothing. A pod that does not fit gets a
// [*Refusal]. If pods that may be gone could be in its way, Admit first sweeps Config.Host.
//
// A pod that is already known gets what it holds, with no check of capacity and no call to a
// plugin; if its requests have changed, it gets a [*ResizeRequiredError]. Calls for one pod at the
// same time share one admission. A finished pod is granted nothing, and never refused.
func (n *Node) Admit(ctx context.Context, pod *v1.Pod, options ...PlaceOption) (Grant, error) {
	request, err := planner.NewRequest(pod, options...)
	if err != nil || podspec.IsFinished(pod) {
		return Grant{}, err
	}
	began := time.Now()
	request = n.withGPUMemory(ctx, request)
	granted, err := n.flights.share(ctx, request, n.admit)
	took := time.Since(began)
	n.store.Emit(ledger.Event{Kind: ledger.AdmissionEnded, Pod: cmp.Or(granted, request), Duration: took, Err: err})
	return n.grantOf(granted), err
}

// admit is plan, assume, bind, commit. Whatever fails, the plan is forgotten, and never used again.
func (n *Node) admit(ctx context.Context, request *ledger.Pod) (*ledger.Pod, error) {
	if err := n.tracker.Expire(ctx); err != nil {
		return nil, err
	}
	if n.awaitsAdoption(request) {
		_ = n.tryAdoption(ctx) // if this fails, the refusal says so
	}
	for plans := 1; ; plans++ {
		pod, basis, err := n.assume(ctx, request)
		if isRefusal(err) && n.sweepForRoom(ctx) {
			pod, basis, err = n.assume(ctx, request)
		}
		if isRefusal(err) {
			return nil, n.retryableIfUnconfirmed(request, err)
		}
		if err != nil || pod.Phase() != ledger.Admitting {
			return pod, err
		}
		bound, err := n.binder.Bind(ctx, pod, basis)
		if err == nil {
			return bound, nil
		}
		n.store.CleanUp(ctx, func(tx *ledger.Tx) { tx.Forget(pod) })
		if !errors.Is(err, binding.ErrOutdated) || plans == commit.MaxPlans {
			return nil, err
		}
		n.SweepSoon() // a repair forgets which of a reserved pod's containers run
	}
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*Refusal](err)
	return refused
}

// awaitsAdoption reports whether the pod's admission depends on holdings that damage may have lost.
func (n *Node) awaitsAdoption(request *ledger.Pod) bool {
	view := n.committer.View()
	if !view.Snapshot().Incomplete() {
		return false
	}
	planned, err := view.Admit(request)
	return err != nil || !planned.HoldsNothing()
}

// assume plans the pod and reserves the plan. A pod that needs no plugin is granted in the same
// step. The basis is the state for which the plan holds.
func (n *Node) assume(ctx context.Context, request *ledger.Pod) (pod *ledger.Pod, basis ledger.Usage, err error) {
	plan := func(v placement.View) (*ledger.Pod, error) { return v.Admit(request) }
	err = n.committer.Plan(ctx, request, plan, func(tx *ledger.Tx, planned *ledger.Pod) error {
		err := hold(tx, planned)
		pod = tx.Pod(request.UID)
		basis = tx.Usage()
		return err
	})
	if err != nil {
		return nil, ledger.Usage{}, err
	}
	return pod, basis, nil
}

// hold enters the plan of an admission in the ledger.
func hold(tx *ledger.Tx, planned *ledger.Pod) (err error) {
	known := tx.Pod(planned.UID)
	switch {
	case known == nil || known.Phase() == ledger.Admitting:
		if known != nil {
			tx.Forget(known) // a cancelled admission has yet to
		}
		if planned.HasDevices() {
			return tx.Reserve(planned)
		}
		return tx.Grant(planned)
	case known.IsStranger() && planned.HasDevices():
		return tx.Reserve(planned)
	case known.Standing() == ledger.StandingTracked:
		err = tx.Grant(planned)
	case known != planned: // an imported or a damaged pod gains nothing, so a full disk need not refuse it
		err = tx.Amend(planned)
		tx.Flush()
	}
	if err == nil {
		tx.Readmit(tx.Pod(planned.UID))
	}
	return err
}
