package adapter

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/cm"

	"github.com/berth/berth"
	"github.com/berth/berth/state"
)

// A container with exclusive CPUs runs without a CFS quota, and so does its pod. If it is displaced into
// the shared pool, both get their quotas back.

// noQuota lifts a CFS quota.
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

// PodHasExclusiveCPUs reports whether any container has. With pod-level resources all must, since the
// pod's quota is what limits the others.
func (m *Manager) PodHasExclusiveCPUs(logger klog.Logger, pod *v1.Pod) bool {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	exclusive := 0
	for i := range containers {
		if m.ContainerHasExclusiveCPUs(logger, pod, &containers[i]) {
			exclusive++
		}
	}
	if resourcehelper.IsPodLevelResourcesSet(pod) {
		return exclusive == len(containers)
	}
	return exclusive > 0
}

// matchPodQuota lifts or restores the quota of a pod that asks for whole CPUs. It only logs a failure,
// since the pod runs either way, and each reconciliation tries again.
func (m *Manager) matchPodQuota(logger klog.Logger, pod *v1.Pod) {
	config := m.options.NodeConfig
	if !config.CgroupsPerQOS || !config.EnforceCPULimits {
		return
	}
	m.podCgroupWrites.Lock()
	defer m.podCgroupWrites.Unlock()
	known := m.node.Snapshot().Pod(pod.UID)
	cgroups := m.cgroupManager.NewPodContainerManager()
	if known == nil || !asksForWholeCPUs(known) || !cgroups.Exists(pod) {
		return
	}
	if asked, err := sizesAsked(pod); err != nil || !maps.Equal(asked, sizesHeld(known)) {
		return // the manifest is that of a resize, and the kubelet sets the quota when it carries that out
	}
	lifted := liftsQuotas() && m.PodHasExclusiveCPUs(logger, pod)
	actual, err := cgroups.GetPodCgroupConfig(pod, v1.ResourceCPU)
	if err == nil && lifted != (*actual.CPUQuota < 0) {
		wanted := m.podCgroupConfig(pod, !lifted)
		err = m.updatePodCgroup(logger, pod, cm.ResourceConfig{CPUQuota: wanted.CPUQuota, CPUPeriod: wanted.CPUPeriod})
	}
	if err != nil {
		logger.Error(err, "Cannot match a pod's CFS quota to its CPUs", "pod", klog.KObj(pod))
	}
}

func asksForWholeCPUs(pod *state.Pod) bool {
	return slices.ContainsFunc(pod.Containers, func(c state.Container) bool { return c.Demand.CPUs > 0 })
}

// quotaChange returns the new quota of a running container that has lost its exclusive CPUs, or has been
// given some. For any other it returns zeroes, which leave a runtime's settings as they are.
func (m *Manager) quotaChange(move berth.Move, actual int64) (quota, period int64) {
	pod := m.node.Snapshot().Pod(move.Pod)
	if pod == nil || !m.options.NodeConfig.EnforceCPULimits {
		return 0, 0
	}
	c := pod.Container(move.Name)
	if c == nil || c.Demand.CPUs == 0 {
		return 0, 0
	}
	period = m.quotaPeriod()
	limit := int64(c.Demand.CPUs) * period
	switch {
	case c.CPUs.IsEmpty() && actual <= 0:
		return limit, period
	case !c.CPUs.IsEmpty() && actual == limit && liftsQuotas(): // another quota is that of a resize
		return noQuota, period
	default:
		return 0, 0
	}
}

func liftsQuotas() bool {
	return utilfeature.DefaultFeatureGate.Enabled(features.DisableCPUQuotaWithExclusiveCPUs)
}

// quotaPeriod is in microseconds.
func (m *Manager) quotaPeriod() int64 {
	return cmp.Or(m.options.NodeConfig.CPUCFSQuotaPeriod.Microseconds(), cm.QuotaPeriod)
}
