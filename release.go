package berth

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth/state"
)

// Host is the program that runs the pods. A sweep asks it which pods and containers it has.
type Host = state.Host

// Release says that a pod is gone. Its holdings are freed at once if none of its containers can be
// running, and otherwise when the last has stopped. After a restart, that takes a first sweep.
// An admission in flight is cancelled, with ErrReleased. An unknown pod is no error.
func (n *Node) Release(ctx context.Context, uid types.UID) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// The first keeps a waiting admission from committing. The second ends one that began in between,
	// and so has lost its reservation.
	n.flights.release(uid)
	defer n.flights.release(uid)
	return n.tracker.Release(ctx, uid)
}

// RemoveStaleState asks the host for its pods and containers, and releases the pods that it no
// longer has. It spares a pod that is being admitted, one that was admitted within the grace and
// has not been listed yet, and one that has changed since the host was asked. A pod whose container
// still runs keeps its holdings until that stops. If the host fails, nothing is swept.
func (n *Node) RemoveStaleState(ctx context.Context, host Host) error {
	return n.tracker.Sweep(ctx, host)
}

func (n *Node) sweepRegularly(ctx context.Context) {
	for ctx.Err() == nil {
		if err := n.RemoveStaleState(ctx, n.config.Host); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot sweep for stale pods")
		}
		timer := n.config.Clock.NewTimer(n.config.SweepInterval)
		select {
		case <-ctx.Done():
			timer.Stop()
		case <-timer.C():
		}
	}
}
