package berth

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
)

// Resize changes an admitted pod's CPUs and memory to the manifest's, durably, all or nothing.
//
// Growth keeps the present CPUs and the alignment. Shrinking gives up the latest additions first. What
// a container that may be running gives up stays with the pod until ConfirmResize, or until it stops.
// A [*Refusal] is retryable for "not now": the pod would fit without its neighbours. Otherwise it means "never".
func (n *Node) Resize(ctx context.Context, pod *v1.Pod) (Grant, error) {
	request, err := state.NewPod(pod)
	if err != nil {
		return Grant{}, err
	}
	resized, err := n.changePod(ctx, request, func(v placement.View) (*state.Pod, error) { return v.Resize(request) })
	if _, refused := errors.AsType[*Refusal](err); refused {
		n.store.Emit(state.Event{Kind: state.ResizeRefused, Pod: request, Err: err})
	}
	return n.grantOf(resized), err
}

// CheckResize returns the error that Resize would now. It changes nothing, and never waits.
func (n *Node) CheckResize(pod *v1.Pod) error {
	return n.View().CheckResize(context.Background(), pod)
}

// ConfirmResize says that the named containers, or all if none is named, now keep within what this
// manifest was granted. What they gave up is then free. It does nothing if the pod has been resized
// to something else since.
func (n *Node) ConfirmResize(ctx context.Context, pod *v1.Pod, containers ...string) error {
	request, err := state.NewPod(pod)
	if err != nil {
		return err
	}
	for _, name := range containers {
		if request.Container(name) == nil {
			return undeclared(request, name)
		}
	}
	return n.tracker.ConfirmResize(ctx, request, containers...)
}
