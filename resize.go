package berth

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// Resize changes an admitted pod's CPUs and memory to the manifest's, durably, all or nothing.
//
// Growth keeps the present CPUs and the alignment. Shrinking gives up the latest additions first. What
// a container that may be running gives up stays with the pod until ConfirmResize, or until it stops.
// A [*Refusal] is retryable for "not now": the pod would fit without its neighbours. Otherwise it means "never".
func (n *Node) Resize(ctx context.Context, pod *v1.Pod) (Grant, error) {
	request, err := ledger.NewPod(pod)
	if err != nil {
		return Grant{}, err
	}
	resized, err := n.committer.ChangePod(ctx, request, func(v placement.View) (*ledger.Pod, error) {
		return v.Resize(request)
	})
	if _, refused := errors.AsType[*Refusal](err); refused {
		n.store.Emit(ledger.Event{Kind: ledger.ResizeRefused, Pod: request, Err: err})
	}
	return n.grantOf(resized), err
}

// ForceResize is Resize for a host that cannot hold a resize back, because the pod already runs with the new resources.
// If they do not fit, the pod is displaced: it loses its CPUs or its pinned memory, whichever has changed,
// and gets back what there is room for. Pin may give it the rest later.
func (n *Node) ForceResize(ctx context.Context, pod *v1.Pod) (Grant, error) {
	request, err := ledger.NewPod(pod)
	if err != nil {
		return Grant{}, err
	}
	var (
		resized *ledger.Pod
		cause   *Refusal
	)
	plan := func(v placement.View) (_ *ledger.Pod, err error) {
		resized, cause, err = v.ForceResize(request)
		return resized, err
	}
	err = n.committer.Plan(ctx, request, plan, func(tx *ledger.Tx, planned *ledger.Pod) error {
		if planned == tx.Pod(planned.UID) {
			return nil
		}
		if cause != nil && n.enforcer != nil {
			tx.SetUnpinning(true)
		}
		return tx.Grant(planned)
	})
	if err != nil {
		return Grant{}, err
	}
	if cause != nil {
		n.store.Emit(ledger.Event{Kind: ledger.PodDisplaced, Pod: resized, Err: cause})
	}
	return n.grantOf(resized), nil
}

// CheckResize returns the error that Resize would now. It changes nothing, and never waits.
func (n *Node) CheckResize(pod *v1.Pod) error {
	return n.View().CheckResize(context.Background(), pod)
}

// ConfirmResize says that the named containers, or all if none is named, now keep within what this
// manifest was granted. What they gave up is then free. It does nothing if the pod has been resized
// to something else since.
func (n *Node) ConfirmResize(ctx context.Context, pod *v1.Pod, containers ...string) error {
	request, err := ledger.NewPod(pod)
	if err != nil {
		return err
	}
	for _, name := range containers {
		if request.Container(name) == nil {
			return undeclared(request, name)
		}
	}
	if known := n.Snapshot().Pod(request.UID); known != nil {
		request = placement.WithClass(request, known.Class)
	}
	return n.tracker.ConfirmResize(ctx, request, containers...)
}
