package adapter

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm"

	"github.com/berth/berth/state"
)

// noQuota lifts a cgroup's CFS quota.
const noQuota = -1

// ContainerHasExclusiveCPUs tells the kubelet to set no CFS quota. A container that is being resized to
// a fraction of a CPU still has its own, and needs its quota now.
func (m *Manager) ContainerHasExclusiveCPUs(_ klog.Logger, pod *v1.Pod, container *v1.Container) bool {
	known := m.node.Snapshot().Pod(pod.UID)
	if known == nil || container.Resources.Limits.Cpu().MilliValue()%1000 != 0 {
		return false
	}
	c := known.Container(container.Name)
	return c != nil && !c.CPUs.IsEmpty()
}

// PodHasExclusiveCPUs reports whether a sidecar or an app container has.
func (m *Manager) PodHasExclusiveCPUs(logger klog.Logger, pod *v1.Pod) bool {
	known := m.node.Snapshot().Pod(pod.UID)
	return known != nil && slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c v1.Container) bool {
		return m.ContainerHasExclusiveCPUs(logger, pod, &c) && known.Container(c.Name).Kind != state.Init
	})
}

// podCgroups corrects the kubelet's own, which asks its idle CPU manager whether a pod is pinned.
type podCgroups struct {
	cm.PodContainerManager
	manager *Manager
}

// NewPodContainerManager returns the kubelet's own, but without a quota for pinned pods.
func (m *Manager) NewPodContainerManager() cm.PodContainerManager {
	return podCgroups{m.cgroupManager.NewPodContainerManager(), m}
}

func (p podCgroups) EnsureExists(logger klog.Logger, pod *v1.Pod) error {
	if err := p.manager.readmit(contextOf(logger), pod); err != nil {
		return err
	}
	if err := p.PodContainerManager.EnsureExists(logger, pod); err != nil {
		return err
	}
	p.manager.liftQuota(logger, pod)
	return nil
}

// liftQuota only logs a failure, since the pod runs with its quota too.
func (m *Manager) liftQuota(logger klog.Logger, pod *v1.Pod) {
	cgroups := m.cgroupManager.NewPodContainerManager()
	if !m.options.NodeConfig.CgroupsPerQOS || !m.PodHasExclusiveCPUs(logger, pod) || !cgroups.Exists(pod) {
		return
	}
	period := uint64(m.options.NodeConfig.CPUCFSQuotaPeriod.Microseconds())
	if err := cgroups.SetPodCgroupConfig(logger, pod, &cm.ResourceConfig{CPUQuota: new(int64(noQuota)), CPUPeriod: &period}); err != nil {
		logger.Error(err, "Cannot lift a pinned pod's CFS quota", "pod", klog.KObj(pod))
	}
}
