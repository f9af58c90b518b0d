package adapter

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

// followHotplug reconfigures Berth if CPUs have gone offline, or have come online where pods can use them.
func (m *Manager) followHotplug(ctx context.Context) error {
	online, err := m.readCPUs("sys/devices/system/cpu/online")
	if err != nil {
		return err
	}
	logger := klog.FromContext(ctx)
	known := m.node.Snapshot().Allocatable().Online.CPUSet()
	barred, err := m.letPodsOnto(logger, online.Difference(known), known)
	if err != nil {
		return err
	}
	if online.Difference(barred).Equals(known) {
		return nil
	}
	config := m.config
	config.Machine, err = topology.Discover(m.sysfs)
	if err != nil {
		return err
	}
	confine(config.Machine, online.Difference(barred))
	logger.Info("The online CPUs have changed", "cpus", config.Machine.CPUs)
	_, err = m.node.Reconfigure(ctx, config)
	return err
}

// letPodsOnto returns those of the new CPUs that the pods' root cgroup keeps them from.
//
// A kubelet that has ever run with the CPU policy none has fixed that cgroup to the CPUs of its time,
// and then it is widened. A narrower cpuset is the administrator's.
func (m *Manager) letPodsOnto(logger klog.Logger, added, known cpuset.CPUSet) (barred cpuset.CPUSet, _ error) {
	config := m.options.NodeConfig
	if added.IsEmpty() || !config.CgroupsPerQOS || !m.node.Snapshot().Allocatable().StaticCPUs {
		return cpuset.New(), nil
	}
	if config.CgroupVersion == 1 {
		return added, nil // there, no cpuset gains a CPU that comes online
	}
	allowed, err := m.readCPUs(path.Join("sys/fs/cgroup", m.GetPodCgroupRoot(), "cpuset.cpus"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return cpuset.New(), nil
	case err != nil:
		return added, err
	case allowed.IsEmpty() || added.IsSubsetOf(allowed):
		return cpuset.New(), nil
	case known.IsSubsetOf(allowed):
		return cpuset.New(), m.setPodsRootCPUs(logger, allowed.Union(added))
	default:
		return added.Difference(allowed), nil
	}
}

func (m *Manager) setPodsRootCPUs(logger klog.Logger, cpus cpuset.CPUSet) error {
	cgroups := cm.NewCgroupManager(logger, m.GetMountedSubsystems(), m.options.NodeConfig.CgroupDriver)
	return cgroups.Update(logger, &cm.CgroupConfig{
		Name: m.GetQOSContainersInfo().Guaranteed,
		ResourceParameters: &cm.ResourceConfig{
			CPUSet:        cpus,
			HugePageLimit: cm.HugePageLimits(m.GetCapacity(logger, false)), // an update sets those that it leaves out to 0
		},
	})
}

// confine makes the machine look as if its other CPUs were offline.
func confine(machine *topology.Machine, cpus cpuset.CPUSet) {
	confined := func(groups []cpuset.CPUSet) []cpuset.CPUSet {
		for i := range groups {
			groups[i] = groups[i].Intersection(cpus)
		}
		return slices.DeleteFunc(groups, cpuset.CPUSet.IsEmpty)
	}
	machine.CPUs = machine.CPUs.Intersection(cpus)
	machine.Cores = confined(machine.Cores)
	machine.Sockets = confined(machine.Sockets)
	machine.Caches = confined(machine.Caches)
	for i := range machine.Nodes {
		machine.Nodes[i].CPUs = machine.Nodes[i].CPUs.Intersection(cpus)
	}
}

func (m *Manager) readCPUs(file string) (cpuset.CPUSet, error) {
	text, err := fs.ReadFile(m.sysfs, file)
	if err != nil {
		return cpuset.New(), err
	}
	return cpuset.Parse(strings.TrimSpace(string(text)))
}
