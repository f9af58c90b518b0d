package adapter

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

// followHotplug reconfigures Berth if CPUs have gone offline or come online.
func (m *Manager) followHotplug(ctx context.Context) error {
	online, err := m.readCPUs("sys/devices/system/cpu/online")
	if err != nil {
		return err
	}
	before := m.node.Snapshot().Allocatable()
	if online.Equals(before.Online.CPUSet()) {
		return nil
	}
	config := m.config
	config.Machine, err = topology.Discover(m.sysfs)
	if err != nil {
		return err
	}
	logger := klog.FromContext(ctx)
	logger.Info("The online CPUs have changed", "cpus", config.Machine.CPUs)
	if before.StaticCPUs && m.options.NodeConfig.CgroupsPerQOS {
		if err := m.widenPodsRoot(logger, before.Online.CPUSet(), config.Machine.CPUs); err != nil {
			return err
		}
	}
	_, err = m.node.Reconfigure(ctx, config)
	return err
}

// widenPodsRoot lets pods onto CPUs that have come online. A kubelet that has ever run with the CPU
// policy none has fixed their root cgroup to the CPUs of that time. A narrower cpuset is the administrator's.
func (m *Manager) widenPodsRoot(logger klog.Logger, wasOnline, online cpuset.CPUSet) error {
	allowed, err := m.readCPUs(path.Join("sys/fs/cgroup", m.GetPodCgroupRoot(), "cpuset.cpus"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if !wasOnline.IsSubsetOf(allowed) || online.IsSubsetOf(allowed) {
		return nil
	}
	cgroups := cm.NewCgroupManager(logger, m.GetMountedSubsystems(), m.options.NodeConfig.CgroupDriver)
	return cgroups.Update(logger, &cm.CgroupConfig{
		Name: m.GetQOSContainersInfo().Guaranteed,
		ResourceParameters: &cm.ResourceConfig{
			CPUSet:        allowed.Union(online),
			HugePageLimit: cm.HugePageLimits(m.GetCapacity(logger, false)), // an update sets those that it leaves out to 0
		},
	})
}

func (m *Manager) readCPUs(file string) (cpuset.CPUSet, error) {
	text, err := fs.ReadFile(m.sysfs, file)
	if err != nil {
		return cpuset.New(), err
	}
	return cpuset.Parse(strings.TrimSpace(string(text)))
}
