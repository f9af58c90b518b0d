package berth

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

const (
	// sweepPause has a burst of calls to SweepSoon cost one sweep.
	sweepPause = 100 * time.Millisecond
	// lockTimeout keeps a sweep whose host hangs from holding up the next.
	lockTimeout = time.Second
)

// Host is the program that runs the pods. A sweep asks it which pods and containers it has.
type Host = ledger.Host

// RemoveStaleState asks the host for its pods and containers, and releases the pods that it no
// longer has. It spares a pod that is being admitted, one that was admitted within the grace and
// has not been listed yet, and one that has changed since the host was asked. A pod whose container
// still runs keeps its holdings until that stops. If the host fails, or takes more than 10 s, nothing is swept.
//
// A host that has just started must not answer with a short list: see [ErrHostNotReady] and [ErrPodsNotReady].
func (n *Node) RemoveStaleState(ctx context.Context, host Host) error {
	if err := n.tracker.Sweep(ctx, host); err != nil {
		return err
	}
	// After Open, only a sweep shows which containers run.
	if placement.HasLostSharedPool(n.Snapshot()) {
		return n.repairInPlace(ctx)
	}
	return nil
}

// Sweep is RemoveStaleState with Config.Host, for a host that relies on the result, as before an admission.
// It waits for a sweep of Run's, since a sweep passes over the pods that another has changed meanwhile.
func (n *Node) Sweep(ctx context.Context) error {
	select {
	case n.sweepLock <- struct{}{}:
		defer func() { <-n.sweepLock }()
	case <-time.After(lockTimeout):
	case <-ctx.Done():
	}
	return n.RemoveStaleState(ctx, n.config.Host)
}

// SweepSoon has Run sweep Config.Host now, and not at the end of the interval. It never waits.
func (n *Node) SweepSoon() {
	select {
	case n.sweepDue <- struct{}{}:
	default:
	}
}

func (n *Node) sweepRegularly(ctx context.Context) {
	for ctx.Err() == nil {
		if err := n.Sweep(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot sweep for stale pods")
		}
		n.awaitNextSweep(ctx)
	}
}

func (n *Node) awaitNextSweep(ctx context.Context) {
	earliest := time.Now().Add(sweepPause)
	interval := n.config.Clock.NewTimer(n.config.SweepInterval)
	defer interval.Stop()
	select {
	case <-ctx.Done():
	case <-interval.C():
	case <-n.sweepDue:
		sleep(ctx, time.Until(earliest))
	}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
