package adapter

import (
	"context"
	"io/fs"
	"strings"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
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
		if interval = reconcileInterval; m.settleResizes(ctx) {
			interval = resizingInterval
		}
	}
}

// followHotplug also widens the pods' root cgroup, which the cgroup half fixes to the CPUs that it saw at its start.
func (m *Manager) followHotplug(ctx context.Context) error {
	text, err := fs.ReadFile(m.sysfs, "sys/devices/system/cpu/online")
	if err != nil {
		return err
	}
	if online, err := cpuset.Parse(strings.TrimSpace(string(text))); err != nil || online.Equals(m.node.Snapshot().Allocatable().Online.CPUSet()) {
		return err
	}
	config := m.config
	if config.Machine, err = topology.Discover(m.sysfs); err != nil {
		return err
	}
	logger := klog.FromContext(ctx)
	if node := m.options.NodeConfig; node.CgroupsPerQOS {
		root := &cm.CgroupConfig{Name: m.GetQOSContainersInfo().Guaranteed, ResourceParameters: &cm.ResourceConfig{CPUSet: config.Machine.CPUs}}
		if err := cm.NewCgroupManager(logger, m.GetMountedSubsystems(), node.CgroupDriver).Update(logger, root); err != nil {
			return err
		}
	}
	logger.Info("The online CPUs have changed", "cpus", config.Machine.CPUs)
	_, err = m.node.Reconfigure(ctx, config)
	return err
}
