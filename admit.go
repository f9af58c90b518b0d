package berth

import (
	"cmp"
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/state"
)

// maxPlans bounds how often one admission plans again because the world has moved on.
const maxPlans = 3

// Admit gives a pod everything that it needs, durably, or nothing. A pod that does not fit gets a
// [*Refusal].
//
// A pod that is already known gets what it holds, with no check of capacity and no call to a
// plugin; if its requests have changed, it gets a [*ResizeRequiredError]. Calls for one pod at the
// same time share one admission. A finished pod is granted nothing, and never refused.
func (n *Node) Admit(ctx context.Context, pod *v1.Pod, options ...PlaceOption) (Grant, error) {
	request, err := newRequest(pod, options)
	if err != nil || podspec.IsFinished(pod) {
		return Grant{}, err
	}
	began := time.Now()
	granted, err := n.flights.share(ctx, request, n.admit)
	n.store.Emit(state.Event{Kind: state.AdmissionEnded, Pod: cmp.Or(granted, request), Duration: time.Since(began), Err: err})
	return Grant{granted}, err
}

// admit is plan, assume, bind, commit. Whatever fails, the plan is forgotten, and never used again.
func (n *Node) admit(ctx context.Context, request *state.Pod) (*state.Pod, error) {
	if s, planner := n.view(); s.Incomplete() && !planner.NeedsNothing(s, request) {
		_ = n.tryAdoption(ctx) // if this fails, the refusal says so
	}
	for plans := 1; ; plans++ {
		pod, basis, err := n.assume(ctx, request)
		if err != nil || pod.Phase() != state.Admitting {
			return pod, err
		}
		bound, err := n.bind(ctx, pod, basis)
		if err == nil {
			if err = n.commit(ctx, bound, basis); err == nil {
				return bound, nil
			}
		}
		n.store.CleanUp(ctx, func(tx *state.Tx) { tx.Forget(pod) })
		if !errors.Is(err, errOutdated) || plans == maxPlans {
			return nil, err
		}
	}
}

// assume plans the pod and reserves the plan. A pod that needs no plugin is granted in the same
// step. The basis is the state on which the plan was made.
func (n *Node) assume(ctx context.Context, request *state.Pod) (pod *state.Pod, basis state.Usage, err error) {
	err = n.store.Update(ctx, func(tx *state.Tx) error {
		if pod = tx.Pod(request.UID); pod != nil && pod.Phase() != state.Admitting {
			pod, err = n.readmit(tx, pod, request)
			return err
		}
		tx.Free(request.UID) // what a cancelled admission has yet to forget
		if pod, err = n.planner().Plan(tx.Snapshot, request); err != nil {
			return err
		}
		if basis = tx.Usage(); pod.HasDevices() {
			return tx.Reserve(pod)
		}
		return tx.Grant(pod)
	})
	if err != nil {
		return nil, state.Usage{}, err
	}
	return pod, basis, nil
}

func (n *Node) readmit(tx *state.Tx, known, request *state.Pod) (*state.Pod, error) {
	if err := resizeRequired(known, request); err != nil {
		return nil, err
	}
	var err error
	if known.Partial {
		err = n.planner().Complete(tx, request)
	} else if known.IsTrackedOnly() {
		err = n.placeTracked(tx, known, request)
	}
	if err != nil {
		return nil, err
	}
	tx.Readmit(tx.Pod(known.UID))
	return tx.Pod(known.UID), nil
}

func resizeRequired(known, request *state.Pod) error {
	if imported := known.Partial && known.Name == ""; !imported && !known.IsTrackedOnly() && !known.SameDemands(request) {
		return &ResizeRequiredError{Pod: known.String()}
	}
	return nil
}

// commit grants a bound pod, if all that its plan relied on still holds.
func (n *Node) commit(ctx context.Context, bound *state.Pod, basis state.Usage) error {
	return n.store.Update(ctx, func(tx *state.Tx) error {
		if tx.Reservation(bound) == nil {
			return lostReservation(bound)
		}
		if refusal := outdated(bound, basis, tx.Usage()); refusal != nil {
			return refusal
		}
		return tx.Grant(bound)
	})
}
