package berth

import (
	"cmp"
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/ledger"
)

// PrepareClaims has the drivers prepare an admitted pod's ResourceClaims: all, or none that the pod
// did not have. Call it when the pod's sandbox is made, and again if it fails. It needs Run.
//
// The pod keeps its claims until it is freed. After a claim's last user, Run has it unprepared.
// A fault of a claim or a driver is a [*Refusal] that wraps the cause, such as [dra.ErrUnallocated].
func (n *Node) PrepareClaims(ctx context.Context, pod *v1.Pod) error {
	ctx, cancel := n.untilClosed(ctx)
	defer cancel()
	err := n.claims.Prepare(ctx, pod)
	if err == nil || errors.Is(err, ErrInvalidPod) {
		return err
	}
	return n.claimFailure(ctx, pod.UID, pod.Namespace+"/"+pod.Name, "", err)
}

// UnprepareClaims is for a host that must know when a pod's claims are free. After Release, it
// returns nil once those that the pod was the last to use are unprepared. It is a retryable
// [*Refusal] if a driver fails, or if the pod has not been freed yet.
func (n *Node) UnprepareClaims(ctx context.Context, pod types.UID) error {
	ctx, cancel := n.untilClosed(ctx)
	defer cancel()
	err := n.claims.Unprepare(ctx, pod)
	if err == nil && n.HoldsClaims(pod) {
		err = errors.New("the pod has not been released, or one of its containers may still run")
	}
	if err != nil {
		return n.claimFailure(ctx, pod, string(pod), "", err)
	}
	return nil
}

// HoldsClaims reports whether a pod uses a claim, or has left one that is not yet unprepared. It never waits.
func (n *Node) HoldsClaims(pod types.UID) bool { return len(n.Snapshot().ClaimsOf(pod)) > 0 }

// RegisterDRADriver connects to a driver that the host's own watcher has found. It needs Run.
func (n *Node) RegisterDRADriver(ctx context.Context, endpoint dra.Endpoint) error {
	if n.config.DRA.Claims == nil {
		return errors.New("the node takes no DRA drivers, since Config.DRA.Claims is not set")
	}
	ctx, cancel := n.untilClosed(ctx)
	defer cancel()
	if err := n.claims.Register(ctx, endpoint); err != nil {
		return cmp.Or(n.interruption(ctx), err)
	}
	return nil
}

// DeregisterDRADriver disconnects a driver whose registration socket has gone.
func (n *Node) DeregisterDRADriver(driver, socket string) { n.claims.Deregister(driver, socket) }

// readyClaims returns the CDI devices of a container's claims, which it has prepared again after a restart.
func (n *Node) readyClaims(ctx context.Context, uid types.UID, container string) ([]string, error) {
	pod := n.Snapshot().Pod(uid) // held by the start
	c := pod.Container(container)
	if c == nil || len(c.Claims) == 0 {
		return nil, nil
	}
	ctx, cancel := n.untilClosed(ctx)
	defer cancel()
	devices, err := n.claims.Renew(ctx, pod, c)
	if err != nil {
		return nil, n.claimFailure(ctx, pod.UID, pod.String(), container, err)
	}
	return devices, nil
}

func (n *Node) claimFailure(ctx context.Context, uid types.UID, pod, container string, cause error) error {
	if _, refused := errors.AsType[*Refusal](cause); refused || errors.Is(cause, ErrNotFound) {
		return cause
	}
	final := errors.Is(cause, dra.ErrUnallocated) || errors.Is(cause, dra.ErrNotReserved)
	return cmp.Or[error](n.interruption(ctx), &Refusal{
		Reason:    ledger.ClaimsNotReady,
		Pod:       pod,
		Class:     n.committer.View().PolicyFor(&ledger.Pod{UID: uid}).Class,
		Container: container,
		Detail:    "dynamic resources",
		Err:       cause,
		Retryable: !final,
	})
}
