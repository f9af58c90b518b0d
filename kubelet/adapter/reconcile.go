package adapter

import (
	"context"
	"time"

	"k8s.io/klog/v2"
)

const (
	// The reconciliation only catches what no hook reports, so it is slow unless a resize is under way.
	reconcileInterval = 10 * time.Second
	resizingInterval  = time.Second
	// sweepTimeout keeps a runtime that hangs from holding up an admission.
	sweepTimeout = 5 * time.Second
)

// sweep frees what the kubelet and the runtime no longer have. Sweeps take turns, since one passes
// over the pods that another has changed meanwhile, and an admission relies on its own.
func (m *Manager) sweep(ctx context.Context) {
	kubelet := m.kubelet.Load()
	if kubelet == nil {
		return
	}
	call, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	select {
	case m.sweeping <- struct{}{}:
		defer func() { <-m.sweeping }()
	case <-call.Done(): // which the sweep reports
	}
	if err := m.node.RemoveStaleState(call, kubelet); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot sweep for stale pods")
	}
}

// reconcileSoon never waits.
func (m *Manager) reconcileSoon() {
	select {
	case m.nudge <- struct{}{}:
	default:
	}
}

func (m *Manager) reconcileRegularly(ctx context.Context) {
	for interval := reconcileInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-m.nudge:
		case <-time.After(interval):
		}
		m.sweep(ctx)
		if err := m.followHotplug(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot follow a change of the online CPUs")
		}
		interval = reconcileInterval
		if m.settleResizes(ctx) {
			interval = resizingInterval
		}
		m.matchDueQuotas(klog.FromContext(ctx))
	}
}
